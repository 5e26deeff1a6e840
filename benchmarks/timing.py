"""How every benchmark measures. A job is a module with `run()`, which yields `Row`s."""

import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Row:
    """One line of docs/benchmarks.md."""

    job: str
    ours: str
    against: str
    result: str


def best_time(job: Callable[[], Any], repeats: int = 5, budget: float = 3.0) -> tuple[float, Any]:
    """The least wall time of up to `repeats` runs, stopping after `budget` seconds, and the answer."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < budget:
        start = time.perf_counter()
        answer = job()
        times.append(time.perf_counter() - start)
    return min(times), answer


def _measured(job: Callable[..., Any], *arguments: Any) -> tuple[float, float, Any]:
    seconds, answer = best_time(lambda: job(*arguments), repeats=1)
    # Not ru_maxrss: on Linux a child inherits its parent's.
    peak_kilobytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return seconds, int(peak_kilobytes) * 1024 / 1e6, answer


def in_fresh_process(job: Callable[..., Any], *arguments: Any) -> tuple[float, float, Any]:
    """Seconds, the process's peak memory in MB, and the answer, of a module-level function."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, job, *arguments).result()


def seconds(value: float) -> str:
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def ratio(value: float) -> str:
    return f"{value:,.0f}×" if value >= 20 else f"{value:.1f}×" if value >= 1 else f"{value:.2f}×"


def faster(job: str, ours: float, peer: str, theirs: float) -> Row:
    """Compare our speed with a peer's."""
    return Row(job, seconds(ours), f"{peer}: {seconds(theirs)}", f"{ratio(theirs / ours)} its speed")


def at_most(job: str, ours: float, base: str, theirs: float) -> Row:
    """Compare our time with that of a simpler job."""
    return Row(job, seconds(ours), f"{base}: {seconds(theirs)}", f"{ratio(ours / theirs)} its time")


def agree(ours: float, theirs: float, tolerance: float = 1e-6) -> None:
    """Times are compared only at equal accuracy."""
    if not abs(ours - theirs) <= tolerance * max(abs(ours), abs(theirs)):
        raise AssertionError(f"the answers differ: {ours!r} and {theirs!r}")
