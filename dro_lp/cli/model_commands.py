"""`dro-lp solve`, `describe`, `dual` and `check-equivalence`, on LP and MPS files."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence

import click

import dro_lp as dro
from dro_lp.cli.failures import ExitCode, ReportingCommand

_EXIT_CODES = {"equivalent": ExitCode.SUCCESS, "different": ExitCode.FAILED, "undecided": ExitCode.UNDECIDED}
_FILE = click.Path(dir_okay=False)
_json_option = click.option("--json", "as_json", is_flag=True, help="Print a JSON object.")


def _print_output(as_json: bool, record: Mapping[str, object], sections: Iterable[object]) -> None:
    if as_json:
        click.echo(json.dumps(_replace_non_finite(record), indent=2, allow_nan=False))
    else:
        click.echo("\n\n".join(map(str, sections)))


def _replace_non_finite(value: object) -> object:
    """JSON has no infinity, so write it as a string."""
    if isinstance(value, Mapping):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_non_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


@click.command(cls=ReportingCommand)
@click.argument("file", type=_FILE)
@click.option("--solver", multiple=True, default=["highs"], metavar="NAME", help="Repeat it to compare.")
@click.option("--time-limit", type=float, metavar="SECONDS", help="For each solver.")
@click.option("--values", is_flag=True, help="Also print the first optimal solution.")
@click.option("--sensitivity", is_flag=True, help="Also print duals, reduced costs and their ranges.")
@_json_option
def solve(
    file: str, solver: Sequence[str], time_limit: float | None, values: bool, sensitivity: bool, as_json: bool
) -> ExitCode:
    """Solve an LP or MPS file with one or more solvers, by default with HiGHS.

    Prints each solver's objective, time and residuals. Exits with 1 unless all reach the same optimum.
    """
    from dro_lp.analysis.solver_comparison import compare_solvers

    comparison = compare_solvers(model := dro.read_model(file), solver, time_limit)
    record: dict[str, object] = {"results": list(comparison.results), "errors": comparison.errors}
    tables = [comparison.results]
    if values:
        record["values"] = {row["variable"]: row["value"] for row in comparison.values}
        tables.append(comparison.values)
    if sensitivity and not comparison.errors:
        ranges = dro.compute_sensitivity(model, time_limit=time_limit)
        record |= {"constraints": list(ranges.constraints), "variables": list(ranges.variables)}
        tables += [ranges.constraints, ranges.variables]
    _print_output(as_json, record, [table for table in tables if len(table)])
    for message in comparison.errors:
        click.echo(f"Error: {message}", err=True)
    return ExitCode.FAILED if comparison.errors else ExitCode.SUCCESS


@click.command(cls=ReportingCommand)
@click.argument("file", type=_FILE)
@_json_option
def describe(file: str, as_json: bool) -> None:
    """Summarise the variables, constraints and coefficient ranges of an LP or MPS file."""
    report = dro.describe(dro.read_model(file))
    tables = {"variables": report.variables, "constraints": report.constraints, "ranges": report.ranges}
    record = {"heading": report.heading} | {name: list(table) for name, table in tables.items()}
    _print_output(as_json, record, (section for section in report.sections() if section is not report.status))


@click.command(cls=ReportingCommand)
@click.argument("file", type=_FILE)
@click.argument("output", type=_FILE)
@_json_option
def dual(file: str, output: str, as_json: bool) -> None:
    """Write the dual of the LP in FILE to OUTPUT, which ends in .lp, .mps or .tex."""
    from dro_lp.solvers.compiler import get_active_objective

    dro.export(model := dro.build_dual(dro.read_model(file)), output, inputs=[file])
    objective = get_active_objective(model)
    is_negated = output.lower().endswith(".mps") and objective is not None and not objective.is_minimizing()
    sizes = {"variables": model.nvariables(), "constraints": model.nconstraints()}
    text = f"Wrote {output}: {sizes['variables']:,} variables and {sizes['constraints']:,} constraints."
    text += "\nThe dual is a maximisation, so the MPS file minimises its negated objective." * is_negated
    _print_output(as_json, {"output": output, **sizes, "objective_is_negated": is_negated}, [text])


@click.command("check-equivalence", cls=ReportingCommand)
@click.argument("reference", type=_FILE)
@click.argument("candidate", type=_FILE)
@click.option("--variable", multiple=True, metavar="NAME[=NAME]", help="A shared variable. Repeatable.")
@click.option("--dual", is_flag=True, help="Check that CANDIDATE is the dual of REFERENCE.")
@click.option("--time-limit", default=60.0, metavar="SECONDS", help="Until it is undecided. Default: 60.")
@_json_option
def check_equivalence(
    reference: str, candidate: str, variable: Sequence[str], dual: bool, time_limit: float, as_json: bool
) -> ExitCode:
    """Prove that two LP or MPS files are equivalent, or print a counterexample.

    By default, the shared variables are those with the same name in both files. --variable x=y pairs two
    names. Exits with 0 if they are equivalent, 1 if they are different, and 3 if it is undecided.
    """
    pairs = [(first, second or first) for first, _, second in (name.partition("=") for name in variable)]
    check = dro.check_duality if dual else dro.check_equivalence
    result = check(dro.read_model(reference), dro.read_model(candidate), pairs or None, time_limit=time_limit)
    _print_output(as_json, result.to_dict(), [result])
    return _EXIT_CODES[result.status]


MODEL_COMMANDS = (solve, describe, dual, check_equivalence)
