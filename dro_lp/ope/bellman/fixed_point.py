"""The fixed point of the Bellman operator: by policy iteration, value iteration or backward induction."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.core.deadline import NO_DEADLINE, Deadline
from dro_lp.core.errors import SolveError
from dro_lp.core.labels import format_labels
from dro_lp.core.progress import report_progress, track_progress
from dro_lp.ope.bellman.kernel import Kernel, MatrixBuilder
from dro_lp.ope.bellman.linear_system import LinearSolver, TransitionMatrix, solve_accurately
from dro_lp.ope.bellman.operator import BellmanOperator, WorstCaseKernel
from dro_lp.ope.bellman.stopping import ACCURACY, StoppingRule
from dro_lp.ope.bellman.termination import TerminatingKernels
from dro_lp.ope.robust_mdp import RobustMDP

_MAX_POLICY_ITERATIONS = 5_000
_MAX_VALUE_ITERATIONS = 1_000_000


@dataclass(frozen=True, eq=False)
class FixedPoint:
    """`kernels[t]` is the worst case at `next_values[t]`. Without a horizon there is one of each.

    `error_bound` is the iteration's own bound on the error of `value`. If the discount does not make every
    kernel a contraction, `expected_steps` holds (I − P)⁻¹ 1, which proves that this kernel is one.
    """

    values: Floats
    next_values: Sequence[Floats]
    kernels: Sequence[WorstCaseKernel]
    budget: Floats
    error_bound: float
    solver: LinearSolver
    expected_steps: Floats | None = None

    @property
    def mdp(self) -> RobustMDP:
        return self.kernels[0].mdp

    @property
    def bound_type(self) -> str:
        return self.kernels[0].bound_type

    @property
    def centered_value(self) -> float:
        return self.mdp.scale * float(self.mdp.initial @ self.values)

    @property
    def value(self) -> float:
        return self.centered_value + self.mdp.value_offset

    @cached_property
    def occupancies(self) -> Sequence[Floats]:
        """The discounted occupancy at each kernel, scaled like the value."""
        return compute_occupancies(self.kernels, self.solver)

    @property
    def occupancy(self) -> Floats:
        return np.sum(self.occupancies, axis=0)

    def release_memory(self) -> FixedPoint:
        return replace(self, kernels=[kernel.release_memory() for kernel in self.kernels])


def compute_occupancies(kernels: Sequence[Kernel], solver: LinearSolver) -> list[Floats]:
    mdp = kernels[0].mdp
    occupancies = [mdp.scale * mdp.initial]
    if mdp.horizon is None:
        return [solve_accurately(kernels[0].build_matrix(), occupancies[0], solver, transpose=True).clip(0)]
    for kernel in kernels[:-1]:
        occupancies.append(kernel.build_matrix().transpose() @ occupancies[-1])
    return occupancies


def solve_fixed_point(
    operator: BellmanOperator,
    bound_type: str,
    budget: Floats,
    warm_start: FixedPoint | None = None,
    *,
    value_iteration: bool = False,
    accuracy: float = ACCURACY,
    deadline: Deadline = NO_DEADLINE,
) -> FixedPoint:
    """Alternate the worst-case kernel with a solve of its linear system, or with one application of T."""
    mdp = operator.mdp
    if mdp.horizon is not None:
        return _run_backward_induction(operator, bound_type, budget, deadline)
    deadline.get_remaining_seconds()
    solver, builder = copy.copy(warm_start.solver) if warm_start else LinearSolver(), MatrixBuilder(mdp)
    kernel, steps = warm_start.kernels[0] if warm_start else None, None
    modulus = compute_contraction_moduli(operator, budget).max() if mdp.joint else mdp.discount
    termination = TerminatingKernels(operator, bound_type, solver) if mdp.is_undiscounted else None
    if termination:
        values = termination.initial_values
    elif modulus >= 1 and budget.any():
        # From the values of any one kernel the iterates are monotone, so they converge if the bound exists.
        values = solve_fixed_point(operator, bound_type, 0 * budget, deadline=deadline).values
    elif warm_start or value_iteration or not budget.any():
        values = warm_start.values if warm_start else np.zeros(mdp.state_count)
    else:
        values = _estimate_values(operator, bound_type, budget, builder, solver)

    rule = StoppingRule(mdp, accuracy, expected_ratio=1 if value_iteration else 0.5)
    is_exact = modulus >= 1 or mdp.joint or (operator.is_fully_observed and not budget.any())
    with report_progress(f"Solving the {bound_type} bound") as report_step:
        for iteration in range(_MAX_VALUE_ITERATIONS if value_iteration else _MAX_POLICY_ITERATIONS):
            if termination:
                kernel, matrix, steps = termination.compute_kernel(values, budget)
            else:
                kernel = operator.compute_kernel(bound_type, values, budget, kernel)
                matrix = builder.build(kernel.flows)
                if modulus >= 1 and (steps := _compute_expected_steps(matrix, solver)) is None:
                    raise _make_unbounded_error(operator, bound_type, budget)
            # Without a contraction, this is the amplification of the current kernel alone: an estimate.
            amplification = 1 / (1 - modulus) + mdp.estimates_start if steps is None else float(steps.max())
            residuals = kernel.reward + matrix @ values - values
            magnitude = partial(kernel.compute_magnitude, values, matrix)
            if (change := rule.filter_residuals(residuals, values, amplification, magnitude)) is None:
                steps = _compute_expected_steps(matrix, solver) if mdp.joint and steps is None else steps
                error_bound = rule.residual * amplification * mdp.scale
                return FixedPoint(values, [values], [kernel], budget, error_bound, solver, steps)
            deadline.get_remaining_seconds()
            if value_iteration:
                values = values + change + _compute_constant_shift(mdp, change)
                continue
            residual = float(np.abs(change).max())
            # In late iterations, the error of an inexact solve could keep swapping tied destinations.
            safety_factor = 4 if iteration < 5 else 4 * amplification
            reduction = max(rule.tolerance / residual / safety_factor, ACCURACY / 10)
            if not is_exact and iteration <= 8:
                spread = float(values.max() - values.min()) or residual
                is_cheap = solver.mixes_rapidly and mdp.cost is None
                reduction = _relax_reduction(reduction, residual / spread, is_cheap)
            correction = solver.solve(matrix, change, reduction)
            values = values + (correction if np.isfinite(correction).all() else change)
            report_step()
    raise SolveError(f"The {bound_type} bound did not converge. Use another method.", "limit")


def _estimate_values(
    operator: BellmanOperator, bound_type: str, budget: Floats, builder: MatrixBuilder, solver: LinearSolver
) -> Floats:
    """Return rough values at radius 0, as a start. At v = 0 every destination ties."""
    zeros = np.zeros(len(budget))
    kernel = operator.compute_kernel(bound_type, zeros, zeros)
    values = solver.solve(builder.build(kernel.flows), kernel.reward, 3e-2) if kernel.reward.any() else zeros
    return np.where(operator.mdp.terminal, 0, values) if np.isfinite(values).all() else zeros


def _relax_reduction(final_reduction: float, relative_residual: float, is_cheap: bool) -> float:
    """Return the forcing term of an inexact Newton step.

    The change of kernel leaves a residual of about the square of the current one, so a more accurate solve is
    wasted, unless it can end the iteration. But an extra iteration is not cheap under a metric, or on a
    slowly mixing chain, where a small residual can also hide a large error.
    """
    relaxed = min(3e-2, relative_residual) if is_cheap else min(1e-3, 1e-2 * relative_residual)
    return final_reduction if final_reduction > relaxed / 1e2 else relaxed


def _compute_constant_shift(mdp: RobustMDP, change: Floats) -> Floats | float:
    """If no probability is lost, T(v + c) = T v + γc, which removes the error's constant part at once."""
    if mdp.joint or mdp.terminal[mdp.support_sets.state].any():
        return 0.0
    change = change[np.flatnonzero(~mdp.terminal[: mdp.state_count - mdp.estimates_start])]
    return ~mdp.terminal * (change.max() + change.min()) / 2 * mdp.discount / (1 - mdp.discount)


def _run_backward_induction(
    operator: BellmanOperator, bound_type: str, budget: Floats, deadline: Deadline
) -> FixedPoint:
    mdp, kernel, builder, matrix = operator.mdp, None, MatrixBuilder(operator.mdp), None
    values: list[Floats] = [np.zeros(mdp.state_count)]
    kernels: list[WorstCaseKernel] = []
    for _ in track_progress(range(mdp.step_count), f"Solving the {bound_type} bound", mdp.step_count):
        deadline.get_remaining_seconds()
        kernel = operator.compute_kernel(bound_type, values[-1], budget, kernel)
        if matrix is None or kernel.flows is not kernels[-1].flows:
            matrix, reward = builder.build(kernel.flows), kernel.reward
        kernels.append(kernel.release_memory())
        values.append(reward + matrix @ values[-1])
    if not np.isfinite(values[-1]).all():
        raise _make_unbounded_error(operator, bound_type, budget)
    return FixedPoint(values[-1], values[-2::-1], kernels[::-1], budget, 0.0, LinearSolver())


def compute_contraction_moduli(operator: BellmanOperator, budget: Floats) -> Floats:
    """Return γ · max Σ μβ by state. Under the joint ball, T is a contraction if all are below 1."""
    mdp, indicator = operator.mdp, (~operator.mdp.terminal).astype(float)
    moduli = BellmanOperator(mdp.remove_rewards()).compute_kernel("upper", indicator, budget).apply(indicator)
    return moduli[: mdp.state_count - mdp.estimates_start]


def _compute_expected_steps(matrix: TransitionMatrix, solver: LinearSolver) -> Floats | None:
    """Return (I − P)⁻¹ 1, or None if the spectral radius of P is at least 1."""
    steps = solver.solve(matrix, np.ones(matrix.terms[0].shape[0]), ACCURACY)
    with np.errstate(all="ignore"):
        return steps if ((steps > 0.5) & (steps < 1e14) & (steps - matrix @ steps > 0.5)).all() else None


def _make_unbounded_error(operator: BellmanOperator, bound_type: str, budget: Floats) -> SolveError:
    moduli = compute_contraction_moduli(operator, budget)
    states = operator.mdp.states.take(np.flatnonzero(moduli >= 1))
    return SolveError(
        f"The {bound_type} bound is unbounded: the joint ball lets probability move to actions with a large "
        f"importance weight β. The contraction modulus γ · max Σμβ reaches {moduli.max():.4g}, and is at "
        f"least 1 in the states {format_labels(states, 20)}. Use a smaller radius or discount, or "
        'ambiguity="conditional".',
        "unbounded",
    )
