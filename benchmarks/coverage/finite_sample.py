"""Measure the finite-sample interval's coverage and width, and update docs/finite-sample.md.

python -m benchmarks.coverage.finite_sample --runs 20
"""

import math
import zlib
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import pandas as pd

import dro_lp as dro
from benchmarks.coverage.problems import PROBLEMS, Problem
from benchmarks.coverage.truth import compute_efficient_width
from benchmarks.pages import markdown_table, replace_section
from dro_lp.core.parallel import parallel_map

PAGE = Path(__file__).parents[2] / "docs" / "finite-sample.md"
# These problems have hundreds of states or more, and get a tenth of the runs.
LARGE_PROBLEMS = ("sepsis", "cab")
_BATCH_COUNT = 10


class Setting(NamedTuple):
    """`size_index` selects from `Problem.all_sizes`."""

    size_index: int
    confidence: float = 0.95
    is_adaptive: bool = False
    is_comparison: bool = False


COLUMNS = {
    "small": Setting(0),
    "medium": Setting(1),
    "large": Setting(2),
    "10 × large": Setting(3),
    "large, at 50%": Setting(2, confidence=0.5),
    "large, adaptive": Setting(2, is_adaptive=True),
    "large, `compare`": Setting(2, is_comparison=True),
}


def sample_adaptively(problem: Problem, size: int, rng: np.random.Generator) -> pd.DataFrame:
    """Log in batches. Half of each batch's actions are those with the best mean return so far."""
    frames, behavior, batch_size = [], problem.behavior, size // _BATCH_COUNT
    totals, counts = np.zeros((2, *behavior.shape))
    for batch in range(_BATCH_COUNT):
        rows = problem.mdp.sample(
            behavior, batch_size, problem.steps, seed=rng, next_state=problem.next_state
        )
        frame = rows.to_frame()
        frames.append(frame.assign(episode=frame.episode + batch * batch_size))
        np.add.at(totals, (frame.state, frame.action), frame[::-1].groupby("episode").reward.cumsum()[::-1])
        np.add.at(counts, (frame.state, frame.action), 1)
        best_action = np.where(counts > 0, totals / counts.clip(min=1), -np.inf).argmax(axis=1)
        behavior = (problem.behavior + np.eye(behavior.shape[1])[best_action]) / 2
    return pd.concat(frames)


def run_once(name: str, setting: Setting, index: int) -> tuple[bool, float]:
    """Return whether the interval covers, and its width. No log is refused, since each is Markov."""
    problem = PROBLEMS[name]()
    size, mdp = problem.all_sizes[setting.size_index], problem.mdp
    rng = np.random.default_rng([zlib.crc32(f"{name}{tuple(setting)}".encode()), index])
    evaluation = dro.OffPolicyEvaluation(
        dro.read_log(sample_adaptively(problem, size, rng))
        if setting.is_adaptive
        else problem.sample(size, rng).to_log(),
        problem.to_argument(problem.target),
        horizon=problem.horizon,
        guarantee="finite_sample",
        confidence=setting.confidence,
        reward_range=mdp.reward_range,
        states=mdp.reachable,
        assume_markov=True,
        **problem.arguments,
    )
    truth = problem.value(problem.target)
    if setting.is_comparison:
        result = evaluation.compare(problem.to_argument(problem.baseline))
        truth -= problem.value(problem.baseline)
    else:
        result = evaluation.solve()
    return result.lower <= truth <= result.upper, result.upper - result.lower


def measure_cell(name: str, setting: Setting, run_count: int, workers: int) -> str:
    problem = PROBLEMS[name]()
    if setting.size_index >= len(problem.all_sizes) or (setting.is_adaptive and problem.is_balanced):
        return "–"
    indices = range(math.ceil(run_count / 10) if name in LARGE_PROBLEMS else run_count)
    covers, widths = zip(*parallel_map(partial(run_once, name, setting), indices, workers, name), strict=True)
    baseline = problem.baseline if setting.is_comparison else None
    ratio = np.median(widths) / compute_efficient_width(
        problem, problem.all_sizes[setting.size_index], baseline
    )
    coverage = f"{sum(covers)}/{len(covers)}"
    has_reference = setting.confidence == 0.95 and not setting.is_adaptive and ratio > 0
    return f"{coverage} · {ratio:,.{2 if ratio < 10 else 0}f}×" if has_reference else coverage


@click.command(help=__doc__)
@click.option("--runs", "run_count", default=20, help="The number of logs in each cell.")
@click.option("--workers", default=-1, help="The number of processes; by default one for each core.")
def main(run_count: int, workers: int) -> None:
    rows = []
    for name, build in PROBLEMS.items():
        rows.append([build().title, *(measure_cell(name, x, run_count, workers) for x in COLUMNS.values())])
        click.echo(" | ".join(rows[-1]))
    replace_section(PAGE, "study", markdown_table(["problem", *COLUMNS], rows))


if __name__ == "__main__":
    main()
