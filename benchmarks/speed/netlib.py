"""The Netlib LPs.

Set the environment variable `NETLIB_DIRECTORY` to a directory of MPS files. dro-lp and Pyomo's own HiGHS
interface each get a finished Pyomo model and load the solution into it. highspy gets the file already read.
Each time is the least CPU time of three runs. Infeasible LPs are left out.
"""

import os
import time
from functools import partial
from pathlib import Path

import highspy
import pyomo.environ as pyo

import dro_lp as dro
from benchmarks.timing import agree, at_most, faster
from dro_lp.analysis.model_reader import read_model


def measure_cpu_time(prepare, solve):
    """Return the least time of `solve(prepare())`, without `prepare`, and its result."""
    times = []
    for _ in range(3):
        problem, start = prepare(), time.process_time()
        objective = solve(problem)
        times.append(time.process_time() - start)
    return min(times), objective


def read_into_highs(path):
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(path))
    return highs


def solve_with_highspy(highs):
    highs.run()
    return highs.getObjectiveValue() if highs.getModelStatus() == highspy.HighsModelStatus.kOptimal else None


def solve_with_pyomo(model):
    pyo.SolverFactory("highs").solve(model)
    return pyo.value(next(model.component_data_objects(pyo.Objective)))


def run():
    if "NETLIB_DIRECTORY" not in os.environ:
        return
    total = highspy_total = 0
    for path in sorted(Path(os.environ["NETLIB_DIRECTORY"]).glob("*.mps*")):
        highspy_time, expected = measure_cpu_time(partial(read_into_highs, path), solve_with_highspy)
        if expected is None:
            continue
        model = read_model(path)
        own_time, objective = measure_cpu_time(
            lambda model=model: model, lambda model: dro.solve(model).objective
        )
        pyomo_time, pyomo_objective = measure_cpu_time(lambda model=model: model, solve_with_pyomo)
        agree(objective, expected)
        agree(objective, pyomo_objective)
        total, highspy_total = total + own_time, highspy_total + highspy_time
        yield faster(path.name.partition(".")[0], own_time, "Pyomo with HiGHS", pyomo_time)
    yield at_most("all of them", total, "highspy", highspy_total)
