"""Solver objects and options, and the conversion of options to the units of a scaled objective."""

import re
from collections.abc import Mapping, MutableMapping
from enum import StrEnum
from typing import Any, Protocol, runtime_checkable

from dro_lp.core.errors import InputError
from dro_lp.solvers.program import LinearProgram

type Options = Mapping[str, object]

# Absolute gaps, cutoffs and targets of HiGHS, CBC, SCIP, Gurobi, CPLEX and Xpress, in letters only.
_IN_OBJECTIVE_UNITS = re.compile(
    r"mipabsgap|objective(bound|target)|allow\w*|cuto\w*|inc(rement)?|limits(absgap|primal|dual|objectivestop)"
    r"|mipgapabs|best(obj|bd)stop|miptolerances(absmipgap|(upp|low)ercutoff|objdifference)"
    r"|mipabs(stop|cutoff)|mipaddcutoff"
)


@runtime_checkable
class PyomoSolver(Protocol):
    """An object from `pyomo.environ.SolverFactory`."""

    options: MutableMapping[str, object]

    def available(self, exception_flag: bool = True) -> bool: ...

    def version(self) -> tuple[int, ...] | None: ...

    def solve(self, model: Any, **keywords: object) -> Any: ...


class Algorithm(StrEnum):
    """The method of a cold HiGHS solve. Other solvers ignore it."""

    AUTO = "auto"
    PRIMAL = "primal"
    DUAL = "dual"
    INTERIOR = "interior"
    # For a MILP with a tight relaxation: no sub-MIP heuristics and no restarts.
    BRANCHING = "branching"


def _is_in_objective_units(name: str) -> bool:
    return bool(_IN_OBJECTIVE_UNITS.fullmatch(re.sub(r"[^a-z]", "", str(name).lower())))


def convert_options(options: Options, program: LinearProgram) -> dict[str, object]:
    """Scale the options that are in the objective's units. An LP, which has no gap, gets none of them."""
    converted = {}
    for name, value in options.items():
        if not _is_in_objective_units(name):
            converted[name] = value
        elif program.integer.any():
            try:
                converted[name] = float(str(value)) * abs(program.objective_scale)
            except ValueError:
                raise InputError(f"Expected a number for the option {name}, got {value!r}.") from None
    return converted


def choose_objective_form(options: Options, program: LinearProgram) -> tuple[float, float]:
    """Return the sense (1 or −1) and the constant that the solver's objective must have.

    Cutoffs refer to the user's sense, and gaps to the constant. Without options the constant is
    omitted, since it would only cost digits.
    """
    if not options or not program.integer.any():
        return 1.0, 0.0
    sense = -1.0 if program.objective_scale < 0 and any(map(_is_in_objective_units, options)) else 1.0
    return sense, sense * program.offset
