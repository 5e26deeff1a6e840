"""One cell of the study: a problem at one log size, with every interval computed on the same logs."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import dro_lp as dro
from benchmarks.coverage import peers
from benchmarks.coverage.problems import PROBLEMS
from benchmarks.coverage.truth import compute_efficient_width
from dro_lp.ope.intervals.coverage import CoverageStudy
from dro_lp.ope.intervals.errors import IntervalRefusedError

LARGE_LOG_RUNS = 60
OPTIMIZED_PROBLEMS = ("bandit", "inventory", "random_model")
# These problems' episodes stop long before the discount does, so importance sampling does not apply.
SHORT_EPISODE_PROBLEMS = ("self_loops", "short_episodes")


class Run:
    """One log. The method `measure_KEY` gives that measure's (lower, upper)."""

    def __init__(self, name: str, size: int, index: int) -> None:
        self._problem = problem = PROBLEMS[name]()
        seed, self._bootstrap_seed = np.random.SeedSequence([zlib.crc32(name.encode()), size, index]).spawn(2)
        self._rows = problem.sample(size, seed)
        self._log = self._rows.to_log()

    def _build_evaluation(self, **options) -> dro.OffPolicyEvaluation:
        problem = self._problem
        target = problem.to_argument(problem.target)
        return dro.OffPolicyEvaluation(
            self._log, target, horizon=problem.horizon, **problem.arguments, **options
        )

    @cached_property
    def _evaluation(self) -> dro.OffPolicyEvaluation:
        return self._build_evaluation(reward_range=self._problem.mdp.reward_range)

    @cached_property
    def _optimum(self):
        """The optimization result, and its policy's true value."""
        problem = self._problem
        best = dro.PolicyOptimization(
            self._log, reward_range=problem.mdp.reward_range, **problem.arguments
        ).solve()
        # The policy may reach a state that the log lacks, where it takes the first action.
        return best, problem.value({s: best.policy.get(s, 0) for s in problem.mdp.states})

    def measure_calibrated(self):
        return get_bounds(self._evaluation.solve())

    def measure_policy(self):
        return get_bounds(self._evaluation.compare(self._problem.to_argument(self._problem.baseline)))

    def measure_logged(self):
        return get_bounds(self._evaluation.compare("logged"))

    def measure_inferred(self):
        return get_bounds(self._build_evaluation().solve())

    def measure_known_rewards(self):
        return get_bounds(self._build_evaluation(rewards=self._problem.rewards).solve())

    def measure_bootstrap(self):
        return peers.bootstrap_model(self._problem, self._rows, self._bootstrap_seed)

    def measure_importance_t(self):
        return peers.compute_t_interval(self._problem, self._rows)

    def measure_importance_hoeffding(self):
        return peers.compute_hoeffding_interval(self._problem, self._rows)

    def measure_held_out(self):
        """The truth varies by log, so it is subtracted."""
        best, truth = self._optimum
        return get_bounds(best) - truth

    def measure_in_sample(self):
        (best, truth), problem = self._optimum, self._problem
        options = problem.arguments | {"reward_range": problem.mdp.reward_range, "assume_markov": True}
        return (
            get_bounds(dro.OffPolicyEvaluation(self._log.split()[0], best.policy, **options).solve()) - truth
        )


def get_bounds(result) -> np.ndarray:
    return np.array([result.lower, result.upper])


def get_default_runs(name: str, size: int) -> dict[str, int]:
    problem = PROBLEMS[name]()
    if size not in problem.sizes:
        return {"calibrated": LARGE_LOG_RUNS} | dict.fromkeys(("policy", "logged"), LARGE_LOG_RUNS // 4)
    runs = {
        "calibrated": problem.runs,
        "bootstrap": problem.bootstrap_runs,
    }
    keys = ["policy", "logged", "inferred", *["known_rewards"] * (problem.rewards is not None)]
    keys += ["held_out", "in_sample"] * (name in OPTIMIZED_PROBLEMS)
    runs |= dict.fromkeys(keys, problem.runs // 5)
    if name not in SHORT_EPISODE_PROBLEMS:
        runs |= dict.fromkeys(("importance_t", "importance_hoeffding"), problem.runs)
    return runs


def run_measures(name: str, size: int, task: tuple[int, Sequence[str]]) -> dict[str, list[float]]:
    """Return the bounds of each measure in `task` on the log with that index, or NaN if it is refused."""
    index, keys = task
    run, results = Run(name, size, index), {}
    for key in keys:
        try:
            results[key] = [float(bound) for bound in getattr(run, f"measure_{key}")()]
        except IntervalRefusedError:
            results[key] = [np.nan, np.nan]
    return results


@dataclass(frozen=True)
class Cell:
    """`studies` and `efficient_widths` are by measure. `keys` are the measures that the cell should have."""

    title: str
    size: str
    is_large: bool
    keys: Sequence[str]
    studies: Mapping[str, CoverageStudy]
    efficient_widths: Mapping[str, float]


def summarize_cell(name: str, size: int, results: Mapping[str, Sequence[Sequence[float]]]) -> Cell:
    problem = PROBLEMS[name]()
    value, truncated = problem.value(problem.target), peers.compute_truncated_value(problem)
    truths = {
        "policy": value - problem.value(problem.baseline),
        "logged": value - problem.value(problem.behavior),
    }
    truths |= {"held_out": 0, "in_sample": 0, "importance_t": truncated, "importance_hoeffding": truncated}
    studies = {}
    for key, bounds in results.items():
        lower, upper = np.transpose(bounds)
        studies[key] = CoverageStudy(truths.get(key, value), lower, (lower + upper) / 2, upper)
    baselines = {"value": None, "policy": problem.baseline, "logged": "logged"}
    widths = {key: compute_efficient_width(problem, size, baseline) for key, baseline in baselines.items()}
    return Cell(
        problem.title,
        f"{size:,} a pair" if problem.is_balanced else f"{size:,} × {problem.steps}",
        size not in problem.sizes,
        list(get_default_runs(name, size)),
        studies,
        {key: widths.get(key, widths["value"]) for key in studies},
    )
