"""The options of `evaluate` and `optimize`. Each has the name of the library's argument."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Any

import click

from dro_lp.cli.converters import (
    parse_bins,
    parse_metric,
    parse_number,
    parse_options,
    parse_policy,
    parse_radius,
    parse_reward_range,
)
from dro_lp.cli.failures import OPTIONAL_ROLES, ReportingCommand


class Section(StrEnum):
    """A heading of the help. It also determines which library call takes an option's value."""

    PROBLEM = "Problem"
    READING = "Reading the log"
    SOLVING = "Solving"
    OUTPUT = "Output"


class SectionOption(click.Option):
    def __init__(self, section: Section, flag: str, help: str, metavar: str = "NAME", **options: Any) -> None:
        super().__init__(flag.split(), metavar=metavar, help=help, **options)
        self.section = section


class SectionedCommand(ReportingCommand):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # click gives an option a fixed number of values, but this one takes "logged", "0,1" or "0 1".
        joined = list(args)
        for index, token in reversed(list(enumerate(args[:-2]))):
            bounds = args[index + 1 : index + 3]
            if token == "--reward-range" and None not in map(parse_number, bounds):
                joined[index + 1 : index + 3] = [",".join(bounds)]
        return super().parse_args(ctx, joined)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                heading = option.section if isinstance(option, SectionOption) else "Other"
                sections.setdefault(heading, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


_problem, _reading, _solving, _output = (partial(SectionOption, section) for section in Section)
_table = partial(_problem, metavar="FILE", type=Path)
_column = partial(_reading, metavar="COLUMN")
_output_file = partial(_output, metavar="FILE", type=click.Path(dir_okay=False, path_type=Path))
_policy = partial(SectionOption, metavar="FILE|logged", type=parse_policy)
_LOGS = click.Argument(["logs"], metavar="LOG...", nargs=-1, required=True)
_SIDES, _FORMS, _ROLES = map(click.Choice, (["lower", "upper"], ["full", "compact"], OPTIONAL_ROLES))
_SHARED = [
    _problem("--discount", "0 to 1; 1 needs --horizon or terminations.", "NUMBER", type=float, required=True),
    _table("--rewards", "Known rewards: reward, and any of state, action, next_state. Default: as logged."),
    _table("--costs", "The same with a cost column, where less is better."),
    _problem("--reward-range", 'Bounds on any reward, or "logged".', "LOW,HIGH", type=parse_reward_range),
    _problem("--confidence", "Of the interval. Default: 0.95, or none with --radius.", "LEVEL", type=float),
    _problem("--radius", "Of the ambiguity set; a file has state, radius.", "NUMBER|FILE", type=parse_radius),
    _problem("--guarantee", "calibrated (default), finite_sample, anytime, doubly_robust or theorem."),
    _problem("--assume-markov", "Keep the interval although a test rejects.", is_flag=True, default=None),
    _problem("--ambiguity", "conditional (default) or joint."),
    _table("--behavior", "The policy that made the log, for the joint ball."),
    _problem("--action-cost", "The joint ball's cost of changing an action.", "NUMBER", type=float),
    _table("--possible", "The transitions that can happen: next_state, with state, action or both."),
    _table("--states", "All the states: a state column."),
    _table("--initial", "The initial distribution: state, probability. Default: as in the log."),
    _problem("--initial-state", "Or the one initial state.", "LABEL"),
    _table("--terminal", "The states that end an episode: a state column."),
    _problem("--terminal-state", "Or one such state; repeat for more.", "LABEL", multiple=True),
    _problem("--metric", "discrete (default), a SciPy name, or distances.", "NAME|FILE", type=parse_metric),
    _table("--coordinates", "For a SciPy metric: state, and a column for each coordinate."),
    _problem("--horizon", "Count only this many steps.", "STEPS", type=int),
    _problem("--normalize/--no-normalize", "Value per step (default), or the return.", default=None),
    _column("--state", "The column of states; repeat for several.", multiple=True),
    _column("--action", "The column of actions."),
    _column("--reward", "The column of rewards."),
    _column("--cost", "Or the column of costs, where less is better."),
    _column("--next-state", "One for each --state. Default: the episode's next row.", multiple=True),
    _column("--episode", "The column of episode ids."),
    _column("--step", "The numbers, dates or times that order an episode."),
    _column("--terminated", "True where the process ended."),
    _column("--truncated", "True where only the logging ended."),
    _column("--count", "The number of identical rows that each row represents."),
    _column("--propensity", "The logging policy's probability of the logged action."),
    _column("--target-probability", "The target policy's probability of the logged action."),
    _column("--cluster", "The id of a group of dependent rows, such as a customer."),
    _reading("--ignore", f"Read without: {', '.join(OPTIONAL_ROLES)}.", "ROLE", type=_ROLES, multiple=True),
    _reading("--bins", "Edges, as 10,20, or a count.", "[COLUMN=]BINS", multiple=True, callback=parse_bins),
    _reading("--bin-strategy", "For a count of bins: uniform (default) or quantile."),
    _reading("--max-gap", "The longest jump in step between consecutive rows: 10, 3d or inf.", "JUMP"),
    _reading("--decimal", '"." or ",", where no number shows which.', "MARK"),
    _reading("--day-first/--month-first", "Where no date shows which.", default=None),
    _reading("--exact-labels", "Allow labels such as keep and Keep together.", is_flag=True),
    _reading("--workers", "Parse this many files at once; -1 for one for each core.", "COUNT", type=int),
    _reading("--batch-size", "Process about this many rows at once.", "ROWS", type=int),
    _solving("--method", "auto (default), lp, fixed_point, and others."),
    _solving("--solver", "highs (default), or one that `dro-lp solvers` lists."),
    _solving("--time-limit", "Fail if the solver takes longer.", "SECONDS", type=float),
    _solving("--option options", "For the solver.", "NAME=VALUE", multiple=True, callback=parse_options),
    _output("--verify", "Solve by every method and compare; exit 1 if they differ.", is_flag=True),
    _output("--json", "Print one JSON object.", is_flag=True),
    _output_file("--export", "Write the value LP, as .lp or .mps."),
    _output("--export-side", "Of that LP: lower (default) or upper.", type=_SIDES, default="lower"),
    _output("--export-form", "Of that LP: full (default) or compact.", type=_FORMS, default="full"),
    _output_file("--plot", "Draw the result, as .png, .svg or .pdf."),
    _output_file("--save-values", "Write each state's values as CSV."),
    _output_file("--save-transitions", "Write the worst-case transitions as CSV."),
    _output_file("--save-pairs", "Write the state-action pairs that widen the interval most, as CSV."),
]
_TARGET_HELP = "The policy: state, action, probability; or a column for each action."
EVALUATE_PARAMETERS: list[click.Parameter] = [
    _LOGS,
    _policy(Section.PROBLEM, "--target", f"{_TARGET_HELP} Default: --target-probability."),
    *_SHARED,
    _policy(Section.OUTPUT, "--baseline", "Also bound the gain over this policy."),
]
OPTIMIZE_PARAMETERS: list[click.Parameter] = [
    _LOGS,
    *_SHARED,
    _policy(Section.PROBLEM, "--baseline", "Keep to this policy unless the data show a gain, and bound it."),
    _problem("--fraction", "Of the episodes, to choose the policy. Default: 0.5.", "SHARE", type=float),
    _problem("--seed", "For the draw of those episodes. Default: 0.", "NUMBER", type=int),
    _output_file("--save-policy", "Write the policy as CSV, as --target reads it."),
]
