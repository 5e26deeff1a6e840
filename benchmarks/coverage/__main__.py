"""Run the coverage study, on everything or on the named problems and scenarios, and update docs/coverage.md.

Every run is seeded by its index and cached in build/coverage, so a later call resumes or extends the study.
A table is rewritten once all its rows have runs.
"""

import json
import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import click

from benchmarks.coverage import measure, scenarios, tables
from benchmarks.coverage.problems import PROBLEMS
from benchmarks.pages import replace_section
from dro_lp.core.output import write_atomically
from dro_lp.core.parallel import parallel_map

ROOT = Path(__file__).parents[2]
PAGE, CACHE = ROOT / "docs" / "coverage.md", ROOT / "build" / "coverage"


def read_runs(name: str) -> dict[str, list]:
    path = CACHE / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def extend_runs(name: str, run: Callable, counts: Mapping[str, int], workers: int, is_fresh: bool) -> None:
    """Extend the cached results of each key to `counts[key]` runs. `run` takes an index and its keys."""
    results = {} if is_fresh else read_runs(name)
    tasks = [
        (index, keys)
        for index in range(max(counts.values(), default=0))
        if (keys := [key for key, count in counts.items() if len(results.get(key, ())) <= index < count])
    ]
    for outcome in parallel_map(run, tasks, workers, name):
        for key, value in outcome.items():
            results.setdefault(key, []).append(value)
    with write_atomically(CACHE / f"{name}.json") as path:
        path.write_text(json.dumps(results))


def run_scenario(name: str, task: tuple[int, list[str]]) -> dict[str, tuple[float, float]]:
    return {"runs": scenarios.run_scenario(name, task[0])}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([*PROBLEMS, *scenarios.SCENARIOS]))
@click.option("--scale", default=1.0, help="The share of each measure's default number of runs.")
@click.option("--measure", "keys", multiple=True, help="Run only this measure of the problems.")
@click.option("--workers", default=-1, help="The number of processes; by default one for each core.")
@click.option("--fresh", is_flag=True, help="Discard the cached runs of these problems and scenarios.")
def main(names: tuple[str, ...], scale: float, keys: tuple[str, ...], workers: int, fresh: bool) -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    for name in names or (*PROBLEMS, *scenarios.SCENARIOS):
        if name in scenarios.SCENARIOS:
            counts = {"runs": math.ceil(scale * scenarios.SCENARIOS[name].runs)}
            extend_runs(f"scenario-{name}", partial(run_scenario, name), counts, workers, fresh)
            continue
        for size in PROBLEMS[name]().all_sizes:
            defaults = measure.get_default_runs(name, size)
            counts = {
                key: math.ceil(scale * count) for key, count in defaults.items() if key in (keys or defaults)
            }
            extend_runs(f"{name}-{size}", partial(measure.run_measures, name, size), counts, workers, fresh)
    cells = [
        measure.summarize_cell(name, size, read_runs(f"{name}-{size}"))
        for name, build in PROBLEMS.items()
        for size in build().all_sizes
    ]
    outcomes = {name: read_runs(f"scenario-{name}").get("runs") for name in scenarios.SCENARIOS}
    for section, table in (tables.build_cell_tables(cells) | tables.build_scenario_tables(outcomes)).items():
        replace_section(PAGE, section, table)


if __name__ == "__main__":
    main()
