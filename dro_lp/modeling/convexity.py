"""Proving a traced expression convex in ξ and in the decisions, or naming the term that is not."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from numbers import Real

import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.expression import ExpressionData
from pyomo.core.base.var import VarData
from pyomo.core.expr.numvalue import NumericValue, polynomial_degree
from pyomo.repn import generate_standard_repn

from dro_lp.core.errors import InputError
from dro_lp.core.validation import check_limit
from dro_lp.modeling.coefficients import Coefficient, decompose_coefficient, is_linear
from dro_lp.modeling.piecewise import Maximum, PiecewiseLinear
from dro_lp.modeling.tracing import (
    LinearCombination,
    MaxTerm,
    Tracer,
    add_combinations,
    format_expression,
    scale_combination,
)

MAX_AFFINE_PARTS = 1_000_000


def is_nonnegative(weight: Coefficient) -> bool:
    """Test `weight` at the current Params, over the bounds of its variables."""
    if isinstance(weight, float):
        return weight >= 0
    from pyomo.contrib.fbbt.fbbt import compute_bounds_on_expr

    lower_bound = compute_bounds_on_expr(weight)[0]
    return lower_bound is not None and lower_bound >= 0


@dataclass
class ConvexityAssumptions:
    """What later edits must preserve: `weights` are nonnegative, and each of `inlined` has its body."""

    weights: list[NumericValue] = field(default_factory=list)
    inlined: list[tuple[ExpressionData, NumericValue]] = field(default_factory=list)

    def validate(self, block: BlockData) -> None:
        for weight in self.weights:
            if not is_nonnegative(weight):
                raise InputError(
                    f"The loss of {block.name} is no longer convex in xi and in the decisions: the weight "
                    f"{format_expression(weight)} of a maximum can be negative. Restore its sign or bounds."
                )
        for named_expression, body in self.inlined:
            if named_expression.expr is not body:
                raise InputError(
                    f"{named_expression.name} held a maximum when {block.name} was built, and has changed "
                    "since. Build the block again."
                )


class ConvexityAnalyzer:
    """Converts `sign` times an expression to a convex function, and collects the `assumptions` made."""

    def __init__(self, sign: float) -> None:
        self._sign, self._part_count, self._tracer = sign, 0, Tracer({})
        self._maxima: dict[MaxTerm, Maximum] = {}
        self.assumptions = ConvexityAssumptions()

    def convert_expression(self, expression: Coefficient, xi: Mapping[int, VarData]) -> PiecewiseLinear:
        tracer = self._tracer = self._tracer if self._tracer.xi is xi else Tracer(xi)
        self._part_count, self._maxima, tracer.inlined = 0, {}, []
        try:
            function = self._convert(add_combinations([(self._sign, tracer.trace(expression))]))
        except RecursionError:
            raise InputError(
                "The loss is nested too deeply. Write a recurrence as a sum, or state it with recourse=."
            ) from None
        self.assumptions.inlined += tracer.inlined
        return function

    def _convert(self, combination: LinearCombination) -> PiecewiseLinear:
        self._part_count += 1
        check_limit("The affine parts of the loss", self._part_count, MAX_AFFINE_PARTS, "Use recourse=.")
        if not all(is_nonnegative(weight) for _, weight in _get_max_terms(combination)):
            combination = _merge_hinges(combination)
        maxima: dict[Maximum, Coefficient] = {}
        for term, weight in _get_max_terms(combination):
            if not is_nonnegative(weight):
                raise self._build_convexity_error(term, weight)
            if not isinstance(weight, float):
                self.assumptions.weights += [weight, *_find_sign_conditions(weight)]
            if polynomial_degree(weight) != 0:
                branches = (self._convert(scale_combination(branch, weight)) for branch in term.branches)
                maxima[Maximum(tuple(branches))] = 1.0
                continue
            if term not in self._maxima:
                self._maxima[term] = Maximum(tuple(map(self._convert, term.branches)))
            maxima[self._maxima[term]] = weight
        slopes = {j: _validate_linear(slope) for j, slope in combination.items() if isinstance(j, int)}
        return PiecewiseLinear(_validate_linear(combination.get(None, 0.0)), slopes, maxima)

    def _build_convexity_error(self, term: MaxTerm, weight: Coefficient) -> InputError:
        curvature, other_sense = ("convex", "min") if self._sign > 0 else ("concave", "max")
        if polynomial_degree(weight) != 0:
            cause = (
                f"is multiplied by {format_expression(weight)}, which can take either sign. Bound it on one "
                "side of 0"
            )
        else:
            cause = (
                "has the opposite curvature. A cost may add maxima and abs, and subtract minima; a profit "
                f'does the reverse. Check the sign, or pass sense="{other_sense}"'
            )
        source = format_expression(term.source)
        return InputError(f"The loss is not {curvature} in xi and in the decisions: {source} {cause}.")


def _find_sign_conditions(weight: NumericValue) -> list[NumericValue]:
    """For a weight with decisions, return expressions in Params whose nonnegativity implies its own."""
    if polynomial_degree(weight) != 1:
        return []
    linear_form = generate_standard_repn(weight, compute_values=False)
    lower_bound, conditions = linear_form.constant, []
    for factor, variable in zip(linear_form.linear_coefs, linear_form.linear_vars, strict=True):
        is_increasing = pyo.value(factor) > 0 or (pyo.value(factor) == 0 and variable.has_lb())
        conditions.append(factor if is_increasing else -factor)
        bound = variable.lower if is_increasing else variable.upper
        lower_bound = lower_bound + factor * (0 if bound is None else bound)
    return [condition for condition in (*conditions, lower_bound) if not isinstance(condition, Real)]


def _get_max_terms(combination: LinearCombination) -> list[tuple[MaxTerm, Coefficient]]:
    return [(atom, weight) for atom, weight in combination.items() if isinstance(atom, MaxTerm)]


def _validate_linear(coefficient: Coefficient) -> Coefficient:
    if not is_linear(coefficient):
        degree = polynomial_degree(coefficient)
        cause = "a nonlinear function of the decisions" if degree is None else "a product of two decisions"
        raise InputError(
            f"The loss holds {cause}: {format_expression(coefficient)}. It must be linear in them. Move a "
            "term without xi to the objective, fix a variable, or give the term a variable of its own."
        )
    return coefficient


def _merge_hinges(combination: LinearCombination) -> LinearCombination:
    """Merge two-branch maxima with the same breakpoint, such as `min(x, ξ)` and `max(x − ξ, 0)`.

    Their sum can be convex although one of them is concave.
    """
    hinges: dict[Hashable, tuple[MaxTerm, float]] = {}
    summands: list[LinearCombination] = []
    for atom, weight in combination.items():
        branches = atom.branches if isinstance(atom, MaxTerm) else ()
        if not isinstance(atom, MaxTerm) or len(branches) != 2 or any(map(_get_max_terms, branches)):
            summands.append({atom: weight})
            continue
        first, second = atom.branches
        difference = add_combinations([(1.0, first), (-1.0, second)])
        direction, multiple = _normalize_direction(difference)
        candidate = MaxTerm((difference, {}), atom.source), multiple
        hinge, hinge_multiple = hinges.setdefault(direction, candidate)
        ratio = multiple / hinge_multiple
        summands += [scale_combination(second if ratio > 0 else first, weight), {hinge: abs(ratio) * weight}]
    return add_combinations((1.0, summand) for summand in summands)


def _normalize_direction(combination: LinearCombination) -> tuple[Hashable, float]:
    """Return a key that an affine function shares with its multiples, and which multiple it is."""
    terms = sorted(
        (atom if isinstance(atom, int) else -1, symbol_id, factor)
        for atom, weight in combination.items()
        for symbol_id, (factor, _) in decompose_coefficient(weight).items()
    )
    multiple = terms[0][2] if terms else 1.0
    return tuple((j, symbol_id, f"{factor / multiple:.14g}") for j, symbol_id, factor in terms), multiple
