"""Equivalence, duals and sensitivity.

We know of no other tool that proves two models equivalent, so a proof is set against solving both models
and comparing their optima. Each Netlib LP is checked against four shuffled copies: renamed, rescaled, in
slack form, and with a tenth more rows that are redundant. Its row shows the slowest. The Netlib files are
read from the directory in the environment variable `NETLIB_DIRECTORY`. Times include compiling the Pyomo
models.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import highspy
import pyomo.environ as pyo

import dro_lp as dro
from benchmarks.timing import Row, agree, at_most, best_time, faster, seconds
from tests.analysis import formulations

REFORMULATIONS = {
    "the 1-norm ball, 8 dimensions": partial(formulations.build_norm_ball, 8),
    "Bertsimas–Sim, 3 of 10 items": partial(formulations.build_budget_knapsack, 10, budget=3),
    "CVaR, 3 of 10 scenarios": partial(formulations.build_cvar_portfolio, 10, tail=3, asset_count=5),
    "facility location, 5 × 10": partial(formulations.build_facility_location, 10, site_count=5),
    "MTZ and subtour elimination, 6 cities": partial(formulations.build_tour, 6),
}
COPY_KINDS = ("renamed", "rescaled", "slack form", "redundant rows")


def prove_equivalence(reference, candidate, variables=None):
    result = dro.check_equivalence(reference, candidate, variables)
    if not result.ok:
        raise AssertionError(str(result))
    return 1.0


def solve_models(*models):
    for model in models:
        try:
            dro.solve(model)
        except dro.SolveError as error:
            if error.status != "infeasible":
                raise


def compute_ranges_with_highspy(model):
    """Pyomo has no ranging, so its users write a file and call HiGHS."""
    highs = highspy.Highs()
    highs.silent()
    with TemporaryDirectory() as directory:
        model.write(f"{directory}/model.lp")
        highs.readModel(f"{directory}/model.lp")
    highs.run()
    highs.getRanging()
    return highs.getObjectiveValue()


def run() -> Iterator[Row]:
    prove_equivalence(
        *(formulations.build_norm_ball(2, is_compact) for is_compact in (False, True))
    )  # Imports.
    for name, build in REFORMULATIONS.items():
        models = build(is_compact=False), build(is_compact=True)
        ours, base = (best_time(partial(job, *models), 2, 1)[0] for job in (prove_equivalence, solve_models))
        yield at_most(name, ours, "solving both", base)
    directory = os.environ.get("NETLIB_DIRECTORY")
    for path in sorted(Path(directory).glob("*.mps*")) if directory else []:
        model, name, times = dro.read_model(path), path.name.partition(".")[0], {}
        for kind in COPY_KINDS:
            copy, pairs = formulations.copy_model(model, kind)
            times[kind] = best_time(partial(prove_equivalence, model, copy, pairs), 1)[0]
        kind, size = max(times, key=times.get), f"{model.nconstraints():,} × {model.nvariables():,}"
        base = seconds(best_time(partial(solve_models, model), 1)[0])
        yield Row(
            f"{name}, {size}", seconds(times[kind]), f"one solve: {base}", f"4 proved; {kind} is slowest"
        )
        if name == "25fv47":
            yield from compare_with_peers(name, model)


def compare_with_peers(name, model):
    for variable in model.component_data_objects(pyo.Var):
        if variable.lb == 0:  # core.lp_dual reads a variable's sign from its domain only.
            variable.domain = pyo.NonNegativeReals
    ours, dual = best_time(partial(dro.build_dual, model), 3)
    theirs, other = best_time(partial(pyo.TransformationFactory("core.lp_dual").create_using, model), 3)
    agree(dro.solve(dual).objective, dro.solve(other).objective)
    yield faster(f"the dual of {name}", ours, "Pyomo's core.lp_dual", theirs)
    ours, sensitivity = best_time(partial(dro.compute_sensitivity, model), 3)
    theirs, objective = best_time(partial(compute_ranges_with_highspy, model), 3)
    agree(sensitivity.objective, objective)
    yield faster(f"the ranges of {name}", ours, "Pyomo's LP writer and highspy", theirs)
