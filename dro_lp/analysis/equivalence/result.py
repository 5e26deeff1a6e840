"""The results of `check_equivalence`, `check_duality` and `check_reformulation`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from dro_lp.core.report import Records, Report, format_cell, format_count

TIMED_OUT = "unfinished at the time limit"
_MAX_DISPLAYED_ROWS = 12


class EquivalenceStatus(StrEnum):
    EQUIVALENT = "equivalent"
    DIFFERENT = "different"
    UNDECIDED = "undecided"

    def __repr__(self) -> str:
        return repr(self.value)


def format_parameters(parameters: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={_to_builtin(value)!r}" for name, value in parameters.items())


def _to_builtin(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


@dataclass(frozen=True, repr=False)
class Counterexample(Report):
    """Values of the shared variables at which two models differ.

    Attributes
    ----------
    values : dict of str to float
        The value of each shared variable, by its name in the reference.
    accepted_by : {"reference", "candidate"}
        The model in which `values` is feasible, or has the better objective.
    violations : Records
        The constraints and domains of the other model that are violated, largest first, when its
        auxiliary variables minimise the total violation.
    objectives : dict of str to float or None
        The best objective of the "reference" and the "candidate" at `values`. None means infeasible.
    parameters : dict
        The builders' arguments, from `check_reformulation`.

    Examples
    --------
    >>> import pyomo.environ as pyo
    >>> reference = pyo.ConcreteModel()
    >>> reference.x = pyo.Var(bounds=(0, 3))
    >>> candidate = reference.clone()
    >>> candidate.limit = pyo.Constraint(expr=candidate.x <= 2)
    >>> counterexample = dro.check_equivalence(reference, candidate).counterexample
    >>> counterexample.values, counterexample.accepted_by, counterexample.violations.rows
    ({'x': 3.0}, 'reference', [('limit', 1.0)])
    """

    values: dict[str, float]
    accepted_by: str
    violations: Records
    objectives: dict[str, float | None]
    parameters: dict[str, object] = field(default_factory=dict)

    @property
    def rejected_by(self) -> str:
        """The model that is not `accepted_by`."""
        return "candidate" if self.accepted_by == "reference" else "reference"

    def sections(self) -> Sequence[str | Records]:
        accepted, rejected = self.objectives[self.accepted_by], self.objectives[self.rejected_by]
        if rejected is None:
            summary = (
                f"These values are feasible in the {self.accepted_by} and infeasible in the "
                f"{self.rejected_by}."
            )
        else:
            summary = (
                f"At these values the best objective is {accepted:.10g} in the {self.accepted_by} "
                f"and {rejected:.10g} in the {self.rejected_by}."
            )
        if self.parameters:
            summary = f"With {format_cell(format_parameters(self.parameters))}:\n{summary}"
        rows = list(self.values.items())
        if len(rows) > _MAX_DISPLAYED_ROWS:
            rows.sort(key=lambda row: row[1] == 0)
        violations = Records((f"violated in the {self.rejected_by}", "by"), self.violations.rows)
        tables = Records(("variable", "value"), rows), violations
        return [summary, *(section for table in tables for section in table.truncate(_MAX_DISPLAYED_ROWS))]

    def to_dict(self) -> dict[str, object]:
        """Return the attributes as JSON types. An infinite objective is the string "inf" or "-inf".

        Examples
        --------
        >>> import pyomo.environ as pyo
        >>> model = pyo.ConcreteModel()
        >>> model.x = pyo.Var(bounds=(0, 3))
        >>> candidate = model.clone()
        >>> candidate.x.setub(2)
        >>> dro.check_equivalence(model, candidate).counterexample.to_dict()["accepted_by"]
        'reference'
        """
        return {
            "values": self.values,
            "accepted_by": self.accepted_by,
            "violations": list(self.violations),
            "objectives": {
                role: str(v) if v in (np.inf, -np.inf) else v for role, v in self.objectives.items()
            },
            "parameters": {name: _to_builtin(value) for name, value in self.parameters.items()},
        }


@dataclass(frozen=True, repr=False)
class EquivalenceResult(Report):
    """A proof that two models are equivalent, a counterexample, or the methods that were tried.

    Attributes
    ----------
    status : {"equivalent", "different", "undecided"}
    method : str or None
        The methods that gave the proof or the counterexample.
    shared_variables : list of str
    counterexample : Counterexample or None
    attempts : Records
        For each direction of the claim, its proof or the outcome of each method.
    tighter_relaxation : {"reference", "candidate", "equal", "incomparable", "undecided"} or None
        For equivalent models with integer variables, the one whose LP relaxation is strictly tighter.
    auxiliary_map : Records
        After a proof by an affine map, one model's auxiliary variables in terms of the other model.
    notes : list of str

    Examples
    --------
    >>> import pyomo.environ as pyo
    >>> model = pyo.ConcreteModel()
    >>> model.x = pyo.Var(bounds=(0, 3))
    >>> result = dro.check_equivalence(model, model.clone())
    >>> result.ok, result.status, result.method
    (True, 'equivalent', 'normal form')
    """

    status: EquivalenceStatus
    method: str | None
    shared_variables: list[str]
    attempts: Records
    counterexample: Counterexample | None = None
    tighter_relaxation: str | None = None
    auxiliary_map: Records = field(default_factory=lambda: Records(("model", "variable", "value"), []))
    notes: Sequence[str] = ()

    @property
    def ok(self) -> bool:
        """Whether equivalence is proved."""
        return self.status is EquivalenceStatus.EQUIVALENT

    def __bool__(self) -> bool:
        return self.ok

    def sections(self) -> Sequence[str | Records]:
        names = list(dict.fromkeys(name.partition("[")[0] for name in self.shared_variables))
        listed = format_cell(", ".join(names[:5])) + (", …" if len(names) > 5 else "")
        scope = f"{format_count(len(self.shared_variables), 'shared variable')} ({listed})"
        if self.counterexample is not None:
            return [f"Different on {scope}.", *self.counterexample.sections(), *self.notes]
        if not self.ok:
            is_timed_out = any(attempt["outcome"] == TIMED_OUT for attempt in self.attempts)
            remedy = " Raise time_limit, or check a smaller instance." * is_timed_out
            return [f"Undecided on {scope}.{remedy}", self.attempts, *self.notes]
        sections: list[str | Records] = [f"Equivalent on {scope}. Proof: {self.method}."]
        if self.tighter_relaxation in ("reference", "candidate"):
            sections.append(f"The {self.tighter_relaxation} has the tighter LP relaxation.")
        elif self.tighter_relaxation is not None:
            sections.append(f"Comparison of the LP relaxations: {self.tighter_relaxation}.")
        if len(self.auxiliary_map):
            sections += self.auxiliary_map.truncate(_MAX_DISPLAYED_ROWS)
        return [*sections, *self.notes]

    def to_dict(self) -> dict[str, object]:
        """Return the attributes as JSON types.

        Examples
        --------
        >>> import pyomo.environ as pyo
        >>> model = pyo.ConcreteModel()
        >>> model.x = pyo.Var(bounds=(0, 3))
        >>> dro.check_equivalence(model, model.clone()).to_dict()["status"]
        'equivalent'
        """
        return {
            "status": self.status.value,
            "method": self.method,
            "shared_variables": self.shared_variables,
            "counterexample": None if self.counterexample is None else self.counterexample.to_dict(),
            "attempts": list(self.attempts),
            "tighter_relaxation": self.tighter_relaxation,
            "auxiliary_map": list(self.auxiliary_map),
            "notes": list(self.notes),
        }
