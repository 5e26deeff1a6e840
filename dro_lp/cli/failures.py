"""Errors as a message on stderr and an exit code, with keywords rewritten as flags."""

import re
import sys
from enum import IntEnum
from typing import NoReturn

import click

import dro_lp as dro
from dro_lp.mdp.roles import Role

OPTIONAL_ROLES = [str(role) for role in Role if role is not Role.ACTION]
# Quoted text is the user's own. It is matched only so that it is skipped.
_KEYWORD = re.compile(r"""(?<![\w=])("[^"]*"|'[^']*')|(?<![^\s(])([a-z_]+)=("[^"]*"|\([^)]*\)|[\w.]*\w|)""")
_FLAG_NAMES = {"options": "option"}
_NEGATED_FLAGS = {"day-first": "--month-first"}


class ExitCode(IntEnum):
    SUCCESS = 0
    FAILED = 1
    BAD_INPUT = 2
    UNDECIDED = 3
    INTERRUPTED = 130


class ReportingCommand(click.Command):
    """Shows progress, and exits with the callback's `ExitCode` or with the message of its error."""

    def invoke(self, ctx: click.Context) -> NoReturn:
        try:
            with dro.show_progress():
                sys.exit(int(super().invoke(ctx) or ExitCode.SUCCESS))
        except (dro.InputError, dro.SolveError) as error:
            code = ExitCode.BAD_INPUT if isinstance(error, dro.InputError) else ExitCode.FAILED
            message = f"Error: {replace_keywords(str(error))}"
        except MemoryError:
            remedy = " Group states with --bins, or use --method fixed_point." * ("--bins" in _get_flags())
            code, message = ExitCode.FAILED, f"Error: out of memory.{remedy}"
        except KeyboardInterrupt:
            code, message = ExitCode.INTERRUPTED, "Interrupted."
        click.echo(message, err=True)
        sys.exit(int(code))


def _get_flags() -> set[str]:
    return {flag for parameter in click.get_current_context().command.params for flag in parameter.opts}


def replace_keywords(message: str) -> str:
    """Rewrite the keywords in a library message, such as `reward=None`, as the current command's flags."""
    flags = _get_flags()

    def format_flag(match: re.Match[str]) -> str:
        _, keyword, value = match.groups()
        name = _FLAG_NAMES.get(keyword, keyword or "").replace("_", "-")
        if f"--{name}" not in flags:
            return match[0]
        if value == "None":
            return f"--ignore {keyword}" if keyword in OPTIONAL_ROLES else f"no --{name}"
        if value in ("True", "False"):
            return f"--{name}" if value == "True" else _NEGATED_FLAGS.get(name, f"--no-{name}")
        if value.startswith("("):
            value = value[1:-1].replace(" ", "")
        unquoted = value.strip('"')
        return f"--{name} {value if ' ' in unquoted else unquoted}".rstrip()

    return _KEYWORD.sub(format_flag, message)
