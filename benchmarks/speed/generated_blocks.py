"""Blocks whose constraints are generated.

From the data to the optimal objective, building and our certificate included. The portfolio minimises the
worst CVaR at level 0.9, with returns of at least −1; CVXPY gets the published dual in vector form, with
Clarabel at a tolerance of 1e-10, or with SCIP, which is stopped at 12 times our time. The dispatch model has
32 units, 38 lines and a CVaR constraint over 140 limits for each hour; its peer generates rows directly in
one highspy instance, from a start that is written for this model. The appointment loss has 2ⁿ pieces for n
patients. RSOME gets an affine decision rule, which is its fastest form and has the same value here.
"""

from functools import partial

import dro_lp as dro
from benchmarks.speed import block_models as models
from benchmarks.speed.block import compare_with_peers
from benchmarks.timing import Row, agree, best_time, faster, seconds

# SCIP is stopped at this multiple of our time.
SCIP_TIME_RATIO = 12


def solve_dispatch(data):
    return dro.solve(models.build_dispatch(data)).objective


def run():
    for metric, name, asset_count in (("euclidean", "2-norm", 58), ("chebyshev", "∞-norm", 200)):
        models.solve_cvar_portfolio_with_cvxpy(models.create_returns(3, 5), metric)
        case = models.create_returns(asset_count, 100), metric
        peers = {"CVXPY with Clarabel": partial(models.solve_cvar_portfolio_with_cvxpy, *case)}
        job = f"CVaR portfolio, {name} in a box, {asset_count} assets × 100 samples"
        yield compare_with_peers(job, partial(models.solve_cvar_portfolio, *case), peers)

    case, job = (
        (models.create_returns(15, 100), "euclidean"),
        "choosing 4 of 15 assets under the 2-norm, 100 samples",
    )
    elapsed, answer = best_time(partial(models.solve_cvar_portfolio, *case, max_assets=4), repeats=1)
    solve_with_scip = partial(
        models.solve_cvar_portfolio_with_cvxpy, *case, max_assets=4, timeout=SCIP_TIME_RATIO * elapsed
    )
    peer_elapsed, expected = best_time(solve_with_scip, repeats=1)
    if expected is None:
        yield faster(job, elapsed, "SCIP, stopped unfinished", peer_elapsed)
    else:
        agree(answer, expected, 1e-4)
        yield faster(job, elapsed, "SCIP", peer_elapsed)

    data = models.create_dispatch(24, 100)
    peers = {"lazy rows in highspy": partial(models.solve_dispatch_with_highspy, data)}
    yield compare_with_peers("dispatch, 24 hours × 100 samples", partial(solve_dispatch, data), peers)
    for sample_count in (100, 1000):
        building, model = best_time(
            partial(models.build_dispatch, models.create_dispatch(24, sample_count)), 1
        )
        job = f"dispatch, 24 hours × {sample_count:,} samples, `dro.solve` alone"
        yield Row(
            job, seconds(best_time(partial(dro.solve, model), 1)[0]), "", f"{seconds(building)} to build"
        )

    data = models.create_appointments(6, 20)
    peers = {"RSOME": partial(models.solve_appointments_with_rsome, *data, exact=False)}
    yield compare_with_peers(
        "appointments, 6 patients × 20 samples", partial(models.solve_appointments, *data), peers
    )
