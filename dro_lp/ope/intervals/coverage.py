"""`coverage_study`: how often an interval contains the true value, on logs simulated from a known model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Unpack

import numpy as np

from dro_lp.core import validation
from dro_lp.core.arrays import Bools, Floats, freeze_arrays
from dro_lp.core.errors import InputError, SolveError, TerminationStatus
from dro_lp.core.parallel import parallel_map
from dro_lp.core.report import Records, Report
from dro_lp.mdp.log import Log
from dro_lp.mdp.model import MDP, PolicyLike
from dro_lp.ope.evaluation import OffPolicyEvaluation
from dro_lp.ope.inputs.arguments import EvaluationOptions
from dro_lp.ope.intervals.errors import IntervalRefusedError

MAX_RUNS = 1_000_000


@dataclass(frozen=True, eq=False, repr=False)
class CoverageStudy(Report):
    """The result of `coverage_study`. Print it for a summary.

    Attributes
    ----------
    truth : float
        The true value, or the true difference from the baseline.
    lower, estimate, upper : ndarray of shape (runs,)
        NaN where the run was refused: a specification test rejected the log, an inferred reward range was
        unreliable, or a bound was infinite.

    Examples
    --------
    >>> mdp = dro.MDP([[[0.9, 0.1]], [[0.5, 0.5]]], rewards=[1, 0])
    >>> study = dro.coverage_study(mdp, [0, 0], [0, 0], 0.5, episodes=50, steps=10, runs=5)
    >>> study.lower.shape, study.refused
    ((5,), 0)
    """

    truth: float
    lower: Floats
    estimate: Floats
    upper: Floats

    def __post_init__(self) -> None:
        freeze_arrays(self)

    @property
    def refused(self) -> int:
        """The number of runs that gave no interval.

        Examples
        --------
        >>> mdp = dro.MDP([[[1.0]]], rewards=[1])
        >>> study = dro.coverage_study(mdp, [0], [0], 0, episodes=9, steps=1, runs=2, rewards=1)
        >>> study.refused
        0
        """
        return int(np.isnan(self.lower).sum())

    @property
    def covers(self) -> Bools:
        """Whether each interval contains the truth. An interval may be a point, so rounding is allowed.

        Examples
        --------
        >>> mdp = dro.MDP([[[1.0]]], rewards=[1])
        >>> study = dro.coverage_study(mdp, [0], [0], 0, episodes=9, steps=1, runs=2, rewards=1)
        >>> study.covers.tolist()
        [True, True]
        """
        rounding = 1e-9 * abs(self.truth)
        return (self.lower - rounding <= self.truth) & (self.truth <= self.upper + rounding)

    @property
    def coverage(self) -> float:
        """The share of the intervals that contain the truth.

        Examples
        --------
        >>> mdp = dro.MDP([[[1.0]]], rewards=[1])
        >>> study = dro.coverage_study(mdp, [0], [0], 0, episodes=9, steps=1, runs=2, rewards=1)
        >>> study.coverage
        1.0
        """
        interval_count = len(self.lower) - self.refused
        return int(self.covers.sum()) / interval_count if interval_count else math.nan

    @property
    def width(self) -> float:
        """The intervals' median width.

        Examples
        --------
        >>> mdp = dro.MDP([[[1.0]]], rewards=[1])
        >>> study = dro.coverage_study(mdp, [0], [0], 0, episodes=9, steps=1, runs=2, rewards=1)
        >>> study.width
        0.0
        """
        return float(np.nanmedian(self.upper - self.lower)) if self.refused < len(self.lower) else math.nan

    def records(self) -> Records:
        """Return one row for each run.

        Examples
        --------
        >>> mdp = dro.MDP([[[1.0]]], rewards=[1])
        >>> study = dro.coverage_study(mdp, [0], [0], 0, episodes=9, steps=1, runs=2, rewards=1)
        >>> study.records()[1]["upper"]
        1.0
        """
        runs = range(len(self.lower))
        return Records.from_columns(
            run=runs, lower=self.lower, estimate=self.estimate, upper=self.upper, covers=self.covers
        )

    def sections(self) -> Sequence[str]:
        interval_count, missed = len(self.lower) - self.refused, ~self.covers
        lines = [f"The true value is {self.truth:.8g}."]
        if interval_count:
            lines += [
                f"{self.covers.sum():,} of {interval_count:,} intervals contain it ({self.coverage:.1%}); "
                f"{(missed & (self.lower > self.truth)).sum():,} lie above it and "
                f"{(missed & (self.upper < self.truth)).sum():,} below. The median width is {self.width:.4g}."
            ]
        if self.refused:
            lines += [f"{self.refused:,} of {len(self.lower):,} runs were refused, and gave no interval."]
        return ["\n".join(lines)]


def coverage_study(
    mdp: MDP,
    target: PolicyLike,
    behavior: PolicyLike,
    discount: float,
    *,
    episodes: int,
    steps: int,
    runs: int = 200,
    seed: int = 0,
    next_state: bool = True,
    baseline: PolicyLike | None = None,
    workers: int | None = None,
    **arguments: Unpack[EvaluationOptions],
) -> CoverageStudy:
    """Measure how often the interval contains the true value, on logs simulated from a known model.

    Parameters
    ----------
    mdp : MDP
    target : policy or "logged"
    behavior : policy
        The logging policy. The evaluation receives it only if its guarantee or its ball requires it.
    discount : float
    episodes, steps : int
        The size of each log.
    runs : int
        The number of logs.
    seed : int
    next_state : bool
        Whether the logs have a next_state column.
    baseline : policy or "logged", optional
        Study the interval of `compare(baseline)` instead.
    workers : int, optional
        joblib's `n_jobs`. Each run has its own seed, so the results do not depend on it.
    **arguments
        Passed to `OffPolicyEvaluation`.

    Returns
    -------
    CoverageStudy

    Examples
    --------
    >>> mdp = dro.MDP([[[0.9, 0.1]], [[0.5, 0.5]]], rewards=[1, 0])
    >>> dro.coverage_study(mdp, [0, 0], [0, 0], 0.5, episodes=50, steps=10, runs=20).coverage >= 0.85
    True
    """
    if not isinstance(mdp, MDP):
        raise InputError(f"Expected mdp to be a dro.MDP, got {type(mdp).__name__}.")

    def compute_value(policy: PolicyLike) -> float:
        policy = behavior if isinstance(policy, str) and policy == "logged" else policy
        return mdp.value(
            policy, discount, horizon=arguments.get("horizon"), normalize=arguments.get("normalize", True)
        )

    truth = compute_value(target) - (0 if baseline is None else compute_value(baseline))
    guarantee, is_joint = arguments.get("guarantee"), arguments.get("ambiguity") == "joint"
    known_behavior = behavior if is_joint or guarantee in ("finite_sample", "doubly_robust") else None
    simulate = partial(mdp.simulate, mdp.policy(behavior), episodes, steps, next_state=next_state)
    build_problem = partial(
        OffPolicyEvaluation, target=target, discount=discount, behavior=known_behavior, **arguments
    )
    runs = validation.validate_integer("runs", runs, low=1)
    validation.check_limit("The number of runs", runs, MAX_RUNS, "Pool several studies with different seeds.")
    seeds = np.random.SeedSequence(validation.validate_integer("seed", seed)).spawn(runs)
    run = partial(_evaluate_simulated_log, simulate, build_problem, baseline)
    return CoverageStudy(truth, *np.array(parallel_map(run, seeds, workers, "Simulating and evaluating")).T)


def _evaluate_simulated_log(
    simulate: Callable[..., Log],
    build_problem: Callable[[Log], OffPolicyEvaluation],
    baseline: PolicyLike | None,
    seed: np.random.SeedSequence,
) -> tuple[float, float, float]:
    try:
        problem = build_problem(simulate(seed=seed))
        result = problem.solve("fixed_point") if baseline is None else problem.compare(baseline)
    except (IntervalRefusedError, SolveError) as error:
        if isinstance(error, SolveError) and error.status != TerminationStatus.UNBOUNDED:
            raise
        return math.nan, math.nan, math.nan
    return result.lower, result.estimate, result.upper
