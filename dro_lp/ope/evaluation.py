"""`OffPolicyEvaluation`: an interval for a policy's value from a log."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self, Unpack

from dro_lp.core import validation
from dro_lp.core.errors import InputError
from dro_lp.core.output import PathLike, check_plot
from dro_lp.core.progress import report_progress
from dro_lp.core.report import Records
from dro_lp.core.verification import Verification
from dro_lp.mdp.log import Log
from dro_lp.ope import plots, ranking
from dro_lp.ope.classical import ClassicalEstimate
from dro_lp.ope.comparison import Comparison, compare_by_model, compare_by_weighting
from dro_lp.ope.evaluator import Evaluator
from dro_lp.ope.inputs.arguments import (
    Arguments,
    EvaluationOptions,
    Guarantee,
    list_input_files,
    read_arguments,
)
from dro_lp.ope.inputs.coercion import TabularLike
from dro_lp.ope.inputs.policies import read_policy_argument
from dro_lp.ope.intervals.doubly_robust.estimator import DoublyRobustEstimator
from dro_lp.ope.policy_interval import PolicyInterval
from dro_lp.ope.policy_set import prepare_target, raise_no_tabular_model
from dro_lp.ope.result import DoublyRobustResult, EvaluationResult
from dro_lp.ope.robust_mdp import SIGN
from dro_lp.ope.sweep import sweep_radii
from dro_lp.ope.worst_case import WorstCase
from dro_lp.solvers.config import SolverConfig, SolverLike, SolverOptions

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pyomo.environ import ConcreteModel

    from dro_lp.ope.model_verification import ModelBuilder


class OffPolicyEvaluation:
    """Bounds on the value of a policy, from a log of decisions that another policy made.

    Each state's transitions lie in a Wasserstein ball around the logged ones, and the interval runs from the
    worst member to the best. A *table* below is a file or a data frame; an array is indexed by label.

    Parameters
    ----------
    log : Log
    target : policy or "logged", optional
        An array of shape (state_count, action_count), a list of actions, a dict or function that gives an
        action or probabilities by action, a table or a `Policy`. "logged" is the logging policy. By default
        the log's `target_probability` column is the target, and the interval is doubly robust.
    discount : float
        In [0, 1]. 1 requires a `horizon` or episodes that terminate.
    rewards, costs : float, array, dict, function or table, optional
        Known values by state, action and next state, or by some of these. By default the logged ones are
        used, and are uncertain.
    reward_range : (float, float) or "logged", optional
        Bounds on the logged rewards. By default they are inferred from the log, where that is reliable.
    possible : array of shape (state_count, action_count, state_count), dict, function or table, optional
        The transitions that can occur. By default all can.
    states, terminal : sequence of labels, optional
        All states, observed or not; and the states that end an episode.
    initial : array of shape (state_count,), dict, function or table, optional
        The initial distribution. By default it is estimated from the episodes' first states.
    radius : float, or one for each state, optional
        The radius of the balls. With `confidence`, the balls are centered on the unknown true transitions.
    confidence : float, optional
        0.95 by default, unless there is a `radius`.
    guarantee : {"calibrated", "anytime", "doubly_robust", "finite_sample", "theorem"}, optional
        See docs/guarantees.md.
    ambiguity : {"conditional", "joint"}
        The joint ball also moves probability between actions, at `action_cost` (1 by default).
    behavior : policy, optional
        The logging policy, if it is known.
    metric : str, array of shape (state_count, state_count), dict, function or table
        "discrete", distances between states, or a metric between their `coordinates`. Numeric labels and
        bins are their own coordinates.
    horizon : int, optional
        The number of steps.
    normalize : bool
        Whether results are per step or returns.
    assume_markov : bool
        Whether to trust the Markov model: the interval makes no allowance for violations of it, and is
        reported even if a specification test rejects it.

    Attributes
    ----------
    states, actions : sequence of labels
        Those of the log and of the arguments.

    Examples
    --------
    >>> log = dro.Log.from_counts([[[9, 1]], [[5, 5]]])
    >>> problem = dro.OffPolicyEvaluation(log, [0, 0], 0.5, rewards=[1, 0], initial=[1, 0], radius=0.1)
    >>> [round(value, 4) for value in problem.solve().per_step]
    [0.875, 0.9375, 1.0]
    """

    def __init__(
        self,
        log: Log,
        target: TabularLike | None = None,
        discount: float | None = None,
        *,
        behavior: TabularLike | None = None,
        **options: Unpack[EvaluationOptions],
    ) -> None:
        self._initialize(read_arguments(log, discount, options), target, behavior)

    @classmethod
    def _from_arguments(cls, arguments: Arguments, target: TabularLike) -> Self:
        problem = cls.__new__(cls)
        problem._initialize(replace(arguments, may_reweight=False), target, None)
        return problem

    def _initialize(
        self, arguments: Arguments, target: TabularLike | None, behavior: TabularLike | None
    ) -> None:
        self._files = arguments.files + list_input_files(target, behavior)
        with report_progress("Preparing the problem"):
            self._policies, self._target = prepare_target(arguments, target, behavior)
        self.states, self.actions = self._target.data.space.named, self._target.data.space.actions
        if arguments.guarantee is Guarantee.RADIUS:
            _ = self._interval  # An invalid radius is rejected now, like any other argument.

    def _get_evaluator(self) -> Evaluator:
        return self._target if isinstance(self._target, Evaluator) else raise_no_tabular_model("This method")

    @cached_property
    def _interval(self) -> PolicyInterval:
        return PolicyInterval.from_evaluator(self._get_evaluator(), self._policies.arguments.alpha)

    def _get_tested_interval(self, side: str | None = None) -> PolicyInterval:
        if side is not None:
            validation.validate_choice("side", side, SIGN)
        self._interval.enforce_model_check()
        return self._interval

    def solve(
        self,
        method: str = "auto",
        solver: SolverLike = "highs",
        *,
        form: str | None = None,
        time_limit: float | None = None,
        options: SolverOptions = None,
    ) -> EvaluationResult | DoublyRobustResult:
        """Compute both bounds, each with a certificate.

        Parameters
        ----------
        method : {"auto", "lp", "occupancy_lp", "fixed_point", "value_iteration"}
            "auto" is the fixed point, or the LP if a solver, options or a form is given.
        solver : str or Pyomo solver
        form : {"full", "compact", "generated"}, optional
            The LP formulation. By default it depends on the size.
        time_limit : float, optional
            In seconds.
        options : dict, optional
            The solver's own options.

        Returns
        -------
        EvaluationResult or DoublyRobustResult

        Raises
        ------
        InputError
            If the log refutes the Markov model, or cannot determine the reward range.

        Examples
        --------
        >>> log = dro.read_log({"action": [0] * 100, "reward": [0, 1] * 50})
        >>> result = dro.OffPolicyEvaluation(log, [0], 0).solve("lp")
        >>> round(result.lower, 2), round(result.upper, 2)
        (0.4, 0.6)
        """
        config = SolverConfig(solver, time_limit, options)
        if isinstance(self._target, DoublyRobustEstimator):
            if method not in ("auto", "fixed_point") or form is not None or config.requests_lp:
                raise_no_tabular_model("A method, form or solver")
            return DoublyRobustResult(self._target)
        return self._solve_model(method, config, form)

    def _solve_model(self, method: str, config: SolverConfig, form: str | None = None) -> EvaluationResult:
        interval = self._interval
        model_check = interval.enforce_model_check()
        sides = {side: interval.solve(side, method, config, form) for side in SIGN}
        solver_name = config.solver if isinstance(config.solver, str) else type(config.solver).__name__
        return EvaluationResult(interval, sides, solver_name, model_check)

    def solve_side(
        self,
        side: str,
        method: str = "auto",
        solver: SolverLike = "highs",
        *,
        form: str | None = None,
        time_limit: float | None = None,
        options: SolverOptions = None,
    ) -> WorstCase:
        """Compute one bound.

        Parameters
        ----------
        side : {"lower", "upper"}
        method, solver, form, time_limit, options
            As for `solve`.

        Returns
        -------
        WorstCase

        Examples
        --------
        >>> log = dro.read_log({"action": [0] * 100, "reward": [0, 1] * 50})
        >>> round(dro.OffPolicyEvaluation(log, [0], 0).solve_side("lower").value, 2)
        0.4
        """
        return self._get_tested_interval(side).solve(
            side, method, SolverConfig(solver, time_limit, options), form
        )

    def value_model(self, side: str, form: str = "full") -> ConcreteModel:
        """Build the LP over values whose optimum is one bound over the balls.

        Parameters
        ----------
        side : {"lower", "upper"}
        form : {"full", "compact"}

        Returns
        -------
        pyomo.environ.ConcreteModel

        Examples
        --------
        >>> log = dro.read_log({"action": [0] * 100, "reward": [0, 1] * 50})
        >>> round(dro.solve(dro.OffPolicyEvaluation(log, [0], 0).value_model("upper")).objective, 2)
        0.6
        """
        return self._get_tested_interval(side).problems[side].build_model(form)

    def error_model(self, side: str) -> ConcreteModel:
        """Build the LP over estimation errors that refines a bound under guarantee="finite_sample".

        The reported bound is the tighter of this LP's optimum and that of `value_model`.

        Parameters
        ----------
        side : {"lower", "upper"}

        Returns
        -------
        pyomo.environ.ConcreteModel

        Examples
        --------
        >>> log = dro.read_log({"action": [0] * 1000, "reward": [0, 1] * 500})
        >>> problem = dro.OffPolicyEvaluation(log, [[1]], 0, reward_range=(0, 1), guarantee="finite_sample")
        >>> abs(dro.solve(problem.error_model("upper")).objective - problem.solve().upper) < 1e-9
        True
        """
        if (refinement := self._get_tested_interval(side).refinement) is None:
            raise InputError(
                'error_model() requires guarantee="finite_sample", within the size in docs/limits.md.'
            )
        return refinement.build_model(side)

    def occupancy_model(self, side: str, form: str = "full") -> ConcreteModel:
        """Build the LP over probability flows in the balls, which is the dual of the value LP.

        Parameters
        ----------
        side : {"lower", "upper"}
        form : {"full", "compact"}

        Returns
        -------
        pyomo.environ.ConcreteModel

        Examples
        --------
        >>> log = dro.read_log({"action": [0] * 100, "reward": [0, 1] * 50})
        >>> round(dro.solve(dro.OffPolicyEvaluation(log, [0], 0).occupancy_model("upper")).objective, 2)
        0.6
        """
        return self._get_tested_interval(side).problems[side].build_model(form, occupancy=True)

    def verify(
        self,
        model: ConcreteModel | ModelBuilder | None = None,
        solver: SolverLike = "highs",
        *,
        side: str | None = None,
        time_limit: float | None = None,
        options: SolverOptions = None,
    ) -> Verification:
        """Solve each bound by every practical method, and check the certificates.

        This verifies the computation; `check_assumptions` tests the statistical model.

        Parameters
        ----------
        model : pyomo.environ.ConcreteModel or callable, optional
            Your own model of the bound `side`, which is solved in place; or a function of the keywords
            `radius` and `rewards` that builds one, which is also checked on further instances.
        side : {"lower", "upper"}, optional
        solver, time_limit, options
            As for `solve`.

        Returns
        -------
        Verification

        Examples
        --------
        >>> log = dro.read_log({"action": [0] * 100, "reward": [0, 1] * 50})
        >>> dro.OffPolicyEvaluation(log, [0], 0).verify().ok
        True
        """
        if isinstance(self._target, DoublyRobustEstimator) and model is None:
            note = "The doubly robust interval is a closed form with no LP, so only its weights are checked."
            return replace(self.check_assumptions(), notes=[note])
        side = side and validation.validate_choice("side", side, SIGN)
        with report_progress("Verifying"):
            return self._interval.verify(SolverConfig(solver, time_limit, options), model, side)

    def check_assumptions(self) -> Verification:
        """Test the log against the Markov model: for history dependence, coarse bins and drift.

        `solve` and `compare` run the same tests before any coverage claim. For a doubly robust interval, this
        tests that the importance weights average 1.

        Returns
        -------
        Verification
            One check for each test, with its z statistic and its estimate of the bias.

        Examples
        --------
        The logging policy switches actions when the rewards rise:

        >>> rows = {"action": [0, 0, 0, 1] * 100 + [1, 1, 1, 0] * 100, "reward": [0] * 400 + [1] * 400}
        >>> dro.OffPolicyEvaluation(dro.read_log(rows), [1], 0).check_assumptions().ok
        False
        """
        if isinstance(self._target, DoublyRobustEstimator):
            return Verification([], self._target.diagnostics[0].checks)
        return self._interval.model_check.to_verification()

    def compare(self, baseline: TabularLike) -> Comparison:
        """Bound the target's value minus a baseline's. Noise that the two share cancels.

        Parameters
        ----------
        baseline : policy or "logged"

        Returns
        -------
        Comparison

        Examples
        --------
        >>> log = dro.read_log({"action": [0, 1] * 100, "reward": [0, 1, 0, 0] * 50})
        >>> dro.OffPolicyEvaluation(log, [1], 0).compare("logged").verdict
        'better'
        """
        others = {"baseline": read_policy_argument("baseline", baseline, self._policies.arguments.log)}
        with report_progress("Comparing"):
            if isinstance(self._target, DoublyRobustEstimator):
                return compare_by_weighting(self._policies.build_estimator(others))
            return compare_by_model(*self._policies.build_evaluators(["target", "baseline"], others))

    def rank_policies[Name: Hashable](self, policies: Mapping[Name, TabularLike]) -> Records:
        """Compute intervals for several policies that all hold together at the confidence level.

        The interval of whichever policy you then select is therefore valid.

        Parameters
        ----------
        policies : mapping of name to policy or "logged"
            The problem's own target is ranked only if it is listed.

        Returns
        -------
        Records
            The columns name, lower, estimate and upper, best pessimistic bound first.

        Examples
        --------
        >>> log = dro.read_log({"action": [0, 1] * 100, "reward": [0, 1, 0, 0] * 50})
        >>> ranking = dro.OffPolicyEvaluation(log, "logged", 0).rank_policies({"old": [0], "new": [1]})
        >>> [(row["name"], row["estimate"]) for row in ranking]
        [('new', 0.5), ('old', 0.0)]
        """
        return ranking.rank_policies(self._policies, policies, is_tabular=isinstance(self._target, Evaluator))

    def sweep(self, radii: Iterable[float], workers: int | None = None) -> Records:
        """Compute both bounds at each radius, by the fixed point.

        Parameters
        ----------
        radii : iterable of float
        workers : int, optional
            joblib's `n_jobs`.

        Returns
        -------
        Records
            The columns radius, lower and upper.

        Examples
        --------
        >>> log = dro.read_log({"action": [0] * 100, "reward": [0, 1] * 50})
        >>> [round(row["upper"], 2) for row in dro.OffPolicyEvaluation(log, [0], 0).sweep([0, 0.2])]
        [0.5, 0.7]
        """
        return sweep_radii(self._get_evaluator(), radii, workers)

    def classical_estimate(self) -> ClassicalEstimate:
        """Compute the estimate without a ball, from the density ratio that solves the stationary equation.

        Returns
        -------
        ClassicalEstimate

        Examples
        --------
        >>> log = dro.read_log({"action": [0] * 100, "reward": [0, 1] * 50})
        >>> dro.OffPolicyEvaluation(log, [0], 0).classical_estimate().value
        0.5
        """
        return ClassicalEstimate(self._get_evaluator())

    def plot(self, path: PathLike | None = None, *, inputs: Iterable[PathLike] = ()) -> Figure:
        """Plot the interval against the radius, the values by state, and the log's coverage of the policy.

        Parameters
        ----------
        path : str or path, optional
            Where to save the figure.
        inputs : iterable of paths
            Further files that `path` must not overwrite.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> log = dro.read_log({"action": [0] * 100, "reward": [0, 1] * 50})
        >>> len(dro.OffPolicyEvaluation(log, [0], 0).plot().axes)
        3
        """
        inputs = (*self._files, *inputs)
        if path is not None:
            check_plot(path, inputs)
        return plots.plot_overview(
            self._interval, self._solve_model("fixed_point", SolverConfig()), path, inputs
        )
