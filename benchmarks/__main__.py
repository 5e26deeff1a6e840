"""Run the speed jobs, all or those named, and rewrite their sections of docs/benchmarks.md."""

import importlib
import pkgutil
from pathlib import Path

import click

from benchmarks import speed
from benchmarks.pages import markdown_table, replace_section

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
JOBS = [module.name for module in pkgutil.iter_modules(speed.__path__)]


@click.command(help=__doc__)
@click.argument("jobs", nargs=-1, type=click.Choice(JOBS))
@click.option("--write/--no-write", default=True, help="Whether to rewrite the page.")
def main(jobs: tuple[str, ...], write: bool) -> None:
    for name in jobs or JOBS:
        job = importlib.import_module(f"benchmarks.speed.{name}")
        heading, _, method = (job.__doc__ or name).strip().partition("\n")
        rows = [(r.job, r.ours, r.against, r.result) for r in job.run()]
        table = markdown_table(("job", "dro-lp", "against", "result"), rows)
        section = f"## {heading.rstrip('.')}\n\n{method.strip()}\n\n{table}"
        print(section, end="\n\n", flush=True)
        if write:
            replace_section(PAGE, name, section)


if __name__ == "__main__":
    main()
