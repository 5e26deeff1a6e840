"""`PolicyOptimization`: the policy with the best worst case, or a safe improvement on a baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Unpack

import numpy as np

from dro_lp import io
from dro_lp.core import validation
from dro_lp.core.arrays import Floats, divide_or_zero
from dro_lp.core.deadline import NO_DEADLINE, Deadline
from dro_lp.core.errors import InputError
from dro_lp.core.labels import Label, Labels, format_labels
from dro_lp.core.output import PathLike
from dro_lp.core.report import Records, Report
from dro_lp.core.verification import Verification
from dro_lp.mdp.log import Log
from dro_lp.mdp.policy import Policy
from dro_lp.ope.comparison import Comparison
from dro_lp.ope.evaluation import OffPolicyEvaluation
from dro_lp.ope.evaluator import Evaluator
from dro_lp.ope.inputs.arguments import (
    Arguments,
    EvaluationOptions,
    Guarantee,
    list_input_files,
    read_arguments,
)
from dro_lp.ope.inputs.coercion import TabularLike
from dro_lp.ope.inputs.evaluation_data import resolve_arguments
from dro_lp.ope.inputs.policies import PolicySource, read_policy_argument
from dro_lp.ope.inputs.propensities import compute_propensity_weights
from dro_lp.ope.interval_report import Json, to_json_rows
from dro_lp.ope.intervals.calibrated import calibrate_bound, compute_margin
from dro_lp.ope.intervals.estimand import Estimand
from dro_lp.ope.intervals.given_radius import resolve_budget
from dro_lp.ope.policy_iteration import OptimalPolicy, PolicyIteration
from dro_lp.ope.result import EvaluationResult
from dro_lp.ope.safe_improvement import improve_safely
from dro_lp.ope.verification import check_state_lps
from dro_lp.solvers.config import SolverConfig, SolverLike, SolverOptions

if TYPE_CHECKING:
    from pyomo.environ import ConcreteModel


# Optimization compiles every state-action pair, at some hundreds of bytes each.
MAX_OPTIMIZED_PAIRS = 10_000_000
# At discount 1 a policy that never terminates can tie with the best one, and no certificate bounds the gap.
# The policy is then selected at this discount, and evaluated at 1.
SELECTION_DISCOUNT = 1 - 1e-6


@dataclass(eq=False, repr=False)
class OptimizationResult(Report):
    """The selected policy and its interval. Print it for a report.

    Attributes
    ----------
    policy : Policy
    lower, estimate, upper : float
        The policy's interval.
    evaluation : OffPolicyEvaluation
        The problem that gives the interval.
    result : EvaluationResult
        Its solution.
    gap : float or None
        A bound on how much better any policy's worst case is, on the rows that selected this one. None with a
        baseline, and at discount 1.
    comparison : Comparison or None
        The policy's value minus the baseline's.
    changed_states : list of labels or None
        The states in which the policy differs from the baseline.

    Examples
    --------
    >>> log = dro.read_log({"action": ["a", "b"] * 200, "reward": [0, 1, 0, 1, 1, 1, 0, 0] * 50})
    >>> best = dro.PolicyOptimization(log, 0, baseline="logged").solve()
    >>> best.policy[0], best.changed_states, best.comparison.verdict
    ({'b': 1.0}, [0], 'better')
    """

    policy: Policy
    evaluation: OffPolicyEvaluation
    result: EvaluationResult
    gap: float | None
    comparison: Comparison | None
    changed_states: list[Label] | None
    _summary: str
    _files: Sequence[str]

    def __post_init__(self) -> None:
        self.lower, self.estimate, self.upper = self.result.lower, self.result.estimate, self.result.upper

    def save(self, path: PathLike) -> None:
        """Write the policy as a CSV file that `target=` and `--target` read.

        Parameters
        ----------
        path : str or path
            It must not be one of the input files.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> log = dro.read_log({"action": ["a", "b"], "reward": [0, 1]})
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "policy.csv")
        ...     dro.PolicyOptimization(log, 0, radius=0).solve().save(path)
        ...     dro.OffPolicyEvaluation(log, path, 0, radius=0).solve().estimate
        1.0
        """
        io.write_policy(path, self.policy, self._files)

    def sections(self) -> Sequence[str | Records]:
        comparison = self.comparison.sections() if self.comparison else []
        return [self._summary, *self.policy.sections(), *self.result.sections(), *comparison]

    def to_dict(self) -> dict[str, Json]:
        """Return the summary as plain values, ready for JSON.

        Examples
        --------
        >>> log = dro.read_log({"action": ["a", "b"], "reward": [0, 1]})
        >>> dro.PolicyOptimization(log, 0, radius=0).solve().to_dict()["lower"]
        1.0
        """
        summary = self.result.to_dict() | {"policy": to_json_rows(self.policy.records()), "gap": self.gap}
        return summary | ({"comparison": self.comparison.to_dict()} if self.comparison else {})


class PolicyOptimization:
    """Find the policy with the highest lower bound or, with costs, the lowest upper bound.

    The policy may be randomized. An interval from the rows that selected it would be optimistic, so with a
    confidence level a random `fraction` of the episodes selects it and the others give the interval.

    Parameters
    ----------
    log : Log
    discount : float
        At 1, episodes must terminate. The policy is selected at discount 0.999999 and evaluated at 1.
    baseline : policy or "logged", optional
        Keep this policy, except in the states where the log shows that an action is significantly better.
    fraction : float
        The share of the episodes that selects the policy.
    seed : int
        The seed of the split.
    **arguments
        Those of `OffPolicyEvaluation`, except `target`, `behavior`, `horizon` and the joint ball.

    Examples
    --------
    >>> log = dro.read_log({"action": ["a", "b"] * 200, "reward": [0, 1, 0, 1, 1, 1, 0, 0] * 50})
    >>> dro.PolicyOptimization(log, 0).solve().policy[0]
    {'b': 1.0}
    """

    def __init__(
        self,
        log: Log,
        discount: float,
        *,
        baseline: TabularLike | None = None,
        fraction: float = 0.5,
        seed: int = 0,
        **arguments: Unpack[EvaluationOptions],
    ) -> None:
        if arguments.get("ambiguity") == "joint" or "behavior" in arguments:
            raise InputError(
                "Policies are optimized under the conditional ball. Omit ambiguity= and behavior=."
            )
        if arguments.get("horizon") is not None:
            raise InputError(
                "With horizon=, the best policy changes with the step. Make the step part of the state, end "
                "the episodes with terminal=, and omit horizon=."
            )
        self._reporting = selecting = read_arguments(log, discount, arguments)
        if selecting.guarantee is Guarantee.DOUBLY_ROBUST:
            raise InputError('Policies are optimized in the tabular model. Omit guarantee="doubly_robust".')
        _check_pair_count(max(len(log.states), len(selecting.states or ())) * len(log.actions))
        if selecting.confidence is not None:
            selecting, self._reporting = _split_arguments(selecting, fraction, seed)
        if selecting.is_undiscounted and baseline is None:
            selecting = replace(selecting, discount=SELECTION_DISCOUNT)
        self._baseline = None if baseline is None else read_policy_argument("baseline", baseline, log)
        self._baseline_argument, self._files = baseline, selecting.files + list_input_files(baseline)
        is_table = not (self._baseline is None or isinstance(self._baseline, PolicySource))
        self._data = data = resolve_arguments(
            selecting,
            {"baseline": self._baseline} if is_table else {},  # type: ignore[dict-item]
            all_actions=True,
            propensity_weights=compute_propensity_weights(selecting.log),
        )
        _check_pair_count(len(data.required_pair_mask))
        self._bound_type = "lower" if selecting.quantity == "reward" else "upper"
        self._given_budget = None
        if selecting.radius is not None:
            self._given_budget = resolve_budget(selecting.radius, data.space.named, data.sample_counts)
        self._optimum: OptimalPolicy | None = None

    @cached_property
    def _iteration(self) -> PolicyIteration:
        return PolicyIteration(self._data, self._bound_type)

    def _optimize(self, deadline: Deadline = NO_DEADLINE) -> OptimalPolicy:
        """With a confidence level, the budgets are calibrated for the policy that is best without them."""
        if self._optimum is None:
            data, given = self._data, self._given_budget
            optimum = self._iteration.solve(
                np.zeros(len(data.sample_counts)) if given is None else given, deadline=deadline
            )
            if (confidence := data.arguments.confidence) is not None:
                value = replace(Estimand.from_evaluator(Evaluator(data, optimum.policy)), budget=given)
                margin = compute_margin(value, self._bound_type, 1 - confidence).model
                budget = calibrate_bound(value, self._bound_type, margin).budget
                optimum = self._iteration.solve(budget, deadline=deadline)
            self._optimum = optimum
        return self._optimum

    def _get_baseline_policy(self) -> Floats:
        """In a state without rows, the logging policy is taken to be uniform."""
        data = self._data
        if self._baseline is not PolicySource.LOGGED:
            return data.policies["baseline"]
        unweighted = (
            resolve_arguments(data.arguments, {}, all_actions=True) if data.propensity_weights else data
        )
        policy, available = (
            unweighted.estimate_logging_policy(),
            data.required_pair_mask.reshape(data.space.shape) * 1.0,
        )
        available[data.space.is_unobserved, 1:] = 0
        return np.where(
            policy.any(axis=1)[:, None], policy, divide_or_zero(available, available.sum(axis=1)[:, None])
        )

    def solve(
        self,
        method: str = "auto",
        solver: SolverLike = "highs",
        *,
        time_limit: float | None = None,
        options: SolverOptions = None,
    ) -> OptimizationResult:
        """Select the policy by policy iteration, and compute its interval.

        Parameters
        ----------
        method, solver, time_limit, options
            How the interval is solved; see `OffPolicyEvaluation.solve`.

        Returns
        -------
        OptimizationResult

        Examples
        --------
        >>> log = dro.read_log({"action": ["a", "b"] * 200, "cost": [0, 1, 0, 1, 1, 1, 0, 0] * 50})
        >>> best = dro.PolicyOptimization(log, 0, radius=0).solve()
        >>> best.policy[0], best.upper
        ({'a': 1.0}, 0.25)
        """
        config, data = SolverConfig(solver, time_limit, options), self._data
        space, arguments, gap, changed_states = data.space, data.arguments, None, None
        if self._baseline is None:
            optimum = self._optimize(config.deadline)
            probabilities, gap = optimum.policy, optimum.gap
            summary = f"The policy with the best {self._bound_type} bound, to within {gap:.0e}."
            if self._reporting.is_undiscounted:
                summary, gap = f"At discount {SELECTION_DISCOUNT:g}: {summary}", None
        else:
            baseline, alpha = self._get_baseline_policy(), 1 - (arguments.confidence or 0.95)
            probabilities = improve_safely(data, baseline, self._bound_type, alpha, config.deadline)
            changed_states = space.states.take(np.flatnonzero((probabilities != baseline).any(axis=1)))
            summary = "No action is significantly better than the baseline, so the policy is the baseline."
            if changed_states:
                summary = (
                    f"The baseline, with a significantly better action in {format_labels(changed_states)}."
                )
        if arguments.confidence is not None:
            summary += f" {arguments.log.rows:,.0f} rows selected it; the other episodes give the interval."
        named_rows = probabilities[: len(space.named)].copy()
        policy = Policy(space.named, space.actions, named_rows, arguments.log.state_columns)
        evaluation = OffPolicyEvaluation._from_arguments(self._reporting, policy)
        result = evaluation._solve_model(method, config)
        comparison = None if self._baseline_argument is None else evaluation.compare(self._baseline_argument)
        details = gap, comparison, changed_states, summary, self._files
        return OptimizationResult(policy, evaluation, result, *details)

    def state_model(self, state: Label) -> ConcreteModel:
        """Build one state's Bellman step at the optimal values, as an LP over its action probabilities.

        Parameters
        ----------
        state : label
            A nonterminal state.

        Returns
        -------
        pyomo.environ.ConcreteModel

        Examples
        --------
        >>> log = dro.read_log({"action": ["a", "b"] * 200, "reward": [0, 1, 0, 1, 1, 1, 0, 0] * 50})
        >>> round(dro.solve(dro.PolicyOptimization(log, 0, radius=0).state_model(0)).objective, 6)
        0.75
        """
        space = self._data.space
        if self._baseline is not None:
            raise InputError(
                "With baseline=, actions are selected by significance tests, not LPs. Omit baseline=."
            )
        if state not in space.named or space.terminal[space.named.get_index(state)]:
            raise InputError(f"Expected state to be a nonterminal state, got {state!r}.")
        return self._iteration.build_state_model(self._optimize(), space.named.get_index(state))

    def verify(
        self, solver: SolverLike = "highs", *, time_limit: float | None = None, options: SolverOptions = None
    ) -> Verification:
        """Verify the policy's interval and, without a baseline, that no state's LP finds a better step.

        Parameters
        ----------
        solver, time_limit, options
            As for `solve`.

        Returns
        -------
        Verification

        Examples
        --------
        >>> log = dro.read_log({"action": ["a", "b"] * 200, "reward": [0, 1, 0, 1, 1, 1, 0, 0] * 50})
        >>> dro.PolicyOptimization(log, 0).verify().ok
        True
        """
        config = SolverConfig(solver, time_limit, options)
        optimality = (
            [check_state_lps(self._iteration, self._optimize(), config)] if self._baseline is None else []
        )
        interval = self.solve("fixed_point").evaluation.verify(**config.settings)
        return replace(interval, checks=[*interval.checks, *optimality])


def _check_pair_count(pair_count: int) -> None:
    hint = "Group the states with bins=, or group the actions."
    validation.check_limit("The state-action pairs to optimize", pair_count, MAX_OPTIMIZED_PAIRS, hint)


def _split_arguments(arguments: Arguments, fraction: float, seed: int) -> tuple[Arguments, Arguments]:
    """Return the arguments for each part of the log. Both use the whole log's terminal states."""
    first, second = arguments.log.split(fraction, seed)
    space = resolve_arguments(arguments, {}, all_actions=True).space
    terminal = Labels(space.named.take(np.flatnonzero(space.terminal[: len(space.named)])))
    return replace(arguments, log=first, terminal=terminal), replace(arguments, log=second, terminal=terminal)
