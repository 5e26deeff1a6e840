"""Jobs that are too large, each with the remedy that its refusal must name. Run as a script, under a cap."""

import json
import re
import resource
import sys
import time
from pathlib import Path

import numpy as np
import pyomo.environ as pyo
from scipy import sparse

import dro_lp as dro

SPARE_BYTES = 1 << 30


def build_line_problem(points, samples=None, **settings):
    """A worst case on so many points of a line."""
    support = np.arange(float(points))
    return dro.WorstCaseExpectation(support, dro.WassersteinBall(support[:samples], 1, support, **settings))


def draw_points(count, dimension=2):
    return np.random.default_rng(count).random((count, dimension))


def build_cycle_log(states, actions=1):
    pair = np.arange(states * actions)
    counts = sparse.coo_array((np.ones(len(pair)), (pair, (pair // actions + 1) % states)))
    return dro.Log.from_counts(counts)


def build_evaluation(size, **settings):
    start = np.full(size, 1 / size)
    given = {"rewards": np.arange(size) % 7, "initial": start, "radius": 0.1, "discount": 0.9} | settings
    return dro.OffPolicyEvaluation(build_cycle_log(size), np.ones((size, 1)), **given)


def build_block(ball, loss, **settings):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(bounds=(0, 1))
    m.worst = dro.worst_case(ball, lambda xi: loss(m.x, xi), **settings)


def sum_absolute_values(x, xi):
    return sum(abs(xi[j] + xi[j + 1] - x) for j in range(39))


def write_file(name, text):
    Path(name).write_text(text)
    return name


def read_wide_log():
    return dro.read_log(
        write_file("log.csv", "state,action\n" + "".join(f"{i},{i}\n" for i in range(10_000)))
    )


def read_numeric_log(**settings):
    return dro.read_log(write_file("log.csv", "state,action\n0,0\n1,0\n"), **settings)


def read_huge_workbook():
    with open("log.xlsx", "wb") as file:
        file.truncate(300_000_000)
    return dro.read_log("log.xlsx")


COIN = {"transitions": np.full((2, 1, 2), 0.5), "rewards": [[0], [1]]}
CASES = {
    "transport LP": (lambda: build_line_problem(20_000).primal_model(), "solve()"),
    "its dual": (lambda: build_line_problem(20_000).dual_model(), "solve()"),
    "metric function": (lambda: build_line_problem(20_000, metric=lambda x, y: abs(x - y)), "SciPy"),
    "dense plan": (
        lambda: np.asarray(dro.wasserstein_distance(draw_points(20_000, 1), draw_points(20_001, 1)).plan),
        "sparse",
    ),
    "distance": (lambda: dro.wasserstein_distance(draw_points(50_000), draw_points(50_001)), "Cluster"),
    "covariance": (
        lambda: dro.MomentSet(draw_points(100, 60), np.full(60, 0.5), np.eye(60)),
        "WassersteinBall",
    ),
    "moments": (
        lambda: dro.MomentSet(draw_points(100_000, 40), np.full(40, 0.5), np.eye(40)),
        "fewer points",
    ),
    "pairs in counts": (
        lambda: dro.Log.from_counts(sparse.coo_array(([1], ([0], [0], [0])), (10**9, 4, 10**9))),
        "bins",
    ),
    "pairs in a file": (read_wide_log, "bins"),
    "bins": (lambda: read_numeric_log(bins=10**10), "fewer"),
    "workbook": (read_huge_workbook, "CSV"),
    "one long line": (lambda: dro.read_log(write_file("log.csv", "x" * 10**8)), "each row on a line"),
    "named states": (lambda: build_evaluation(2, states=range(10**10)), "bins"),
    "metric on many states": (
        lambda: build_evaluation(200_000, metric="euclidean", coordinates=draw_points(200_000, 5)),
        "discrete",
    ),
    "runs": (
        lambda: dro.coverage_study(dro.MDP(**COIN), [0, 0], [0, 0], 0.9, episodes=5, steps=5, runs=10**10),
        "Pool",
    ),
    "value LP": (lambda: build_evaluation(20_000).value_model("lower"), "compact"),
    "occupancy LP": (lambda: build_evaluation(20_000).occupancy_model("lower"), "compact"),
    "generated LP": (lambda: build_evaluation(50_000).solve("lp", form="generated"), "fixed_point"),
    "horizon": (lambda: build_evaluation(2, horizon=10**9), "no horizon"),
    "layers": (lambda: build_evaluation(20_000, horizon=50_000), "no horizon"),
    "possible function": (lambda: build_evaluation(20_000, possible=lambda s, a, x: True), "table"),
    "reward function": (lambda: build_evaluation(20_000, rewards=lambda s, a, x: s + x), "possible="),
    "metric table": (
        lambda: build_evaluation(20_000, metric=write_file("d.csv", "state,next_state,distance\n0,1,1")),
        "coordinates",
    ),
    "simulation": (lambda: dro.MDP(**COIN).simulate([0, 0], episodes=10**8, steps=100), "several logs"),
    "block on points": (
        lambda: build_block(dro.WassersteinBall([0], 1, np.arange(2e6)), lambda x, xi: x * xi),
        "Box",
    ),
    "pieces": (
        lambda: build_block(dro.WassersteinBall(draw_points(5, 40), 1, dro.Box(0, 1)), sum_absolute_values),
        "finite support",
    ),
    "logistic": (
        lambda: dro.WassersteinLogisticRegression(0.1).fit(draw_points(4, 50_000), [0, 1, 0, 1]),
        "project",
    ),
    "Stein spanner": (lambda: dro.SteinDiscrepancy(draw_points(50_000), lambda x: -x).solve(), "Thin"),
    "Stein complete": (
        lambda: dro.SteinDiscrepancy(draw_points(4_000), lambda x: -x, graph="complete").solve(),
        "Thin",
    ),
}


def main():
    for name in dro.__all__:
        getattr(dro, name)
    used = 1024 * int(re.findall(r"VmSize:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_BYTES, used + SPARE_BYTES))
    for name in sys.argv[1:] or CASES:
        start, outcome = time.process_time(), "no error"
        try:
            CASES[name][0]()
        except Exception as error:
            outcome = f"{type(error).__name__}: {error}"
        print(json.dumps([name, outcome, round(time.process_time() - start, 1)]), flush=True)


if __name__ == "__main__":
    main()
