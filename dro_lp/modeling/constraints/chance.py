"""Constraints that hold with a given probability under every distribution of an ambiguity set."""

import copy
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import Self

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import IndexedBlock, ScalarBlock

from dro_lp.ambiguity.components import add_radius
from dro_lp.ambiguity.divergence.ball import DivergenceBall
from dro_lp.ambiguity.moments.moment_set import MomentSet
from dro_lp.ambiguity.supports import Box, Polyhedron
from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.core.errors import InputError
from dro_lp.core.validation import validate_choice, validate_fraction
from dro_lp.modeling.constraints.chance_specification import ChanceSpecification
from dro_lp.modeling.constraints.closed_form.violation_probability import (
    compute_violation_probability,
    get_points,
)
from dro_lp.modeling.constraints.component import RuleBlock, RuleReader, check_is_member, get_member_argument
from dro_lp.modeling.constraints.reformulations.cvar import add_cvar
from dro_lp.modeling.constraints.relations import Rule
from dro_lp.modeling.constraints.uncertainty_sets import AmbiguitySet
from dro_lp.modeling.extension import bind_methods
from dro_lp.modeling.geometry import NORMS
from dro_lp.solvers.expressions import pause_garbage_collection


class ChanceConstraint(RuleBlock):
    """A Pyomo block that requires a rule to hold with `probability` under every distribution of a set.

    Parameters
    ----------
    ambiguity : WassersteinBall, DivergenceBall, or MomentSet on points
        With `index`, also a dict by member.
    rule : callable
        `rule(xi)` returns an inequality, or a list of inequalities that must hold jointly. Each is linear in
        the decisions and affine in `xi`; on a finite support, any function of `xi` is allowed.
    probability : float in (0, 1), default 0.95
        The least probability with which the rule holds. With `index`, also a dict by member.
    method : {"exact", "cvar"}, default "exact"
        "exact" adds a mixed-integer reformulation, and raises `InputError` where none exists. "cvar" adds the
        conservative convex approximation: the worst-case CVaR of the largest violation is at most 0.
    index : Pyomo set or iterable, optional
        One block for each member, which `rule` receives after `xi`.

    Attributes
    ----------
    radius : mutable Param
        The radius of the ball.
    probability : Param

    Examples
    --------
    >>> import pyomo.environ as pyo
    >>> m, ball = pyo.ConcreteModel(), dro.WassersteinBall([10, 20, 30, 40], radius=1, support=dro.Box())
    >>> m.stock = pyo.Var()
    >>> m.service = dro.ChanceConstraint(ball, lambda xi: xi <= m.stock, probability=0.5)
    >>> m.cost = pyo.Objective(expr=m.stock)
    >>> dro.solve(m).objective
    34.0
    >>> m.service.compute_violation_probability()
    0.5
    """

    def __new__(cls, *arguments: object, index: object = None, **keywords: object) -> Self:
        if cls is ChanceConstraint:
            return super().__new__(ScalarChanceConstraint if index is None else IndexedChanceConstraint)
        return super().__new__(cls)

    @pause_garbage_collection()
    def __init__(
        self,
        ambiguity: object,
        rule: Rule,
        probability: object = 0.95,
        *,
        method: str = "exact",
        index: Iterable[Hashable] | None = None,
    ) -> None:
        # Built apart from the model, so that an error leaves the model unchanged.
        super().__init__(*(() if index is None else (index,)), concrete=True)
        reader, is_exact = RuleReader(rule), validate_choice("method", method, ("exact", "cvar")) == "exact"
        for member, block in self.items():
            level = validate_fraction("probability", get_member_argument(probability, member, "probability"))
            own = _read_ambiguity(get_member_argument(ambiguity, member, "ambiguity"))
            points = None if own.size is None else partial(_list_points, own)
            raw_rule, rows = reader.read(member, own.layout, points)
            for equality in (relation for relation in raw_rule.iterate_relations() if relation.is_equality):
                raise InputError(
                    f"Expected rule to return inequalities, got an equality at position {equality.index}. An "
                    "arbitrarily small move violates an equality in xi. Use a range, or a RobustConstraint."
                )
            if not is_exact:
                add_cvar(block, own, rule, member, level, raw_rule, rows)
            if not isinstance(own, MomentSet) and block.component("radius") is None:
                add_radius(block, own.radius)
            block.probability = pyo.Param(initialize=level, doc="1 − ε, the least probability of the rule")
            ChanceSpecification(raw_rule, own, 1 - level, is_exact).attach_to(block, rows)
            methods = ChanceConstraint.compute_violation_probability, ChanceConstraint.rebuild
            bind_methods(block, block.probability, *methods)

    def compute_violation_probability(self, radius: float | None = None) -> float:
        """Compute the worst-case probability that the rule is violated, at the current decisions.

        It uses a closed form and not the reformulation, so it also holds for decisions set by hand.

        Parameters
        ----------
        radius : float, optional
            Replaces the ball's radius. At 0 the result is the mass of the violated samples.

        Returns
        -------
        float

        Examples
        --------
        >>> ball = dro.WassersteinBall([10, 20, 30, 40], radius=1, support=dro.Box())
        >>> service = dro.ChanceConstraint(ball, lambda xi: xi <= 38, probability=0.5)
        >>> service.compute_violation_probability(), service.compute_violation_probability(radius=0)
        (0.375, 0.25)
        """
        check_is_member(self)
        specification: ChanceSpecification = self.constraint_specification
        return compute_violation_probability(specification.rule, specification.get_current_set(self, radius))


class ScalarChanceConstraint(ChanceConstraint, ScalarBlock):
    pass


class IndexedChanceConstraint(ChanceConstraint, IndexedBlock):
    pass


def _read_ambiguity(ambiguity: object) -> AmbiguitySet:
    if not isinstance(ambiguity, WassersteinBall | DivergenceBall | MomentSet):
        raise InputError(
            "Expected ambiguity to be a WassersteinBall, a DivergenceBall or a MomentSet, got "
            f"{type(ambiguity).__name__}. For a constraint on every point of a set, use RobustConstraint."
        )
    if ambiguity.size is not None:
        if isinstance(ambiguity, WassersteinBall) and callable(ambiguity.metric):
            ambiguity = copy.copy(ambiguity)
            ambiguity.metric = None  # Its costs are tabulated, and a lambda does not pickle.
        return ambiguity
    if not isinstance(ambiguity, WassersteinBall) or not isinstance(ambiguity.support, Box | Polyhedron):
        raise InputError("Expected ambiguity on points, or a WassersteinBall on a Box or a Polyhedron.")
    if not isinstance(ambiguity.metric, str) or ambiguity.metric not in NORMS or not np.all(ambiguity.scale):
        raise InputError(
            "Expected a cityblock, chebyshev or euclidean metric and a positive scale on a continuous "
            f"support, got metric={ambiguity.metric!r}, scale={ambiguity.scale}. Use a finite support."
        )
    return ambiguity


def _list_points(ambiguity: AmbiguitySet) -> Sequence[object]:
    """A ball that was made from costs has only the indices of its points."""
    points = get_points(ambiguity)
    return range(len(points)) if ambiguity.layout is None else list(ambiguity.layout.iterate_points(points))
