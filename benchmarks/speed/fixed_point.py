"""Off-policy evaluation by the fixed point.

Random problems have 4 actions and 10 next states for each pair, with radius 0.05. Times run from the sparse
counts to the certified answer. The ordinary evaluation starts from the same counts, forms the policy's
transition matrix and calls SciPy's BiCGSTAB with a tolerance of 1e-10.

"Certificate" rows give the time spent in the primal-dual certificate within that job. A cold bound takes
about five worst-case kernels and 17 products with the transition matrix. A point of a sweep still takes three
kernels, ten products and its own certificate, which limits the gain of a sweep.
"""

import cProfile
import pstats
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import bicgstab

import dro_lp as dro
from benchmarks import decision_problems as problems
from benchmarks.decision_problems import ACTION_COUNT, build_evaluation, make_arguments, make_random_counts
from benchmarks.timing import Row, agree, at_most, best_time, faster, in_fresh_process, seconds

RADIUS = 0.05


def evaluate_ordinarily(counts, arguments, discount):
    weights = arguments["target"].ravel() / counts.sum(axis=1)
    mixing = sparse.csr_array(
        (weights, np.arange(len(weights)), np.arange(0, len(weights) + 1, ACTION_COUNT))
    )
    system = sparse.eye_array(counts.shape[1], format="csr") - discount * (mixing @ counts)
    values, _ = bicgstab(system, (arguments["target"] * arguments["rewards"]).sum(axis=1), rtol=1e-10)
    return (1 - discount) * arguments["initial"] @ values


def measure_time(function, *args, **kwargs):
    return best_time(partial(function, *args, **kwargs), repeats=3, budget=1)[0]


def solve_one_bound(counts, arguments, discount=0.95, radius=RADIUS, **changes):
    return build_evaluation(counts, arguments, discount=discount, radius=radius, **changes).solve_side(
        "lower"
    )


def solve_both_bounds(counts, arguments, discount=0.95, radius=RADIUS, **changes):
    return build_evaluation(counts, arguments, discount=discount, radius=radius, **changes).solve()


def sweep_radius(counts, arguments, radii):
    return build_evaluation(counts, arguments, discount=0.95, radius=0).sweep(radii)


def optimize_policy(counts, arguments):
    arguments = {name: value for name, value in arguments.items() if name != "target"}
    return dro.PolicyOptimization(dro.Log.from_counts(counts), 0.99, radius=RADIUS, **arguments).solve()


def make_problem(state_count):
    return make_random_counts(state_count), make_arguments(state_count)


def compare_with_ordinary(state_count: int) -> Iterator[Row]:
    problem = make_problem(state_count)
    ordinary_time, value = best_time(partial(evaluate_ordinarily, *problem, 0.95), repeats=3)
    agree(solve_one_bound(*problem, radius=0).value, value)
    job = f"one bound, {state_count:,} states"
    yield at_most(job, measure_time(solve_one_bound, *problem), "an ordinary evaluation", ordinary_time)


def compare_metrics(state_count: int = 10_000) -> Iterator[Row]:
    arguments, grid = make_arguments(state_count), problems.make_grid_points(state_count)
    for name, make_counts, metric, coordinates in (
        ("random, on a line", make_random_counts, "cityblock", None),
        ("random, on a Euclidean grid", make_random_counts, "euclidean", grid),
        ("a grid world, on its grid", problems.make_grid_counts, "cityblock", grid),
    ):
        solve = partial(measure_time, solve_one_bound, make_counts(state_count), arguments)
        job = f"one bound, {state_count:,} states, {name}"
        yield at_most(job, solve(metric=metric, coordinates=coordinates), "the 0/1 metric", solve())


def compare_slow_mixing(state_count: int = 10_000) -> Iterator[Row]:
    arguments = make_arguments(state_count)
    random_time = measure_time(solve_both_bounds, make_random_counts(state_count), arguments, 0.9999)
    for name, make_counts in (
        ("chain", problems.make_chain_counts),
        ("cycle", problems.make_cycle_counts),
        ("grid", problems.make_grid_counts),
    ):
        job = f"both bounds, a {name} of {state_count:,} states, discount 0.9999"
        yield at_most(
            job,
            measure_time(solve_both_bounds, make_counts(state_count), arguments, 0.9999),
            "random",
            random_time,
        )


def compare_sweep(state_count: int) -> Row:
    problem, radii = make_problem(state_count), np.linspace(0.005, 0.1, 20)
    sweep_time, swept = best_time(partial(sweep_radius, *problem, radii), budget=1)
    cold_time, cold = best_time(
        lambda: [solve_both_bounds(*problem, radius=r).upper for r in radii], budget=1
    )
    agree(swept[-1]["upper"], cold[-1])
    return faster(f"a sweep of 20 radii, {state_count:,} states", sweep_time, "20 cold solves", cold_time)


def measure_certificate(job: str, solve: Callable[[], object]) -> Row:
    """Profile one run, and add up the time in the certificate package's entry points."""
    profile = cProfile.Profile()
    profile.runcall(solve)
    stats = pstats.Stats(profile)
    entry_points = "__init__", "_check_steps", "check_no_better_action"
    elapsed = sum(
        cumulative
        for (path, _, name), (_, _, _, cumulative, _) in stats.stats.items()
        if path.endswith("check.py") and "certificate" in path and name in entry_points
    )
    return Row(
        f"certificate: {job}",
        seconds(elapsed),
        f"the whole job: {seconds(stats.total_tt)}",
        f"{elapsed / stats.total_tt:.0%} of its time",
    )


def measure_certificates() -> Iterator[Row]:
    small, medium, grid = make_problem(100), make_problem(10_000), problems.make_grid_points(10_000)
    for job, solve in {
        "both bounds, 100 states": partial(solve_both_bounds, *small),
        "horizon 200, 100 states": partial(solve_both_bounds, *small, horizon=200),
        "one bound, 100,000 states": partial(solve_one_bound, *make_problem(100_000)),
        "a metric on a grid, 10,000 states": partial(
            solve_one_bound, *medium, metric="cityblock", coordinates=grid
        ),
        "a sweep, 10,000 states": partial(sweep_radius, *medium, np.linspace(0.02, 0.1, 5)),
        "the best policy, 10,000 states": partial(optimize_policy, *medium),
    }.items():
        yield measure_certificate(job, solve)


def time_both_bounds(state_count):
    return best_time(partial(solve_both_bounds, *make_problem(state_count)), repeats=1)[0]


def measure_memory(state_count: int) -> Row:
    _, megabytes, elapsed = in_fresh_process(time_both_bounds, state_count)
    return Row(
        f"both bounds, {state_count:,} states", seconds(elapsed), "", f"{megabytes:,.0f} MB, with the counts"
    )


def run() -> Iterator[Row]:
    for state_count in 10_000, 100_000:
        yield from compare_with_ordinary(state_count)
    problem = make_problem(10_000)
    calibrated_time, fixed_time = (
        measure_time(solve_both_bounds, *problem, radius=r) for r in (None, RADIUS)
    )
    yield at_most("a calibrated interval, 10,000 states", calibrated_time, "a fixed radius", fixed_time)
    yield from compare_metrics()
    yield from compare_slow_mixing()
    yield from map(compare_sweep, (100, 10_000))
    job, evaluation_time = (
        "the best policy, 10,000 states, discount 0.99",
        measure_time(solve_both_bounds, *problem, 0.99),
    )
    yield at_most(job, measure_time(optimize_policy, *problem), "both bounds of one policy", evaluation_time)
    yield from measure_certificates()
    yield from map(measure_memory, (10**5, 10**6))
