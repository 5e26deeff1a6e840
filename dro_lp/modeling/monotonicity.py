"""Whether a model uses its blocks with the sign for which they are exact.

A block's `expectation` can take any value from the worst case upwards, so a model that gains from a larger
one is a relaxation. In the objective and in inequalities, the sign of its coefficient decides. In an equality
it does not, so there the solution must remain optimal with the block fixed at its true value.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from itertools import filterfalse, zip_longest

import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.objective import ObjectiveData
from pyomo.core.expr import InequalityExpression, LinearExpression, MonomialTermExpression
from pyomo.core.expr.numvalue import is_potentially_variable
from pyomo.core.expr.visitor import identify_variables
from pyomo.repn import generate_standard_repn

from dro_lp.ambiguity.deferred import suspend_building
from dro_lp.core.errors import InputError, SolveError, TerminationStatus
from dro_lp.core.verification import TOLERANCE
from dro_lp.modeling.coefficients import evaluate_coefficient
from dro_lp.modeling.specification import compute_certified_worst_case, find_worst_case_blocks
from dro_lp.solvers.editing import (
    add_temporary_constraints,
    fix_variables,
    get_objectives,
    preserve_duals,
    restore_values,
    set_active,
)

type Solve = Callable[[], object]


@dataclass
class Usage:
    """Where the expectation of `block` occurs.

    `objective_weight` is its coefficient in the objective, and `inequalities` pair each inequality with its
    coefficient there. `violations` names the components in which it has the wrong sign, and `indeterminate`
    those in which no sign decides.
    """

    block: BlockData
    objective_weight: float = 0.0
    inequalities: list[tuple[ConstraintData, float]] = field(default_factory=list)
    violations: list[str] = field(default_factory=list)
    indeterminate: list[str] = field(default_factory=list)

    def build_cap(self, upper_bound: float) -> InequalityExpression:
        return self.block.specification.sign * self.block.expectation <= upper_bound

    def get_signed_expectation(self) -> float:
        return self.block.specification.sign * evaluate_coefficient(self.block.expectation.expr)


@suspend_building()
def find_usages(model: BlockData) -> list[Usage]:
    """Return one usage for each active block."""
    usages = [Usage(block) for block in find_worst_case_blocks(model, None)]
    if not usages:
        return []
    active = set(map(id, find_worst_case_blocks(model)))
    internal: set[int] = set()
    for block in (usage.block for usage in usages):
        # The constraints of a block's own reformulation are declared before its expectation.
        components = list(map(id, block.component_objects(descend_into=False)))
        internal.update(components[: components.index(id(block.expectation))])
    candidates = list(filterfalse(_is_plain_linear, _iterate_constraints(model, internal)))
    with _substitute_markers(usages) as usage_by_marker:
        for owner in (*get_objectives(model), *candidates):
            for usage, coefficient in _find_coefficients(owner, usage_by_marker):
                if id(usage.block) not in active:
                    raise InputError(
                        f"{owner.name} uses {usage.block.name}, which is deactivated. Activate it."
                    )
                _record_occurrence(usage, owner, coefficient)
        # One block's expectation may also occur in the loss of another.
        for outer in usages if len(usages) > 1 else ():
            for variable in outer.block.specification.get_decisions(outer.block):
                if id(variable) in usage_by_marker:
                    usage_by_marker[id(variable)].indeterminate.append(outer.block.name)
    return [usage for usage in usages if id(usage.block) in active]


def _iterate_constraints(block: BlockData, excluded: set[int]) -> Iterator[ConstraintData]:
    """Yield the active constraints, except those in the components whose identities are `excluded`."""
    for component in block.component_objects((pyo.Constraint, pyo.Block), active=True, descend_into=False):
        for member in () if id(component) in excluded else component.values():
            if member.active and component.ctype is pyo.Block:
                yield from _iterate_constraints(member, excluded)
            elif member.active:
                yield member


def _is_plain_linear(constraint: ConstraintData) -> bool:
    """True if the constraint cannot contain a named expression."""
    return all(
        isinstance(side, LinearExpression | MonomialTermExpression)
        or not is_potentially_variable(side)
        or side.is_variable_type()
        for side in constraint.expr.args
    )


@contextmanager
def _substitute_markers(usages: list[Usage]) -> Iterator[dict[int, Usage]]:
    """Replace each expectation by one variable, whose coefficient can be read."""
    markers = pyo.Var(range(len(usages)))
    markers.construct()
    bounds = [usage.block.expectation.expr for usage in usages]
    try:
        for usage, marker in zip(usages, markers.values(), strict=True):
            usage.block.expectation.expr = marker
        yield dict(zip(map(id, markers.values()), usages, strict=True))
    finally:
        for usage, bound in zip(usages, bounds, strict=True):
            usage.block.expectation.expr = bound


def _find_coefficients(
    owner: ObjectiveData | ConstraintData, usage_by_marker: dict[int, Usage]
) -> list[tuple[Usage, float | None]]:
    """Return each block in `owner` with its coefficient, which is None in a nonlinear term."""
    if usage_by_marker.keys().isdisjoint(map(id, identify_variables(owner.expr))):
        return []
    form = generate_standard_repn(owner.expr if owner.ctype is pyo.Objective else owner.body, quadratic=False)
    terms = zip_longest((*form.linear_vars, *form.nonlinear_vars), form.linear_coefs)
    return [(usage_by_marker[id(v)], factor) for v, factor in terms if id(v) in usage_by_marker]


def _record_occurrence(
    usage: Usage, owner: ObjectiveData | ConstraintData, coefficient: float | None
) -> None:
    if coefficient is None or (owner.ctype is pyo.Constraint and owner.equality):
        usage.indeterminate.append(owner.name)
        return
    slope = coefficient * usage.block.specification.sign
    if owner.ctype is pyo.Objective:
        usage.objective_weight = coefficient
        is_violation = slope * owner.sense < 0
    else:
        usage.inequalities.append((owner, coefficient))
        is_violation = (slope > 0 and owner.has_lb()) or (slope < 0 and owner.has_ub())
    if is_violation:
        usage.violations.append(owner.name)


def build_sign_error(usage: Usage) -> InputError:
    sense, change, condition, hint = (
        ("max", "larger", "minimised or bounded above", 'Use sense="min" for a profit')
        if usage.block.specification.sign > 0
        else ("min", "smaller", "maximised or bounded below", 'Use sense="max" for a cost')
    )
    subject = usage.violations[0] if usage.violations else f"The model, through {usage.indeterminate[0]},"
    return InputError(
        f'{subject} gains from a {change} {usage.block.name}.expectation, but the block has sense="{sense}", '
        f"so it is exact only where it is {condition}. {hint}."
    )


def tighten_equalities(model: BlockData, usages: list[Usage], solve: Solve) -> None:
    """Move each slack block of an equality to its true value without changing the objective, or raise."""
    usages = [usage for usage in usages if usage.indeterminate]
    slack, caps, total_tolerance = [], [], 0.0
    for usage in usages:
        solution, certificate = compute_certified_worst_case(usage.block)
        total_tolerance += (tolerance := certificate.tolerance + 1e-7 * certificate.term_size)
        slack += [usage] if usage.get_signed_expectation() > solution.value + tolerance else []
        caps.append(usage.build_cap(solution.value + 1e-3 * tolerance))
    if not slack:
        return
    objective_values = [(objective, pyo.value(objective)) for objective in get_objectives(model)]
    with _fix_decisions(usages), add_temporary_constraints(model, caps), preserve_duals(model):
        try:
            solve()
        except SolveError as error:
            raise (build_sign_error(slack[0]) if "infeasible" in error.status else error) from None
    for objective, before in objective_values:
        if abs(pyo.value(objective) - before) > 0.1 * TOLERANCE * abs(before) + 1e-3 * total_tolerance:
            raise build_sign_error(slack[0])


def _fix_decisions(usages: list[Usage]) -> AbstractContextManager[None]:
    return fix_variables(v for usage in usages for v in usage.block.specification.get_decisions(usage.block))


def find_unbounded_block(model: BlockData, usages: list[Usage], solve: Solve) -> Usage | None:
    """For an unbounded model, return a block in an equality whose growth at fixed decisions is the cause."""
    candidates = [usage for usage in usages if usage.indeterminate]

    def is_bounded(exempt: Usage | None = None) -> bool:
        with add_temporary_constraints(model, [cap for usage, cap in caps if usage is not exempt]):
            return has_optimum(solve)

    with restore_values(model):
        with set_active(get_objectives(model), False):
            if not candidates or not has_optimum(solve):
                return None
        values = ((usage, usage.get_signed_expectation()) for usage in candidates)
        caps = [(usage, usage.build_cap(value + abs(value) + 1)) for usage, value in values]
        with _fix_decisions(candidates):
            return next(filterfalse(is_bounded, candidates), None) if is_bounded() else None


def has_optimum(solve: Solve) -> bool:
    """Return False if the model is infeasible or unbounded."""
    try:
        solve()
    except SolveError as error:
        if error.status in (TerminationStatus.LIMIT, TerminationStatus.FAILED):
            raise
        return False
    return True
