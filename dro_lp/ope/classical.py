"""The classical estimate: reweight the log by the ratio ω = d_π / d_log that solves the stationary equation

ω(x) μ(x) = (1 − γ) d0(x) + γ Σ_sa μ(s, a, x) β(s, a) ω(s),        R = E_log[ω β r].
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array, issparse, sparray

from dro_lp.core.arrays import Floats, divide_or_zero, sum_by_group
from dro_lp.core.errors import InputError, SolveError
from dro_lp.core.labels import Label, format_labels
from dro_lp.core.report import Records, Report
from dro_lp.core.validation import validate_array, validate_number
from dro_lp.ope.bellman.linear_system import LinearSolver, TransitionMatrix, solve_accurately
from dro_lp.ope.evaluator import Evaluator
from dro_lp.ope.inputs.coercion import coerce_tabular_input
from dro_lp.ope.inputs.compiler import compute_importance_weights
from dro_lp.ope.inputs.evaluation_data import resolve_state_values
from dro_lp.ope.worst_case import ByState

if TYPE_CHECKING:
    from pyomo.core import ConcreteModel


class ClassicalEstimate(Report):
    """The estimate without a ball. β uses `behavior` if it was given, and otherwise the logged frequencies.

    Attributes
    ----------
    value : float
        The estimate.
    ratio : ByState
        ω: the target's discounted occupancy of each state, divided by the state's share of the log.

    Examples
    --------
    >>> log = dro.Log.from_counts([[[9, 1]], [[5, 5]]])
    >>> problem = dro.OffPolicyEvaluation(log, [0, 0], 0.5, rewards=[1, 0], initial=[1, 0], radius=0.1)
    >>> estimate = problem.classical_estimate()
    >>> round(estimate.value, 4), round(estimate.ratio[0], 4)
    (0.9375, 1.875)
    """

    def __init__(self, evaluator: Evaluator) -> None:
        data, policy = evaluator.data, evaluator.policy.ravel()
        statistics, space, discount = data.statistics, data.space, data.arguments.discount
        if data.arguments.horizon is not None or discount == 1:
            raise InputError(
                "The stationary equation needs discount < 1 and no horizon, got "
                f"discount={discount:g}, horizon={data.arguments.horizon}."
            )
        (state_count, action_count), observed = space.shape, statistics.observed
        frequency = divide_or_zero(statistics.counts, np.repeat(statistics.state_counts, action_count))
        has_behavior = "behavior" in data.policies
        if has_behavior:
            weight = compute_importance_weights(data, policy * ~np.repeat(space.is_unobserved, action_count))
        else:
            weight = divide_or_zero(policy, frequency)
        weighted_mass = weight[statistics.pair] * statistics.weight / statistics.state_counts[observed.state]
        self._space, self._log = space, data.arguments.log
        state, next_state = observed.state, observed.next_state
        probability = discount * weighted_mass * ~space.terminal[next_state]
        self._matrix = TransitionMatrix.from_entries(state, next_state, probability, state_count)
        base_reward = np.where(weight * frequency > 0, data.rewards.base + data.rewards.offset, 0)
        self._reward = (weight * frequency * base_reward).reshape(space.shape).sum(axis=1)
        self._reward += sum_by_group(observed.state, weighted_mass * data.next_state_reward, state_count)

        initial = data.initial_weights / data.initial_weights.sum() * ~space.terminal
        self._start, self._objective = (1 - discount) * initial, data.scale * initial
        occupancy = solve_accurately(self._matrix, self._start, LinearSolver(), transpose=True)
        if occupancy.min() < -1e-9:
            raise SolveError(
                "The stationary equation has no nonnegative solution: the logged actions are too far "
                "from behavior for this discount. Omit behavior= to use the logged frequencies."
            )
        # With a known logging policy, an action that a state's rows lack is only sampling noise.
        counts = np.repeat(statistics.state_counts, action_count) if has_behavior else statistics.counts
        is_unobserved = (counts == 0) | (discount * statistics.fully_censored_counts > 0)
        reached = np.flatnonzero(is_unobserved & (policy * np.repeat(occupancy, action_count) > 1e-12))
        if len(reached):
            state, action = np.divmod(reached, action_count)
            pairs = list(zip(space.states.take(state), space.actions.take(action), strict=True))
            raise InputError(
                f"The target reaches pairs without data, {format_labels(pairs)}, which this estimate "
                "would drop. Use solve(), which bounds their contribution."
            )
        self.value = float(occupancy @ self._reward) * data.scale * data.total_weight
        self._state_share = statistics.state_counts / statistics.state_counts.sum()
        self.ratio = ByState(space.named, divide_or_zero(occupancy, self._state_share)[: len(space.named)])

    def identity_residual(
        self, test_function: ArrayLike | Mapping[Label, float] | Callable[[Label], float]
    ) -> float:
        """Evaluate the test-function form of the stationary equation.

        Parameters
        ----------
        test_function : array of shape (state_count,), dict or callable
            The value f(s) of each state.

        Returns
        -------
        float
            E_log[ω(s) f(s) − γ β ω(s) f(s')] − (1 − γ) E_d0 f, which is 0 for every f if ω is correct.

        Examples
        --------
        >>> log = dro.Log.from_counts([[[9, 1]], [[5, 5]]])
        >>> problem = dro.OffPolicyEvaluation(log, [0, 0], 0.5, rewards=[1, 0], initial=[1, 0], radius=0.1)
        >>> abs(problem.classical_estimate().identity_residual([3, -7])) < 1e-12
        True
        """
        table = coerce_tabular_input("test_function", test_function, "initial", self._log, [1])
        given = resolve_state_values("test_function", table, self._space.named, 0.0, low=-np.inf)
        padding = 0, len(self._state_share) - len(given)
        values, weight = np.pad(given, padding), np.pad(self.ratio.numbers, padding) * self._state_share
        return float(weight @ (values - self._matrix @ values) - self._start @ values)

    def model(self) -> ConcreteModel:
        """Build the ordinary policy-evaluation LP.

        Returns
        -------
        pyomo.environ.ConcreteModel
            A model whose optimum is `value`.

        Examples
        --------
        >>> log = dro.Log.from_counts([[[9, 1]], [[5, 5]]])
        >>> problem = dro.OffPolicyEvaluation(log, [0, 0], 0.5, rewards=[1, 0], initial=[1, 0], radius=0.1)
        >>> round(dro.solve(problem.classical_estimate().model()).objective, 4)
        0.9375
        """
        from dro_lp.ope.formulations.kernel_lp import KernelLP

        space = self._space
        lp = KernelLP(space.states, ~(space.terminal | space.is_unobserved), 1, self._objective)
        lp.add_kernel(self._reward, self._matrix.subtract_from_identity(), lp.states)
        return lp.model

    def sections(self) -> list[str | Records]:
        ratios = Records.from_columns(state=self.ratio.states, ratio=self.ratio.numbers)
        return [f"The classical estimate is {self.value:.8g}.", *ratios.truncate(20)]


def sensitivity_bound(transitions: ArrayLike | sparray, discount: float, error: ArrayLike) -> Floats:
    """Bound the change in the fixed point of v → r + γPv if that map is perturbed by at most ε(s).

    Parameters
    ----------
    transitions : array or sparse matrix of shape (state_count, state_count)
        The transition matrix P.
    discount : float
        The discount γ. Every row of γP must sum to less than 1.
    error : float or array of shape (state_count,)
        The perturbation bound ε ≥ 0.

    Returns
    -------
    ndarray of shape (state_count,)
        (I − γP)⁻¹ ε.

    Examples
    --------
    >>> dro.sensitivity_bound([[1, 0], [0.5, 0.5]], 0.5, [0.1, 0]).round(4).tolist()
    [0.2, 0.0667]
    """
    if not issparse(transitions):
        transitions = validate_array("transitions", transitions, ndim=[2])
    matrix = coo_array(transitions)
    size, errors = matrix.shape[0], validate_array("error", error, ndim=[0, 1], low=0)
    discount = validate_number("discount", discount, low=0, high=1)
    entries = discount * validate_array("transitions", matrix.data, low=0)
    if matrix.shape != (size, size) or errors.shape not in ((), (size,)):
        raise InputError(
            "Expected transitions of shape (n, n) and error of shape (n,) or a number, "
            f"got {matrix.shape} and {errors.shape}."
        )
    if (row_sum := sum_by_group(matrix.row, entries, size).max()) >= 1:
        raise InputError(
            f"Expected every row of discount × transitions to sum to less than 1, got {row_sum:g}."
        )
    discounted = TransitionMatrix.from_entries(matrix.row, matrix.col, entries, size)
    return solve_accurately(discounted, errors * np.ones(size), LinearSolver())
