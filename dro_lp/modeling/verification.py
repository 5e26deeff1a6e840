"""Checking a block's constraints and its loaded value against the certified worst case."""

import math
from dataclasses import replace

from pyomo.core.base.block import BlockData
from pyomo.core.expr.visitor import identify_variables

from dro_lp.ambiguity.expectation import WorstCaseExpectation
from dro_lp.core.errors import SolveError, TerminationStatus
from dro_lp.core.verification import Check, Verification, compare_methods
from dro_lp.modeling.certificate.bounds import compute_risk
from dro_lp.modeling.monotonicity import Usage
from dro_lp.modeling.specification import (
    compute_certified_worst_case,
    get_assigned_decisions,
    get_current_set,
    validate_block_state,
)
from dro_lp.modeling.worst_case_solution import apply_tail
from dro_lp.solvers.config import SolverLike
from dro_lp.solvers.editing import build_minimization, fix_variables, restore_values
from dro_lp.solvers.session import Session
from dro_lp.solvers.solution import Solution

# The residual of a constraint relative to its terms: after `dro.solve`, and after any solver.
_SOLVE_PRECISION, _PLAIN_SOLVER_PRECISION = 1e-9, 1e-7


def certify_solved_block(usage: Usage, solution: Solution) -> list[Check]:
    """Check that the solved model used the true worst case of the block.

    The loaded expectation must cover it. Where a smaller expectation could improve the objective, the block's
    constraints must also allow the worst case itself.
    """
    worst_case, certificate = compute_certified_worst_case(usage.block)
    sizes = [abs((row.ub if row.has_ub() else row.lb) / factor) for row, factor in usage.inequalities]
    if usage.objective_weight:
        sizes.append(abs(solution.objective / usage.objective_weight))
    tolerance = certificate.tolerance + _SOLVE_PRECISION * (certificate.term_size + min(sizes, default=0))
    excess = usage.get_signed_expectation() - worst_case.value
    checks = [Check("the loaded expectation covers the worst case", min(excess, 0), tolerance)]
    duals = [solution.duals(row) for row, _ in usage.inequalities]
    may_bind = usage.objective_weight or usage.indeterminate or any(y is None or y.any() for y in duals)
    if excess > tolerance and may_bind:
        residual = minimize_expectation(usage.block, "highs") - worst_case.value
        checks.append(Check("the block's constraints attain the worst case", residual, tolerance))
    return checks


def verify_block(usage: Usage, solver: SolverLike) -> Verification:
    block, specification = usage.block, usage.block.specification
    validate_block_state(block)
    worst_case = specification.compute_worst_case(block, solver)
    certificate = specification.certify_worst_case(block, worst_case)
    losses = specification.evaluate_losses(block, worst_case, solver)
    risk = compute_risk(losses, worst_case.weights, specification.level)
    values = {
        "the worst case at these decisions": worst_case.value,
        "the block's constraints at these decisions": minimize_expectation(block, solver),
        "the loss under the worst distribution": risk,
    }
    tolerance = certificate.tolerance + _SOLVE_PRECISION * certificate.term_size
    methods = compare_methods({name: specification.sign * value for name, value in values.items()}, tolerance)
    checks = [Check("occurrences with the wrong sign", len(usage.violations), 0), *certificate.checks]
    if all(variable.value is not None for variable in identify_variables(block.expectation)):
        excess = usage.get_signed_expectation() - worst_case.value
        tolerance = certificate.tolerance + _PLAIN_SOLVER_PRECISION * certificate.term_size
        checks.append(Check("the loaded expectation covers the worst case", min(excess, 0), tolerance))
        if usage.objective_weight or usage.indeterminate:
            checks.append(Check("the loaded expectation is tight", max(excess, 0), tolerance))
    if specification.ambiguity.size is not None:
        tail = None if worst_case.threshold is None else (worst_case.threshold, specification.level)
        on_points = WorstCaseExpectation(apply_tail(worst_case.losses, tail), get_current_set(block)).verify()
        methods += [replace(method, value=specification.sign * method.value) for method in on_points.methods]
        checks += on_points.checks
    note = f"{block.name}: the supremum is a limit, which its distribution approaches."
    return Verification(methods, checks, [] if worst_case.attained else [note])


def minimize_expectation(block: BlockData, solver: SolverLike) -> float:
    """Return the least signed expectation that the block's constraints allow; NaN if there is none."""
    with fix_variables(get_assigned_decisions(block)), restore_values(block):
        model = build_minimization(block.specification.sign * block.expectation, [block])
        try:
            return Session(model, solver).solve().objective
        except SolveError as error:
            if error.status in (TerminationStatus.LIMIT, TerminationStatus.FAILED):
                raise
            return math.nan
