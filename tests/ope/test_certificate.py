"""A fault in any code that the methods share makes the default call raise. Nothing else does."""

import ast
import inspect
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist

import dro_lp as dro
from dro_lp.ope import certificate, evaluator, policy_iteration
from dro_lp.ope.bellman import operator, policy_improvement, segments, stopping
from dro_lp.ope.certificate import check
from dro_lp.ope.formulations import network
from dro_lp.ope.inputs import compiler
from dro_lp.transport.cost import METRICS, PointCost
from dro_lp.transport.knapsack import Knapsacks
from tests.ope.examples import TWO_STATES, build_evaluation, make_mixed_magnitude_problem, solve_bounds
from tests.ope.reference import compute_exact_bound

FAILED = "failed its certificate"


def make_problem(state_count=6, dimension=None, seed=0):
    rng = np.random.default_rng(seed)
    successors = rng.integers(state_count, size=(2 * state_count, 5))
    rows = np.repeat(np.arange(2 * state_count), 5)
    counts = sparse.csr_array(
        (rng.integers(1, 9, len(rows)), (rows, successors.ravel())), (2 * state_count, state_count)
    )
    arguments = {
        "target": rng.dirichlet([2, 2], state_count),
        "rewards": rng.random((state_count, 2)),
        "initial": np.full(state_count, 1 / state_count),
        "discount": 0.9,
        "radius": 0.07,
    }
    if dimension:
        arguments |= {"metric": "euclidean", "coordinates": rng.uniform(0, 3, (state_count, dimension))}
    return counts, arguments


def inject_fault(monkeypatch, owner, name, corrupt):
    """Pass the result of `owner.name` through `corrupt`."""
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kwargs: corrupt(original(*args, **kwargs)))


def scale_field(name, factor):
    return lambda result: replace(result, **{name: factor * getattr(result, name)})


def scale_part(part, name, factor):
    return lambda mdp: replace(mdp, **{part: scale_field(name, factor)(getattr(mdp, part))})


def scale_knapsack_capacity(monkeypatch, factor):
    solve = Knapsacks.solve
    monkeypatch.setattr(
        Knapsacks,
        "solve",
        lambda self, slopes, cost, budget, *rest: solve(self, slopes, cost, factor * budget, *rest),
    )


def test_certificate_imports_nothing_that_it_checks():
    imported = {
        node.module
        for path in Path(inspect.getfile(certificate)).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("dro_lp")
    }
    external = {name for name in imported if not name.startswith("dro_lp.ope.certificate")}
    inputs = {"dro_lp.ope.inputs.evaluation_data", "dro_lp.ope.inputs.metric"}
    assert external == {"dro_lp.core.arrays", "dro_lp.core.verification", *inputs}


COMPILER_FAULTS = {
    "weight": scale_part("pairs", "weight", 0.999),
    "mass": scale_part("atoms", "mass", 0.999),
    "discount": scale_part("support_sets", "discount", 0.999),
    "source": lambda mdp: replace(mdp, atoms=replace(mdp.atoms, source=np.roll(mdp.atoms.source, 1))),
    "reward": lambda mdp: replace(mdp, fixed_reward=mdp.fixed_reward + 1e-4),
    "scale": scale_field("scale", 1.001),
    "initial": lambda mdp: replace(mdp, initial=np.eye(mdp.state_count)[0]),
    "offset": lambda mdp: replace(mdp, value_offset=0.0),
}


@pytest.mark.parametrize("method", ["auto", "lp", "occupancy_lp", "value_iteration"])
@pytest.mark.parametrize("fault", COMPILER_FAULTS)
def test_compiler_fault_raises(monkeypatch, fault, method):
    inject_fault(monkeypatch, evaluator, "compile_robust_mdp", COMPILER_FAULTS[fault])
    with pytest.raises(dro.SolveError, match=FAILED):
        build_evaluation(*make_problem()).solve(method)


@pytest.mark.parametrize("factor", [0.5, 2, 1.001])
def test_arc_cost_fault_raises_although_the_methods_agree(monkeypatch, factor):
    for module in segments, network:
        inject_fault(monkeypatch, module, "list_arcs", scale_field("cost", factor))
    problem = build_evaluation(*make_problem(dimension=2))
    with pytest.raises(dro.SolveError, match=FAILED):
        problem.solve()
    verification = problem.verify()
    assert all(comparison.ok for comparison in verification.methods)
    assert not verification.ok


CALLS = {
    "solve": lambda problem: problem.solve(),
    "generated": lambda problem: problem.solve("lp", form="generated"),
    "solve_side": lambda problem: problem.solve_side("upper"),
    "sweep": lambda problem: problem.sweep([0.01, 0.05]),
    "compare": lambda problem: problem.compare("logged"),
}


@pytest.mark.parametrize("factor", [0.5, 1.01])
@pytest.mark.parametrize("call", CALLS)
def test_knapsack_fault_raises_in_every_call(monkeypatch, call, factor):
    scale_knapsack_capacity(monkeypatch, factor)
    with pytest.raises(dro.SolveError, match=FAILED):
        CALLS[call](build_evaluation(*make_problem(300)))


@pytest.mark.parametrize(
    "changes",
    [
        {"horizon": 5},
        {"ambiguity": "joint", "behavior": np.full((6, 2), 0.5), "discount": 0.4},
        {"ambiguity": "joint", "behavior": np.full((6, 2), 0.5), "discount": 0.4, "metric": "cityblock"},
        {"radius": None},
        {"discount": 1, "terminal": [0], "radius": 0.01},
    ],
    ids=["horizon", "joint", "joint with a metric", "calibrated", "discount 1"],
)
def test_knapsack_fault_raises_in_every_kind_of_problem(monkeypatch, changes):
    assert build_evaluation(*make_problem(), **changes).solve().cross_check < 1e-7
    scale_knapsack_capacity(monkeypatch, 0.9)
    with pytest.raises(dro.SolveError, match=FAILED):
        build_evaluation(*make_problem(), **changes).solve()


def test_calibrated_comparison_certifies_its_nominal_values(monkeypatch):
    inject_fault(monkeypatch, evaluator, "compile_robust_mdp", COMPILER_FAULTS["weight"])
    with pytest.raises(dro.SolveError, match=FAILED):
        build_evaluation(*make_problem(), radius=None).compare("logged")


def test_stale_selection_raises(monkeypatch):
    monkeypatch.setattr(operator.BellmanOperator, "_slope_sensitivity", 0.0)
    with pytest.raises(dro.SolveError, match="duality gap"):
        build_evaluation(*make_problem(2000)).solve()


def test_early_stop_raises(monkeypatch):
    monkeypatch.setattr(stopping.StoppingRule, "filter_residuals", lambda *_: None)
    with pytest.raises(dro.SolveError, match="attains the value"):
        build_evaluation(*make_problem(300)).solve()


@pytest.mark.parametrize("state_count", [60, 600], ids=["dense search", "tree search"])
def test_envelope_fault_raises(monkeypatch, state_count):
    compute_envelopes = segments.compute_envelopes

    def ignore_best_destination(cost, sources, destinations, values, max_cost):
        return compute_envelopes(
            cost, sources, destinations, np.minimum(values, np.sort(values)[-2]), max_cost
        )

    monkeypatch.setattr(segments, "compute_envelopes", ignore_best_destination)
    with pytest.raises(dro.SolveError, match="duality gap"):
        build_evaluation(*make_problem(state_count, dimension=2)).solve()


def test_distance_fault_raises(monkeypatch):
    inject_fault(monkeypatch, PointCost, "compute_pairs", lambda distances: 1.01 * distances)
    with pytest.raises(dro.SolveError, match=FAILED):
        build_evaluation(*make_problem(dimension=2)).solve()


def build_logged_problem(**arguments):
    """It has logged rewards, an estimated start, an unobserved pair and a fully censored pair."""
    rows = [(0, 0, 0, 1, False), (0, 1, 0, 0, False), (0, 0, 0, 3, False), (0, 2, 0, 2, True)]
    rows += [(1, 1, 0, 1, False), (1, 0, 1, 2, False), (1, 0, 0, 0, False), (1, 1, 1, 1, False)]
    log = dro.read_log(pd.DataFrame(rows, columns=["episode", "state", "action", "reward", "terminated"]))
    return dro.OffPolicyEvaluation(
        log, np.full((3, 2), 0.5), 0.8, reward_range=(0, 4), radius=0.1, **arguments
    )


@pytest.mark.parametrize("factor", [0.9, 1.1])
def test_diameter_fault_raises(monkeypatch, factor):
    assert build_logged_problem(metric="cityblock").verify().ok
    inject_fault(monkeypatch, PointCost, "compute_maximum", lambda diameter: factor * diameter)
    with pytest.raises(dro.SolveError, match=FAILED):
        build_logged_problem(metric="cityblock").solve()


@pytest.mark.parametrize("step", ["add_reward_shifts", "add_atoms_without_source"])
def test_missing_kind_of_atom_raises(monkeypatch, step):
    if step == "add_reward_shifts":
        monkeypatch.setattr(compiler._Compiler, step, lambda *_: None)
    else:
        add = compiler._Compiler.add_atoms_without_source
        monkeypatch.setattr(compiler._Compiler, step, lambda self, rows, mass: add(self, rows, 0.5 * mass))
    with pytest.raises(dro.SolveError, match=FAILED):
        build_logged_problem().solve()


@pytest.mark.parametrize("method", ["lp", "occupancy_lp"])
def test_time_expansion_fault_raises(monkeypatch, method):
    inject_fault(monkeypatch, network, "expand_horizon", scale_part("support_sets", "discount", 0.99))
    with pytest.raises(dro.SolveError, match="LP's optimum"):
        build_evaluation(*make_problem(), horizon=3).solve(method)


def test_suboptimal_policy_raises(monkeypatch):
    counts, arguments = make_problem()
    del arguments["target"]

    def hide_second_action(data, allowed):
        return compiler.compile_robust_mdp(data, allowed * [1, 0])

    monkeypatch.setattr(policy_iteration, "compile_robust_mdp", hide_second_action)
    with pytest.raises(dro.SolveError, match="no action is better"):
        dro.PolicyOptimization(dro.Log.from_counts(counts), **arguments).solve()


def test_water_filling_fault_raises(monkeypatch):
    counts, arguments = make_problem()
    del arguments["target"]
    arguments |= {"rewards": arguments["rewards"][:, 0], "radius": 0.3}

    def ignore_other_actions(self, level):
        return level, np.zeros((6, 2))

    monkeypatch.setattr(policy_improvement.PolicyImprovement, "_solve_water_filling", ignore_other_actions)
    with pytest.raises(dro.SolveError, match="no action is better"):
        dro.PolicyOptimization(dro.Log.from_counts(counts), **arguments).solve()


def test_fault_beside_an_outlier_raises(monkeypatch):
    """An unreachable reward of −1e15 must not widen the tolerance of the other states."""
    counts, arguments = TWO_STATES
    counts = np.pad(counts, ((0, 1), (0, 0), (0, 1)))
    counts[2, :, 2] = 1
    arguments = arguments | {"target": [0, 0, 0], "rewards": [1, 2, -1e15], "initial": [1, 0, 0]}
    assert build_evaluation(counts, arguments).solve_side("upper").value == pytest.approx(
        compute_exact_bound(
            "upper", counts, **arguments | {"target": [[1, 0]] * 3, "rewards": [[1], [2], [-1e15]]}
        )[0],
        rel=1e-9,
    )
    scale_knapsack_capacity(monkeypatch, 0.999)
    with pytest.raises(dro.SolveError, match=FAILED):
        build_evaluation(counts, arguments).solve_side("upper")


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from(["lower", "upper"]))
def test_mixed_magnitudes_match_exact_arithmetic(seed, side):
    counts, arguments = make_mixed_magnitude_problem(seed)
    exact, magnitude = compute_exact_bound(side, counts, **arguments)
    bound = build_evaluation(counts, arguments).solve_side(side)
    assert bound.value == pytest.approx(exact, rel=1e-8, abs=1e-12 * magnitude + 1e-14)
    assert abs(bound.value - exact) <= bound.error_bound + 1e-12 * magnitude


@pytest.mark.parametrize("metric", METRICS)
def test_named_metric_matches_its_matrix(metric):
    counts, arguments = make_problem(12)
    points = np.random.default_rng(1).uniform(0.5, 3, (12, 3))
    if metric in ("dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule"):
        points = 1.0 * (np.arange(1, 13)[:, None] >> np.arange(4) & 1)
    matrix = cdist(points, points, metric)
    if not np.allclose(matrix.diagonal(), 0):
        with pytest.raises(dro.InputError, match="distance 0 from itself"):
            build_evaluation(counts, arguments, metric=metric, coordinates=points)
        return
    np.fill_diagonal(matrix, 0)
    expected = solve_bounds(build_evaluation(counts, arguments, metric=matrix))
    assert solve_bounds(
        build_evaluation(counts, arguments, metric=metric, coordinates=points)
    ) == pytest.approx(expected)


def test_budget_that_ends_on_a_breakpoint_is_certified():
    state_count = 80
    counts = sum(np.roll(np.eye(state_count), shift, axis=1) for shift in (0, 1, 5, 11))[:, None]
    arguments = {"target": [0] * state_count, "rewards": np.sin(np.arange(state_count)), "discount": 0.9}
    for radius in 0.25, 0.5, 1:
        problem = build_evaluation(counts, arguments, initial={0: 1}, metric="cityblock", radius=radius)
        assert problem.solve().cross_check < 1e-8


def test_sampled_check_is_reported_and_finds_a_fault(monkeypatch):
    monkeypatch.setattr(check, "MAX_COMPARISONS", 10**5)
    counts, arguments = make_problem(500, dimension=6)
    result = build_evaluation(counts, arguments).solve()
    assert result.sides["lower"].certificate.is_sampled
    assert "checked on a random" in str(result)
    compute_envelopes = segments.compute_envelopes

    def ignore_best_destinations(cost, sources, destinations, values, max_cost):
        return compute_envelopes(
            cost, sources, destinations, np.minimum(values, np.quantile(values, 0.9)), max_cost
        )

    monkeypatch.setattr(segments, "compute_envelopes", ignore_best_destinations)
    with pytest.raises(dro.SolveError, match="duality gap"):
        build_evaluation(counts, arguments).solve()


@pytest.mark.parametrize("discount", [0.9, 1])
def test_long_horizon_with_repeated_kernels_matches_its_metric_as_a_matrix(discount):
    """Under the 0/1 metric, late steps share one kernel. Under the same matrix each step has its own."""
    counts, arguments = make_problem(30)
    arguments |= {"horizon": 60, "discount": discount}
    expected = solve_bounds(build_evaluation(counts, arguments, metric=1 - np.eye(30)))
    assert solve_bounds(build_evaluation(counts, arguments)) == pytest.approx(expected, rel=1e-12)
