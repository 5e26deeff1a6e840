"""Random shapes.

Each feature is timed on three shapes, drawn log-uniformly from the ranges given, by its default method, by
our other methods and by a peer. Every run has its own process. An alternative is stopped once it is slower
than the default, and the default at 20 s. A row shows the shape at which the default is worst against the
fastest alternative. The environment variables `SHAPE_COUNT`, `FIRST_SEED` and `FEATURE` select other runs.
"""

import importlib
import math
import multiprocessing
import os
import pkgutil
import signal
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import numpy as np

import dro_lp as dro
from benchmarks import cliffs
from benchmarks.timing import Row, agree, best_time, ratio, seconds

TIMEOUT = 20
SHAPE_COUNT = int(os.environ.get("SHAPE_COUNT", 3))
FIRST_SEED = int(os.environ.get("FIRST_SEED", 0))
FEATURE_FILTER = os.environ.get("FEATURE", "")
MODULES = [f"{cliffs.__name__}.{module.name}" for module in pkgutil.iter_modules(cliffs.__path__)]


def time_in_this_process(module, index, shape, seed, method, timeout):
    feature = importlib.import_module(module).FEATURES[index]
    smallest = {name: low for name, (low, _) in feature.dimensions.items()}
    warm_up = feature.build(np.random.default_rng(0), **smallest).get(method)
    solve = feature.build(np.random.default_rng(seed), **shape)[method]
    if warm_up is not None:
        warm_up()

    def solve_until_timeout():
        signal.setitimer(signal.ITIMER_REAL, timeout)  # With no handler, this ends the process.
        try:
            return solve()
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    return best_time(solve_until_timeout, repeats=3, budget=0.5)


def time_method(*arguments):
    """Return the seconds and the answer; infinity and None for a method that is stopped or refuses."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        try:
            return pool.submit(time_in_this_process, *arguments).result()
        except BrokenProcessPool, dro.InputError, dro.SolveError:
            return math.inf, None


def time_shape(module, index, feature, seed):
    """Return the shape, the default's time, and the time and name of the fastest alternative."""
    shape = feature.draw_shape(np.random.default_rng(seed))
    default, *alternatives = feature.build(np.random.default_rng(seed), **shape)
    default_time, expected = time_method(module, index, shape, seed, default, TIMEOUT)
    times = [(math.inf, "")]
    for method in alternatives:
        elapsed, answer = time_method(module, index, shape, seed, method, min(default_time + 0.02, TIMEOUT))
        if None not in (answer, expected):
            agree(expected, answer, feature.tolerance)
        times.append((elapsed, method))
    return shape, default_time, *min(times)


def get_slowdown(result):
    _, default_time, best_alternative, _ = result
    return (math.inf if default_time == math.inf else default_time / best_alternative), default_time


def run() -> Iterator[Row]:
    multiprocessing.set_forkserver_preload([*MODULES, "pyomo.environ", "dro_lp.solvers.session"])
    for module in MODULES:
        for index, feature in enumerate(importlib.import_module(module).FEATURES):
            if FEATURE_FILTER not in feature.name:
                continue
            seeds = range(FIRST_SEED, FIRST_SEED + SHAPE_COUNT)
            results = [time_shape(module, index, feature, seed) for seed in seeds]
            shape, default_time, best_alternative, method = max(results, key=get_slowdown)
            sizes = ", ".join(
                f"{shape[name]:,} {name.replace('_', ' ')} ({low:,}–{high:,})"
                for name, (low, high) in feature.dimensions.items()
            )
            ours = seconds(default_time) if default_time < math.inf else "stopped or refused"
            if best_alternative == math.inf:
                outcome = "the fastest at every shape" if default_time < math.inf else "no method finished"
                yield Row(f"{feature.name}: {sizes}", ours, "", outcome)
            else:
                result = f"{ratio(best_alternative / min(default_time, TIMEOUT))} its speed"
                yield Row(f"{feature.name}: {sizes}", ours, f"{method}: {seconds(best_alternative)}", result)
