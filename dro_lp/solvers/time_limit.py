"""The deadline of the current call, which building, compiling, solving and certifying all share."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from dro_lp.core.deadline import NO_DEADLINE, Deadline

ROWS_PER_DEADLINE_CHECK = 1_000
_deadline = ContextVar("deadline", default=NO_DEADLINE)


def get_deadline() -> Deadline:
    """Return the deadline of the innermost `limit_time` context of this thread."""
    return _deadline.get()


@contextmanager
def limit_time(seconds: float | None) -> Iterator[Deadline]:
    """Set the deadline that `get_deadline` returns. An enclosing deadline that is earlier stays in force."""
    deadline, outer = Deadline(seconds), get_deadline()
    if (outer.get_remaining_seconds() or math.inf) < (math.inf if seconds is None else seconds):
        deadline = outer
    token = _deadline.set(deadline)
    try:
        yield deadline
    finally:
        _deadline.reset(token)
