"""The errors of a solve that does not end at an optimum, for every solver."""

import math

from dro_lp.core.arrays import Floats
from dro_lp.core.errors import SolveError, TerminationStatus

_MESSAGES = {
    TerminationStatus.INFEASIBLE: "The model is infeasible ({}).",
    TerminationStatus.UNBOUNDED: (
        "The model is unbounded ({}). Add the missing bound or constraint, or check the objective's sense."
    ),
    TerminationStatus.INFEASIBLE_OR_UNBOUNDED: "The model is infeasible or unbounded ({}).",
    TerminationStatus.LIMIT: "The solve stopped at a limit, short of the optimum ({}). Raise that limit.",
    TerminationStatus.FAILED: (
        "The solve failed ({}). Check the coefficient ranges with describe(), or try another solver."
    ),
}


class ProgramError(SolveError):
    """A `SolveError` with its evidence as arrays, which a session translates to the model's components.

    Attributes
    ----------
    values : ndarray of shape (column_count,), optional
        At a limit, the best point found.
    bound : float
        At a limit, a lower bound on `cost · x`.
    multipliers : ndarray of shape (row_count,), optional
        A Farkas certificate of infeasibility, or zeros if the search for one timed out.
    ray : ndarray of shape (column_count,), optional
        A feasible direction along which the objective decreases.
    """

    values: Floats | None = None
    bound: float = -math.inf
    multipliers: Floats | None = None
    ray: Floats | None = None


def make_error(status: TerminationStatus, cause: str, **evidence: Floats | float | None) -> ProgramError:
    """Build the error for `status`. The keywords are attributes of `ProgramError`."""
    error = ProgramError(_MESSAGES[status].format(cause), status)
    vars(error).update(evidence)
    return error


def make_failure(cause: str, **evidence: Floats | float | None) -> ProgramError:
    return make_error(TerminationStatus.FAILED, cause, **evidence)
