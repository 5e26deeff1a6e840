"""The two errors that users catch, and what a `SolveError` carries."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self


class InputError(ValueError):
    """An argument or a file is invalid. The message names it, then gives the remedy.

    Examples
    --------
    >>> try:
    ...     dro.solve("model.lp")
    ... except dro.InputError as error:
    ...     print(error)
    Expected model to be a ConcreteModel, got str. Pass a Pyomo model.
    """


class TerminationStatus(StrEnum):
    """How a solve ended. Each member equals its string."""

    OPTIMAL = "optimal"
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"
    INFEASIBLE_OR_UNBOUNDED = "infeasible or unbounded"
    LIMIT = "limit"
    FAILED = "failed"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Incumbent:
    """The best feasible point that a solve found before it reached a limit.

    Attributes
    ----------
    objective : float
        The objective value at the point.
    bound : float
        The solver's bound on the optimum: a lower bound for a minimisation. Infinite if it gave none.
    load_values : callable
        Loads the point into the model's variables. Takes no arguments.

    Examples
    --------
    >>> from dro_lp.core.errors import Incumbent
    >>> Incumbent(objective=200.0, bound=190.0, load_values=lambda: None).gap
    0.05
    """

    objective: float
    bound: float
    load_values: Callable[[], None] = field(repr=False)

    @property
    def gap(self) -> float:
        """The relative gap, `|objective − bound| / |objective|`."""
        difference = abs(self.objective - self.bound)
        return difference and (difference / abs(self.objective) if self.objective else math.inf)


class SolveError(RuntimeError):
    """A solve did not end at a certified optimum.

    Parameters
    ----------
    message : str
        The cause and the remedy.
    status : {"infeasible", "unbounded", "infeasible or unbounded", "limit", "failed"}
        Stored as the attribute `status`, a `TerminationStatus`.
    incumbent : Incumbent, optional
        With status "limit", the best feasible point of the user's model, if one was found. It refers to
        that model, so a pickled error has none.

    Examples
    --------
    >>> import pyomo.environ as pyo
    >>> model = pyo.ConcreteModel()
    >>> model.x = pyo.Var()
    >>> model.cost = pyo.Objective(expr=model.x)
    >>> try:
    ...     dro.solve(model)
    ... except dro.SolveError as error:
    ...     print(error.status, error.incumbent)
    unbounded None
    """

    def __init__(
        self, message: str, status: str = TerminationStatus.FAILED, incumbent: Incumbent | None = None
    ) -> None:
        super().__init__(message)
        self.status, self.incumbent = TerminationStatus(status), incumbent

    def __reduce__(self) -> tuple[type[Self], tuple[str], dict[str, object]]:
        return type(self), (str(self),), {**vars(self), "incumbent": None}
