"""Our LPs beside HiGHS alone.

Our time runs from the problem to the loaded solution: building the Pyomo model, compiling, scaling,
solving and checking. highspy gets the finished matrix. On transport LPs and full forms it runs as we do,
without presolve and by the primal simplex method where the LP is wide; elsewhere it has its defaults.
"""

from collections.abc import Iterator
from functools import partial

import highspy
import numpy as np

import dro_lp as dro
from benchmarks.timing import Row, agree, at_most, best_time, seconds
from dro_lp.solvers.compiler import compile_model
from dro_lp.solvers.session import Session

PRIMAL, DUAL, DEFAULT = {"simplex_strategy": 4, "presolve": "off"}, {"presolve": "off"}, {}


def build_expectation(size):
    rng = np.random.default_rng(size)
    points = rng.random((size, 2))
    ball = dro.WassersteinBall(points, 0.05, points)
    return dro.WorstCaseExpectation(rng.random(size), ball)


def build_evaluation(states, actions=4, successors=10):
    rng = np.random.default_rng(states)
    counts = np.zeros((states, actions, states))
    next_states = rng.integers(0, states, (states, actions, successors))
    np.put_along_axis(counts, next_states, rng.integers(1, 20, next_states.shape), axis=2)
    target, rewards = rng.dirichlet(np.ones(actions), states), rng.random((states, actions))
    start = np.full(states, 1 / states)
    return dro.OffPolicyEvaluation(
        dro.Log.from_counts(counts), target, discount=0.95, radius=0.1, rewards=rewards, initial=start
    )


def solve_with_highspy(compiled, settings):
    program, highs = compiled.program, highspy.Highs()
    highs.silent()
    for name, value in settings.items():
        highs.setOptionValue(name, value)
    highs.addCols(len(program.cost), program.cost, program.lower, program.upper, 0, [], [], [])
    rows = program.row_lower, program.row_upper, len(program.row), program.row_offsets[:-1]
    highs.addRows(program.shape[0], *rows, program.column, program.coefficient)
    highs.run()
    return compiled.sign * highs.getObjectiveValue() + compiled.constant


def compare_with_highspy(job, build, settings=DEFAULT):
    ours, value = best_time(lambda: dro.solve(build()).objective, repeats=2, budget=2)
    theirs, expected = best_time(
        partial(solve_with_highspy, compile_model(build()), settings), repeats=2, budget=1
    )
    agree(value, expected)
    return at_most(job, ours, "highspy", theirs)


def run() -> Iterator[Row]:
    yield compare_with_highspy(
        "worst-case expectation, primal, 400 × 400", build_expectation(400).primal_model, PRIMAL
    )
    yield compare_with_highspy(
        "worst-case expectation, dual, 400 × 400", build_expectation(400).dual_model, DUAL
    )
    full, compact = build_evaluation(45), build_evaluation(130)
    yield compare_with_highspy("value LP, full, 45 states", partial(full.value_model, "upper"), DUAL)
    yield compare_with_highspy(
        "occupancy LP, full, 45 states", partial(full.occupancy_model, "upper"), PRIMAL
    )
    yield compare_with_highspy(
        "value LP, compact, 130 states", partial(compact.value_model, "upper", "compact")
    )
    yield compare_with_highspy(
        "occupancy LP, compact, 130 states", partial(compact.occupancy_model, "upper", "compact")
    )
    tiny = build_expectation(3).dual_model()
    overhead, _ = best_time(lambda: Session(tiny).solve(), repeats=200)
    yield Row("a whole solve of a 3 × 3 model", seconds(overhead), "", "")
