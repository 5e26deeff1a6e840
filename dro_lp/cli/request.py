"""One invocation's options, as the arguments of the library's calls."""

from pathlib import Path
from typing import Any

import click

import dro_lp as dro
from dro_lp import io
from dro_lp.cli.options import Section, SectionOption

# click's parsed values, by parameter name.
type Arguments = dict[str, Any]


class Request:
    """Checks, before any work, that the inputs exist and that each output can be written without loss."""

    def __init__(self, parameters: Arguments) -> None:
        self.parameters = parameters
        tables = [*self.get_arguments(Section.PROBLEM).values(), parameters["baseline"]]
        sources = [*parameters["logs"], *(table for table in tables if isinstance(table, Path))]
        self.input_files = tuple(file for source in sources for file in io.list_source_files(source))
        self._check_outputs()

    def get_arguments(self, section: Section) -> Arguments:
        """An option that was omitted is not passed on, so that the defaults are the library's."""
        options = click.get_current_context().command.params
        names = [str(x.name) for x in options if isinstance(x, SectionOption) and x.section is section]
        return {name: value for name in names if (value := self.parameters[name]) not in (None, ())}

    def _check_outputs(self) -> None:
        from dro_lp.core.output import MODEL_SUFFIXES, check_output, check_plot

        inputs, outputs = self.input_files, set()
        for name, path in self.get_arguments(Section.OUTPUT).items():
            if not isinstance(path, Path) or name == "baseline":
                continue
            if name == "export":
                check_output(path, inputs, MODEL_SUFFIXES)
            elif name == "plot":
                check_plot(path, inputs)
            else:
                io.check_table_path(path, inputs)
            if path.resolve() in outputs:
                raise dro.InputError(f"{path} is named for two outputs. Give each its own name.")
            outputs.add(path.resolve())

    def read_problem_arguments(self) -> Arguments:
        """Read the log, and return it with the other arguments of the problem."""
        arguments = self.get_arguments(Section.PROBLEM)
        for name in ("initial", "terminal"):
            if {name, f"{name}_state"} <= arguments.keys():
                raise click.UsageError(f"Give --{name} or --{name}-state, not both.")
        log = self._read_log(has_reward_table="rewards" in arguments or "costs" in arguments)
        if "initial_state" in arguments:
            arguments["initial"] = {io.parse_state(arguments.pop("initial_state"), log): 1.0}
        if "terminal_state" in arguments:
            arguments["terminal"] = [io.parse_state(text, log) for text in arguments.pop("terminal_state")]
        return {"log": log, **arguments}

    def _read_log(self, has_reward_table: bool) -> dro.Log:
        arguments = self.get_arguments(Section.READING)
        ignoring_flags = {role: f"--ignore {role}" for role in arguments.pop("ignore", ())}
        if has_reward_table:
            ignoring_flags |= dict.fromkeys(["reward", "cost"], "--rewards or --costs")
        for role, flag in ignoring_flags.items():
            if role in arguments:
                raise click.UsageError(f"--{role.replace('_', '-')} names a column, which {flag} ignores.")
            arguments[role] = None
        return dro.read_log(self.parameters["logs"], **arguments)
