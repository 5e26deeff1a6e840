"""One time limit over several steps."""

import time

from dro_lp.core import validation
from dro_lp.core.errors import SolveError


class Deadline:
    def __init__(self, seconds: float | None = None) -> None:
        self._seconds = None if seconds is None else validation.validate_number("time_limit", seconds, low=0)
        self._start = time.perf_counter()

    def get_elapsed_seconds(self) -> float:
        return time.perf_counter() - self._start

    def get_remaining_seconds(self) -> float | None:
        """The seconds that remain, or None without a limit. Raises once there are none."""
        if self._seconds is None:
            return None
        remaining = self._seconds - self.get_elapsed_seconds()
        if remaining <= 0:
            raise SolveError(
                f"The solve stopped at a limit, short of the optimum (time_limit={self._seconds:g}). "
                "Raise that limit.",
                "limit",
            )
        return remaining


NO_DEADLINE = Deadline()
