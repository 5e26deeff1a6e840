"""Make random small faults in the numerical packages, and count those that the tests notice."""

import ast
import os
import random
import resource
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import coverage
import joblib
from pytest import ExitCode

from benchmarks.pages import markdown_table, replace_section
from tests.answers import ROOT

PACKAGES = ("transport", "ambiguity", "modeling", "ope", "applications")
TESTS = tuple(f"tests/{package}" for package in PACKAGES)
OUTCOMES = ("failed a test", "hung", "unnoticed")
OPERATORS = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult}
COMPARISONS = {ast.Lt: ast.Gt, ast.Gt: ast.Lt, ast.LtE: ast.GtE, ast.GtE: ast.LtE, ast.Eq: ast.LtE}
_OPPOSITES = {"min": "max", "minimum": "maximum", "argmin": "argmax", "minimize": "maximize"}
NAMES = _OPPOSITES | {new: old for old, new in _OPPOSITES.items()}
# Several times the seconds that all of `TESTS` take, and that the slowest one takes.
TIMEOUT, TEST_TIMEOUT = 1800, 60
# A mutant may ask for any amount.
MAX_BYTES = 8 * 2**30


@dataclass(frozen=True)
class Mutant:
    path: Path
    line: int
    change: str
    source: str


def _list_changes(node: ast.AST) -> Iterator[tuple[str, object]]:
    """Each field of the node that can be given a wrong value, with that value."""
    match node:
        case ast.BinOp(op=op) | ast.AugAssign(op=op) if type(op) in OPERATORS:
            yield "op", OPERATORS[type(op)]()
        case ast.UnaryOp(op=ast.USub()):
            yield "op", ast.UAdd()
        case ast.Compare(ops=[op]) if type(op) in COMPARISONS:
            yield "ops", [COMPARISONS[type(op)]()]
        case ast.Name(id=name) if name in ("min", "max"):
            yield "id", NAMES[name]
        case ast.Attribute(attr=name) if name in NAMES:
            yield "attr", NAMES[name]


def sample_mutants(project: Path, count: int, seed: int) -> list[Mutant]:
    paths = sorted(path for name in PACKAGES for path in (project / "dro_lp" / name).rglob("*.py"))
    trees = {path: ast.parse(path.read_text(encoding="utf-8")) for path in paths}
    sites = [
        (path, node, *change)
        for path in paths
        for node in ast.walk(trees[path])
        for change in _list_changes(node)
    ]
    mutants = []
    for path, node, field, mutated in random.Random(seed).sample(sites, count):
        original, before = getattr(node, field), ast.unparse(node)
        setattr(node, field, mutated)
        change = f"{before} → {ast.unparse(node)}"
        mutants.append(Mutant(path.relative_to(project), node.lineno, change, ast.unparse(trees[path])))
        setattr(node, field, original)
    return mutants


def copy_project(project: Path, directory: str) -> Path:
    skipped = shutil.ignore_patterns(".*", "build", "docs")
    return Path(shutil.copytree(project, Path(directory, "project"), ignore=skipped))


def run_tests(project: Path, *arguments: str) -> bool:
    command = [sys.executable, "-m", "pytest", "-q", "-x", *arguments]
    command += ["-o", f"faulthandler_timeout={TEST_TIMEOUT}", "-o", "faulthandler_exit_on_timeout=true"]
    environment = os.environ | {"PYTHONPATH": str(project)}
    run = subprocess.run(command, cwd=project, env=environment, capture_output=True, timeout=TIMEOUT)
    if b"Timeout (" in run.stderr:
        raise subprocess.TimeoutExpired(command, TEST_TIMEOUT)
    if run.returncode >= ExitCode.USAGE_ERROR:
        raise click.ClickException(f"pytest ran no test: {run.stderr.decode()}")
    return run.returncode == ExitCode.OK


def find_covering_tests(mutant: Mutant, project: Path, traced: coverage.CoverageData) -> list[str]:
    """Those that run the line, or all of them for a line that only runs on import."""
    contexts = traced.contexts_by_lineno(str(project / mutant.path)).get(mutant.line, [])
    return sorted({context.partition("[")[0].partition("|")[0] for context in contexts if context}) or [
        *TESTS
    ]


def run_trial(mutant: Mutant, project: Path, tests: list[str]) -> str:
    with TemporaryDirectory() as directory:
        copy = copy_project(project, directory)
        (copy / mutant.path).write_text(mutant.source, encoding="utf-8")
        try:
            outcome = OUTCOMES[2] if run_tests(copy, *tests) else OUTCOMES[0]
        except subprocess.TimeoutExpired:
            outcome = OUTCOMES[1]
    print(f"{outcome}: {mutant.path}:{mutant.line}: {mutant.change}", flush=True)
    return outcome


@click.command(help=__doc__)
@click.option("--mutants", "count", default=100)
@click.option("--seed", default=0)
@click.option("--workers", default=-1)
@click.option("--write", is_flag=True, help="Rewrite the table in docs/testing.md.")
def main(count: int, seed: int, workers: int, write: bool) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_BYTES, MAX_BYTES))
    with TemporaryDirectory() as directory:
        project = copy_project(ROOT, directory).resolve()
        traces = [f"--cov={project / 'dro_lp' / name}" for name in PACKAGES]
        if not run_tests(project, *TESTS, *traces, "--cov-context=test", "--cov-report="):
            raise click.ClickException("The tests fail without any mutation.")
        traced = coverage.CoverageData(project / ".coverage")
        traced.read()
        mutants = sample_mutants(project, count, seed)
        jobs = [
            joblib.delayed(run_trial)(mutant, project, find_covering_tests(mutant, project, traced))
            for mutant in mutants
        ]
        outcomes = joblib.Parallel(workers, prefer="threads")(jobs)
    counts = Counter(
        (mutant.path.parts[1], outcome) for mutant, outcome in zip(mutants, outcomes, strict=True)
    )
    rows = [(name, *(counts[name, outcome] for outcome in OUTCOMES)) for name in PACKAGES]
    table = f"{count} mutants, from seed {seed}:\n\n{markdown_table(('package', *OUTCOMES), rows)}"
    print(table)
    if write:
        replace_section(ROOT / "docs" / "testing.md", "mutations", table)


if __name__ == "__main__":
    main()
