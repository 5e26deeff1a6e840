import itertools
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

import dro_lp as dro
from dro_lp.applications.stein import matrix_form
from dro_lp.applications.stein.graph import SteinGraph
from models import stein_discrepancy
from tests.answers import PUBLISHED
from tests.solvers.lps import every_solver


def compute_normal_score(x):
    return -x


def solve_with_cvxpy(x, score, lower, upper, factors):
    """The paper's program, with its ratios written out."""
    (n, d), (c1, c2, c3), total = x.shape, factors, 0
    for j in range(d):
        g, G = cp.Variable(n), cp.Variable((n, d))
        rows = [cp.abs(g) <= c1, cp.abs(G) <= c2]
        for a, b in itertools.permutations(range(n), 2):
            h = abs(x[a] - x[b]).sum()
            rows += [(g[a] - g[b]) / h <= c2, (G[a] - G[b]) / h <= c3]
            rows += [cp.abs(g[a] - g[b] - G[a] @ (x[a] - x[b])) / (h**2 / 2) <= c3]
        for face in filter(np.isfinite, (lower[j], upper[j])):
            t = x[:, j] - face
            rows += [cp.abs(g) <= c2 * abs(t), cp.abs(g - cp.multiply(G[:, j], t)) <= c3 * t**2 / 2]
            rows += [cp.abs(G[:, k]) <= c3 * abs(t) for k in range(d) if k != j]
        total += cp.Problem(cp.Maximize(cp.mean(cp.multiply(g, score[:, j]) + G[:, j])), rows).solve(
            "CLARABEL"
        )
    return total


@every_solver
@pytest.mark.parametrize("case", PUBLISHED["stein"]["cases"])
def test_published_value(case, solver):
    problem = dro.SteinDiscrepancy(case["samples"], lambda x: 0, support=dro.Box(0, 1))
    assert problem.solve("lp", solver).value == pytest.approx(case["value"], rel=1e-9)
    assert problem.verify(problem.model(), solver).ok


@pytest.mark.parametrize("factors", [(1, 1, 1), (0.3, 0.5, 2)])
@pytest.mark.parametrize(("lower", "upper"), [([-np.inf], [np.inf]), ([0], [2]), ([0, -np.inf], [2, 2])])
def test_against_a_conic_solver(lower, upper, factors):
    x = 2 * np.random.default_rng(0).random((6, len(lower)))
    x[0, 0] = 0
    expected = solve_with_cvxpy(x, 1 - 2 * x, lower, upper, factors)
    settings = {"support": dro.Box(lower, upper), "factors": factors}
    complete = dro.SteinDiscrepancy(x, 1 - 2 * x, graph="complete", **settings)
    spanner = dro.SteinDiscrepancy(x, 1 - 2 * x, **settings)
    assert complete.solve().value == pytest.approx(expected, rel=1e-6)
    assert expected - 1e-6 <= spanner.solve().value <= (expected + 1e-6 if len(lower) == 1 else 8 * expected)
    assert complete.verify().ok and spanner.verify().ok


@pytest.mark.parametrize("grid", [False, True])
def test_the_spanner_is_sparse_and_stretches_by_at_most_two(grid):
    x = np.random.default_rng(1).standard_normal((150, 3))
    x = np.unique(np.round(x) if grid else x, axis=0)
    a, b = dro.SteinDiscrepancy(x, compute_normal_score).edges.T
    distance = cdist(x, x, "cityblock")
    assert len(a) < 4 * len(x)
    paths = shortest_path(csr_array((distance[a, b], (a, b)), distance.shape), directed=False)
    assert (paths <= 2 * distance + 1e-12).all()


@pytest.mark.parametrize("point", [0, 3, -1e-9, 1e12])
def test_one_point(point):
    assert dro.SteinDiscrepancy([point], compute_normal_score).solve().value == pytest.approx(
        abs(point) + 1, rel=1e-12
    )


def test_discrepancy_decreases_only_for_samples_of_the_target():
    x = np.random.default_rng(2).standard_normal(1000)
    few, many, shifted = (
        dro.SteinDiscrepancy(sample, compute_normal_score).solve().value for sample in (x[:20], x, x + 1)
    )
    assert many < few / 2 and shifted > 5 * many


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_interior_point_method_agrees_with_lp(dimension):
    x = np.random.default_rng(5).random((150, dimension))
    x[0] = 0
    problem = dro.SteinDiscrepancy(x, 1 - 3 * x, support=dro.Box(0, 1), factors=(0.3, 0.5, 2))
    auto, lp = problem.solve(), problem.solve("lp")
    assert (auto.method, lp.method) == ("interior_point", "lp")
    assert auto.parts == pytest.approx(lp.parts, rel=1e-7)
    divergence = np.trace(auto.gradient, axis1=1, axis2=2)
    assert ((auto.g * (1 - 3 * auto.points)).sum(axis=1) + divergence).mean() == pytest.approx(lp.value)


@pytest.mark.parametrize("unit", [1e-3, 1e3])
@pytest.mark.parametrize("seed", range(4))
def test_interior_point_method_solves_a_box_in_extreme_units(unit, seed):
    samples = unit * np.random.default_rng(seed).uniform(0, 3, (7, 2))
    problem = dro.SteinDiscrepancy(samples, (1.5 * unit - samples) / unit**2, support=dro.Box(0, 3 * unit))
    assert problem.solve("interior_point").value == pytest.approx(problem.solve("lp").value, rel=1e-6)


def test_lp_replaces_an_interior_point_solution_that_fails_its_certificate(monkeypatch):
    problem = dro.SteinDiscrepancy(np.random.default_rng(6).standard_normal(150), compute_normal_score)
    expected, solve_coordinate = problem.solve().value, matrix_form.solve_coordinate
    monkeypatch.setattr(
        matrix_form, "solve_coordinate", lambda *arguments: solve_coordinate(*arguments)._replace(value=1.0)
    )
    result = problem.solve()
    assert (result.method, result.value) == ("lp", pytest.approx(expected))
    with pytest.raises(dro.SolveError, match="certificate"):
        problem.solve("interior_point")


@pytest.mark.parametrize("field", ["points", "weights", "scores"])
@pytest.mark.parametrize("factor", [0.9, 1.1])
def test_certificate_rejects_a_fault_in_the_graph_that_both_methods_share(field, factor, monkeypatch):
    def build_faulty_graph(*arguments):
        graph = SteinGraph(*arguments)
        return replace(graph, **{field: getattr(graph, field) * factor})

    monkeypatch.setattr("dro_lp.applications.stein.discrepancy.SteinGraph", build_faulty_graph)
    with pytest.raises(dro.SolveError, match="certificate"):
        dro.SteinDiscrepancy(np.random.default_rng(6).standard_normal((20, 2)), compute_normal_score).solve()


def test_scores_and_weights_align_by_pandas_index():
    samples, weights = pd.Series([0.0, 1.0, 3.0], list("abc")), pd.Series([0.5, 0.3, 0.2], list("abc"))
    expected = dro.SteinDiscrepancy([0, 1, 3], [0, -1, -3], weights=[0.5, 0.3, 0.2]).solve().value
    assert dro.SteinDiscrepancy(samples, -samples[::-1], weights=weights[::-1]).solve().value == expected


def test_duplicates_weights_near_ties_and_frames():
    x = np.random.default_rng(3).standard_normal((12, 2))
    repeat_counts = np.arange(12) % 3
    weighted = (
        dro.SteinDiscrepancy(x, -x, weights=repeat_counts / repeat_counts.sum(), graph="complete")
        .solve()
        .value
    )
    frame = pd.DataFrame(np.repeat(x, repeat_counts, axis=0), columns=["a", "b"])
    by_name = dro.SteinDiscrepancy(frame, lambda row: [-row["a"], -row["b"]], graph="complete")
    assert by_name.solve().value == pytest.approx(weighted)
    perturbed = dro.SteinDiscrepancy(
        frame + 1e-13 * np.arange(12)[:, None], compute_normal_score, graph="complete"
    )
    assert perturbed.solve().value == pytest.approx(weighted) and perturbed.verify().ok


def test_verify_fails_for_a_dropped_row(monkeypatch):
    problem = dro.SteinDiscrepancy(np.random.default_rng(4).standard_normal((20, 2)), compute_normal_score)
    model = problem.model()
    model.part[1].taylor.deactivate()
    assert not problem.verify(model).ok
    monkeypatch.setattr("dro_lp.applications.stein.formulation.build_stein_model", lambda *_: model)
    assert "LP: the test function is in the Stein set" in [check.name for check in problem.verify().failures]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"samples": []}, "empty"),
        ({"score": [1, 2, 3]}, "3 rows"),
        ({"score": lambda x: np.nan}, "score"),
        ({"score": lambda x: [x, x]}, "score has 2"),
        ({"support": dro.Box(0, 1)}, "outside the support"),
        ({"support": (0, 5)}, "dro.Box"),
        ({"graph": "tree"}, "graph"),
        ({"factors": (1, 0, 1)}, "factors"),
        ({"samples": np.arange(20_000.0), "graph": "complete"}, "limit"),
        ({"samples": np.arange(20_000.0).reshape(-1, 2)}, "limit"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(dro.InputError, match=message):
        dro.SteinDiscrepancy(**{"samples": [0, 2], "score": compute_normal_score, **arguments})


def test_the_worked_model_ranks_a_small_shift_as_close():
    table = stein_discrepancy.main()
    shifted, wrong = table["shifted by 1"], table["wrong picture"]
    assert shifted["KL"] > wrong["KL"]
    assert shifted["Wasserstein"] == pytest.approx(1 / 20, rel=1e-4)
    assert shifted["Wasserstein"] < wrong["Wasserstein"] / 4 and shifted["Stein"] < wrong["Stein"] / 4
