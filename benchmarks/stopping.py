"""Peers that would take minutes are stopped at a time limit."""

import signal
import time
from collections.abc import Callable, Sequence
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from typing import Any

from benchmarks.timing import Row, agree, best_time, faster, in_fresh_process


def _until_alarm(limit: int, peer: Callable[..., Any], tiny: Sequence[Any], data: Sequence[Any]) -> Any:
    peer(*tiny)  # so that no time includes an import

    def once() -> Any:
        signal.alarm(limit)  # With no handler this ends the process, even inside native code.
        return peer(*data)

    try:
        return best_time(once, repeats=3, budget=limit)
    finally:
        signal.alarm(0)


def time_within(
    limit: int, peer: Callable[..., Any], tiny: Sequence[Any], data: Sequence[Any], value: float
) -> float:
    """The peer's time to reach `value` from `data`, in a process of its own; `limit` if it is stopped."""
    start = time.perf_counter()
    try:
        _, _, (seconds, answer) = in_fresh_process(_until_alarm, limit, peer, tiny, data)
    except BrokenProcessPool:
        if time.perf_counter() - start < limit:
            raise
        return limit
    agree(value, answer)
    return float(seconds)


def faster_within(limit: int, job: str, ours: float, peer: str, theirs: float) -> Row:
    if theirs < limit:
        return faster(job, ours, peer, theirs)
    row = faster(job, ours, f"{peer}, stopped", theirs)
    return replace(row, result=f"over {row.result}")
