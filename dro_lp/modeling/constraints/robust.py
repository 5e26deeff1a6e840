"""Constraints that hold for every point of an uncertainty set."""

from collections.abc import Hashable, Iterable
from typing import Self

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData, IndexedBlock, ScalarBlock

from dro_lp.core.errors import InputError
from dro_lp.core.points import PointLayout
from dro_lp.modeling.constraints.closed_form.worst_point import WorstPoint
from dro_lp.modeling.constraints.component import RuleBlock, RuleReader, check_is_member, get_member_argument
from dro_lp.modeling.constraints.relations import Rule
from dro_lp.modeling.constraints.robust_specification import RobustSpecification
from dro_lp.modeling.constraints.uncertainty_sets import BudgetSet, UncertaintySet, read_uncertainty_set
from dro_lp.modeling.extension import bind_methods
from dro_lp.solvers.expressions import pause_garbage_collection


class RobustConstraint(RuleBlock):
    """A Pyomo block that requires a rule to hold for every point ξ of an uncertainty set.

    Parameters
    ----------
    uncertainty_set : Box, Polyhedron, BudgetSet, Ellipsoid, or array or DataFrame of shape (n, d)
        With `index`, also a dict by member. A Box whose bounds are numbers has one coordinate.
    rule : callable
        `rule(xi)` returns an inequality, an equality, or a list of them. Each is linear in the decisions and
        affine in `xi`; on points, any function of `xi` is allowed.
    index : Pyomo set or iterable, optional
        One block for each member, which `rule` receives after `xi`.

    Attributes
    ----------
    counterpart : Constraint
        Each inequality at its worst point, by position in the list and affine piece.
    budget : mutable Param
        The budget of a BudgetSet.

    Examples
    --------
    >>> import pyomo.environ as pyo
    >>> m = pyo.ConcreteModel()
    >>> m.x = pyo.Var(range(2), bounds=(0, 10))
    >>> m.capacity = dro.RobustConstraint(dro.Box([1, 2], [4, 5]), lambda xi: xi @ m.x <= 60)
    >>> m.profit = pyo.Objective(expr=m.x[0] + m.x[1], sense=pyo.maximize)
    >>> dro.solve(m).objective
    14.0
    >>> m.capacity.compute_worst_point().point
    array([4., 5.])
    """

    def __new__(cls, *arguments: object, index: object = None, **keywords: object) -> Self:
        if cls is RobustConstraint:
            return super().__new__(ScalarRobustConstraint if index is None else IndexedRobustConstraint)
        return super().__new__(cls)

    @pause_garbage_collection()
    def __init__(
        self, uncertainty_set: object, rule: Rule, *, index: Iterable[Hashable] | None = None
    ) -> None:
        # Built apart from the model, so that an error leaves the model unchanged.
        super().__init__(*(() if index is None else (index,)), concrete=True)
        reader, sets = RuleReader(rule), {}
        for member, block in self.items():
            argument = get_member_argument(uncertainty_set, member, "uncertainty_set")
            if id(argument) not in sets:
                sets[id(argument)] = read_uncertainty_set(argument)
            _fill_block(block, reader, member, *sets[id(argument)])

    def compute_worst_point(self) -> WorstPoint:
        """Compute the point with the least slack at the current decisions, without the reformulation.

        Returns
        -------
        WorstPoint

        Examples
        --------
        >>> dro.RobustConstraint(dro.Box(2, 5), lambda xi: xi >= 1).compute_worst_point().slack
        1.0
        """
        check_is_member(self)
        specification: RobustSpecification = self.constraint_specification
        maxima = specification.maximize(self)
        if not len(maxima.values):
            raise InputError(f"The rule of {self.name} returned no inequality, so it has no worst point.")
        p = int(maxima.values.argmax())
        point = next(specification.layout.iterate_points(maxima.points[p : p + 1]))
        return WorstPoint(point, 0.0 - float(maxima.values[p]), int(maxima.relation_index[p]))


class ScalarRobustConstraint(RobustConstraint, ScalarBlock):
    pass


class IndexedRobustConstraint(RobustConstraint, IndexedBlock):
    pass


def _fill_block(
    block: BlockData, reader: RuleReader, member: Hashable, own_set: UncertaintySet, layout: PointLayout
) -> None:
    points = (lambda: list(layout.iterate_points(own_set))) if isinstance(own_set, np.ndarray) else None
    try:
        rule, rows = reader.read(member, layout, points)
    except (ValueError, KeyError) as error:
        if layout.scalar and points is None:
            error.add_note(
                "uncertainty_set was given by numbers, so it has one coordinate and xi is a scalar. For a "
                "vector, pass arrays, as in dro.Box(np.zeros(3), 1)."
            )
        raise
    block.dimension = pyo.Param(initialize=layout.dimension, doc="The number of coordinates of ξ")
    if isinstance(own_set, BudgetSet):
        block.budget = pyo.Param(
            initialize=own_set.budget, mutable=True, domain=pyo.NonNegativeReals, doc="Γ"
        )
    RobustSpecification(rule, own_set, layout).attach_to(block, rows)
    bind_methods(block, block.dimension, RobustConstraint.compute_worst_point, RobustConstraint.rebuild)
