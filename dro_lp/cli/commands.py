"""The `dro-lp` program, and its commands `evaluate`, `optimize` and `solvers`."""

import json
import sys
from io import TextIOWrapper
from typing import TYPE_CHECKING

import click

import dro_lp as dro
from dro_lp import io
from dro_lp.cli.failures import ExitCode, ReportingCommand, replace_keywords
from dro_lp.cli.model_commands import MODEL_COMMANDS
from dro_lp.cli.options import EVALUATE_PARAMETERS, OPTIMIZE_PARAMETERS, Section, SectionedCommand
from dro_lp.cli.request import Request

if TYPE_CHECKING:
    from dro_lp.ope.optimization import OptimizationResult
    from dro_lp.ope.result import DoublyRobustResult, EvaluationResult

# The result method that gives each option's table.
_TABLE_METHODS = {"save_values": "values", "save_transitions": "transitions", "save_pairs": "widest_pairs"}


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="dro-lp")
def main() -> None:
    """Bound a policy's value from a log of decisions, or solve and analyse LP and MPS files.

    Exit codes: 0 on success, 1 when a solve or a verification fails, 2 on bad input.
    """
    if isinstance(sys.stdout, TextIOWrapper):
        # A label that the terminal cannot encode must not prevent the output.
        sys.stdout.reconfigure(errors="backslashreplace")


@main.command(cls=SectionedCommand, params=EVALUATE_PARAMETERS)
def evaluate(**parameters: object) -> ExitCode:
    """Bound the value of a target policy.

    LOG is a CSV, TSV, Parquet, JSON Lines, Excel or .npz file, a glob or a directory, with one row for each
    decision.
    """
    request = Request(parameters)
    problem = dro.OffPolicyEvaluation(**request.read_problem_arguments())
    _export_model(request, problem)
    result = problem.solve(**request.get_arguments(Section.SOLVING))
    exit_code = _print_result(request, result, problem)
    _save_outputs(request, problem, result)
    return exit_code


@main.command(cls=SectionedCommand, params=OPTIMIZE_PARAMETERS)
def optimize(**parameters: object) -> ExitCode:
    """Find the policy whose worst case is best.

    LOG is as for evaluate. The checks, plots and tables are those of the chosen policy.
    """
    request = Request(parameters)
    problem = dro.PolicyOptimization(**request.read_problem_arguments())
    best = problem.solve(**request.get_arguments(Section.SOLVING))
    exit_code = _print_result(request, best, problem)
    if path := request.parameters["save_policy"]:
        io.write_policy(path, best.policy, request.input_files)
    _export_model(request, best.evaluation)
    _save_outputs(request, best.evaluation, best.result)
    return exit_code


@main.command(cls=ReportingCommand)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def solvers(as_json: bool) -> None:
    """List the solvers that --solver can name here."""
    installed = dro.installed_solvers()
    click.echo(json.dumps(list(installed), indent=2) if as_json else installed)


for command in MODEL_COMMANDS:
    main.add_command(command)


def _print_result(
    request: Request,
    result: EvaluationResult | DoublyRobustResult | OptimizationResult,
    problem: dro.OffPolicyEvaluation | dro.PolicyOptimization,
) -> ExitCode:
    """Print `result`, with the comparison and the verification if they were requested."""
    parameters, solver_arguments = request.parameters, request.get_arguments(Section.SOLVING)
    solver_arguments.pop("method", None)
    # An optimisation result includes its comparison.
    comparison = None
    if parameters["baseline"] is not None and isinstance(problem, dro.OffPolicyEvaluation):
        comparison = problem.compare(parameters["baseline"])
    verification = problem.verify(**solver_arguments) if parameters["verify"] else None
    failures = [] if verification is None else [check.name for check in verification.failures]
    if parameters["json"]:
        record: dict[str, object] = dict(result.to_dict())
        if comparison is not None:
            record["comparison"] = comparison.to_dict()
        if verification is not None:
            record["verification"] = {"ok": not failures, "failures": failures}
        click.echo(json.dumps(record, indent=2))
    else:
        reports = [report for report in (result, comparison, verification) if report is not None]
        sections = (section for report in reports for section in report.sections())
        click.echo("\n\n".join(replace_keywords(x) if isinstance(x, str) else str(x) for x in sections))
    if failures:
        click.echo(f"Error: the verification failed: {'; '.join(failures)}.", err=True)
    return ExitCode.FAILED if failures else ExitCode.SUCCESS


def _export_model(request: Request, problem: dro.OffPolicyEvaluation) -> None:
    parameters = request.parameters
    if parameters["export"]:
        model = problem.value_model(parameters["export_side"], parameters["export_form"])
        dro.export(model, parameters["export"], inputs=request.input_files)


def _save_outputs(
    request: Request, problem: dro.OffPolicyEvaluation, result: EvaluationResult | DoublyRobustResult
) -> None:
    parameters = request.parameters
    for option, method in _TABLE_METHODS.items():
        if parameters[option]:
            io.write_table(parameters[option], getattr(result, method)(), request.input_files)
    if parameters["plot"]:
        problem.plot(parameters["plot"], inputs=request.input_files)
