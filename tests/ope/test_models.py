"""The LPs through the public interface: read, edited, solved by other solvers and verified."""

import pickle

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from scipy import sparse

import dro_lp as dro
from tests.ope.examples import TWO_STATES, build_evaluation, make_random_problem, solve_bounds
from tests.solvers.lps import solvers

BUILDERS = ["value_model", "occupancy_model"]


@pytest.fixture
def problem():
    return build_evaluation(*TWO_STATES)


def test_value_lp_rows_match_the_mathematics():
    problem = build_evaluation(
        [[[3, 1]], [[0, 0]]],
        {"target": [0, 0], "rewards": [2, 5], "initial": [1, 0]},
        discount=0.5,
        radius=0.1,
    )
    rows = {
        row.name: str(row.expr) for row in problem.value_model("upper").component_data_objects(pyo.Constraint)
    }
    assert rows["covers_move[0,0,0,1]"] == "2.0  <=  worth[0,0,0] + price[0] - 0.5*value[1]"
    assert rows["bellman[0]"] == "0.75*worth[0,0,0] + 0.25*worth[0,0,1] + radius[0]*price[0]  <=  value[0]"
    assert len(rows) == 2 + 2 * 2 + 2


@pytest.mark.parametrize("builder", BUILDERS)
def test_params_hold_the_data_of_the_rows(builder):
    arguments = {"target": [0, 0], "rewards": [2, 5], "initial": [1, 0], "discount": 0.5, "radius": 0.1}
    model = getattr(build_evaluation([[[3, 1]], [[0, 0]]], arguments), builder)("upper").clone()
    arc = 0, 0, 0, 1
    assert (model.weight[arc], model.reward[arc], model.discount[arc], model.distance[arc]) == (1, 2, 0.5, 1)
    assert model.initial.extract_values() == {0: 1, 1: 0}
    assert list(model.mass.values()) == [0.75, 0.25, 1]
    assert [value for _, value in model.distance.items()] == [0, 1, 0, 1, 0, 0]


@pytest.mark.parametrize("form", ["full", "compact"])
@pytest.mark.parametrize("builder", BUILDERS)
def test_model_is_documented_and_survives_clone_and_pickle(problem, builder, form):
    model = getattr(problem, builder)("lower", form)
    assert type(model) is pyo.ConcreteModel
    assert all(component.doc for component in model.component_objects())
    for duplicate in model.clone(), pickle.loads(pickle.dumps(model)):
        pyo.SolverFactory("highs").solve(duplicate)
        assert pyo.value(duplicate.policy_value) == pytest.approx(solve_bounds(problem)[0])


@pytest.mark.parametrize("builder", BUILDERS)
def test_radius_is_mutable(problem, builder):
    model = getattr(problem, builder)("upper")
    model.radius[:] = 0.3
    assert dro.solve(model).objective == pytest.approx(
        solve_bounds(build_evaluation(*TWO_STATES, radius=0.3))[1]
    )


def test_constraint_on_a_flow_matches_possible():
    counts, arguments = TWO_STATES
    arguments = arguments | {"target": [1, 1]}
    model = build_evaluation(counts, arguments).occupancy_model("upper")
    model.never = pyo.Constraint(expr=model.flow[1, 1, 1, 0] == 0)
    restricted = solve_bounds(build_evaluation(counts, arguments, possible=counts > 0))[1]
    assert dro.solve(model).objective == pytest.approx(restricted)
    assert restricted < solve_bounds(build_evaluation(counts, arguments))[1] - 0.01


def flip_sign(model):
    model.covers_move[0, 0, 0, 1] = (
        model.worth[0, 0, 0] - model.price[0] - 0.9 * 0.375 * model.value[1] >= 0.375
    )


def deactivate_row(model):
    model.covers_move[0, 1, 0, 1].deactivate()


def change_radius(model):
    model.radius[1] = 0.1001


@pytest.mark.parametrize("mutate", [flip_sign, deactivate_row, change_radius])
def test_verify_rejects_modified_model(problem, mutate):
    model = problem.value_model("upper")
    assert problem.verify(model=model).ok
    mutate(model)
    failures = [check.name for check in problem.verify(model=model).failures]
    assert failures == ["upper: your model", "upper: your model is equivalent to the problem's"]


def test_verify_rejects_missing_row_that_keeps_the_optimum(problem):
    model = problem.value_model("upper")
    dro.solve(model)
    max(model.covers_move.values(), key=lambda row: row.lslack()).deactivate()
    failures = [check.name for check in problem.verify(model=model).failures]
    assert failures == ["upper: your model is equivalent to the problem's"]


def build_textbook_model(radius, rewards, charges_transport=True, uses_rewards=True):
    """The upper bound of TWO_STATES, written from the talk with names of its own."""
    counts, arguments = TWO_STATES
    rewards = np.array(rewards if uses_rewards else arguments["rewards"], float)
    frequency = counts / counts.sum(axis=(1, 2), keepdims=True)
    beta = np.array(arguments["target"]) / frequency.sum(axis=2)
    m = pyo.ConcreteModel()
    m.v, m.lam, m.u = pyo.Var([0, 1]), pyo.Var([0, 1], bounds=(0, None)), pyo.Var([0, 1], [0, 1], [0, 1])
    m.objective = pyo.Objective(expr=0.1 * (m.v[0] + m.v[1]) / 2)

    @m.Constraint([0, 1])
    def update(m, s):
        budget = radius if charges_transport else 0.1
        return m.v[s] >= budget * m.lam[s] + sum(
            frequency[s, a, o] * m.u[s, a, o] for a in (0, 1) for o in (0, 1)
        )

    @m.Constraint([0, 1], [0, 1], [0, 1], [0, 1])
    def epigraph(m, s, a, o, x):
        return m.u[s, a, o] >= beta[s, a] * (rewards[s, a] + 0.9 * m.v[x]) - int(o != x) * m.lam[s]

    return m


def test_verify_accepts_correct_builder(problem):
    verification = problem.verify(model=lambda radius, rewards: build_textbook_model(radius, rewards))
    assert verification.ok
    assert "varying radius, rewards" in str(verification)


@pytest.mark.parametrize("fault", ["charges_transport", "uses_rewards"])
def test_verify_rejects_builder_that_is_right_for_one_instance(problem, fault):
    verification = problem.verify(
        model=lambda radius, rewards: build_textbook_model(radius, rewards, **{fault: False})
    )
    assert [check.name for check in verification.failures] == ["upper: your builder, varying radius, rewards"]


def test_builder_needs_a_side_if_the_bounds_are_equal():
    problem = build_evaluation(*TWO_STATES, radius=0)
    with pytest.raises(dro.InputError, match="Pass side="):
        problem.verify(model=lambda radius, rewards: build_textbook_model(radius, rewards))


def build_logged_problem():
    """It has all of: logged rewards, an estimated start, an unobserved pair and a censored pair."""
    rows = {"episode": [0, 0, 0, 1, 1], "state": [0, 1, 0, 1, 0], "action": [0, 0, 0, 0, 1]}
    rows |= {"reward": [1, 0, 3, 2, 1], "terminated": [False, False, True, False, False]}
    log = dro.read_log(pd.DataFrame(rows))
    return dro.OffPolicyEvaluation(log, np.full((2, 2), 0.5), 0.8, reward_range=(0, 4), radius=0.1)


PROBLEMS = {
    "conditional": lambda: build_evaluation(*TWO_STATES),
    "joint": lambda: build_evaluation(
        *TWO_STATES, ambiguity="joint", behavior=np.full((2, 2), 0.5), discount=0.4
    ),
    "horizon": lambda: build_evaluation(*TWO_STATES, horizon=2),
    "logged": build_logged_problem,
}


@pytest.mark.parametrize("form", ["full", "compact"])
@pytest.mark.parametrize("side", ["lower", "upper"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_occupancy_lp_is_the_dual_of_the_value_lp(name, side, form):
    problem = PROBLEMS[name]()
    primal, dual = problem.value_model(side, form), problem.occupancy_model(side, form)
    names = {"bellman": "occupancy", "covers_move": "flow", "covers_free_move": "free_flow"}
    names |= {
        "covers_reward_shift": "reward_flow",
        "covers_detour": "detour_flow",
        "covers_best": "best_flow",
    }
    pairs = [
        (primal.component(row), dual.component(names[row]))
        for row in names
        if primal.component(row) is not None
    ]
    assert dro.check_duality(primal, dual, pairs).ok
    dual.radius[dual.states.first()] = 0.2
    assert dro.check_duality(primal, dual, pairs).status == "different"


@pytest.mark.parametrize("side", ["lower", "upper"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_compact_value_lp_is_equivalent_to_the_full_form(name, side):
    problem = PROBLEMS[name]()
    full, compact = problem.value_model(side, "full"), problem.value_model(side, "compact")
    assert dro.check_equivalence(full, compact, ["value", "price", "worth"]).ok


@pytest.mark.parametrize("side", ["lower", "upper"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_compact_occupancy_lp_is_equivalent_to_the_full_form(name, side):
    problem = PROBLEMS[name]()
    full, compact = problem.occupancy_model(side, "full"), problem.occupancy_model(side, "compact")
    assert dro.check_equivalence(full, compact, ["occupancy"], time_limit=20).ok


def test_value_lp_is_equivalent_to_the_textbook_form(problem):
    textbook, model = (
        build_textbook_model(0.1, TWO_STATES[1]["rewards"]),
        problem.value_model("upper", "compact"),
    )
    assert dro.check_equivalence(textbook, model, [("v", "value"), ("lam", "price")]).ok


def test_verify_uses_the_named_side(problem):
    assert not problem.verify(model=problem.value_model("upper"), side="lower").ok


@pytest.mark.parametrize("solver", ["glpk", "cbc", "scip_direct"])
@pytest.mark.parametrize("method", ["auto", "occupancy_lp"])
def test_other_solvers_agree(solver, method):
    if solver not in [row["name"] for row in dro.installed_solvers()]:
        pytest.skip(f"{solver} is not installed")
    for seed in range(4):
        problem = build_evaluation(*make_random_problem(seed))
        result = problem.solve(method, solver)
        assert result.solver == solver
        assert (result.lower, result.upper) == pytest.approx(solve_bounds(problem), abs=1e-7)


@pytest.fixture(scope="module")
def large_problem():
    states = 8000
    ring = sparse.eye_array(states, k=1) + sparse.eye_array(states, k=1 - states) + sparse.eye_array(states)
    arguments = {"target": np.ones((states, 1)), "rewards": np.sin(np.arange(states)), "discount": 0.9999}
    return build_evaluation([ring], arguments, initial={0: 1}, radius=0.001)


def test_verify_samples_states_of_a_large_problem(large_problem):
    assert large_problem.solve().method == "fixed_point"
    verification = large_problem.verify()
    assert verification.ok
    assert "sample of states" in str(verification)


def test_oversized_model_is_rejected_with_a_hint(large_problem):
    with pytest.raises(dro.InputError, match=r'past the limit.*form="compact"'):
        large_problem.value_model("lower")


@pytest.mark.parametrize("method", ["auto", "lp", "value_iteration"])
def test_time_limit_raises(method):
    with pytest.raises(dro.SolveError, match="time"):
        build_evaluation(*TWO_STATES).solve(method, time_limit=0)


def test_discount_too_close_to_one_raises():
    with pytest.raises(dro.SolveError, match="too close to 1"):
        build_evaluation(*make_random_problem(3, states=30), discount=1 - 1e-15, terminal=[]).solve()


@pytest.mark.parametrize("seed", range(12))
def test_models_accept_a_radius_far_above_the_diameter(seed):
    counts, arguments = make_random_problem(seed)
    for changes in {"discount": 1, "horizon": 3}, {"discount": 0.99999}:
        problem = build_evaluation(counts, arguments | changes, radius=1e9)
        exact = problem.solve_side("upper", "fixed_point").value
        for model in problem.value_model("upper"), problem.occupancy_model("upper"):
            assert dro.solve(model).objective == pytest.approx(exact, rel=1e-8, abs=1e-9)


def test_unvisited_state_with_a_reward_offset_is_solved_accurately():
    counts, arguments = make_random_problem(2382156546)
    arguments |= {"rewards": 1e-4 * (arguments["rewards"] + 1e3), "discount": 1, "horizon": 3, "radius": 1e9}
    problem = build_evaluation(counts, arguments)
    model, exact = problem.occupancy_model("upper"), problem.solve("fixed_point").upper
    assert dro.solve(model).objective == pytest.approx(exact, rel=1e-9)
    assert dro.solve(model, options={"simplex_strategy": 1}).objective == pytest.approx(exact, rel=1e-9)


@solvers("cbc")
def test_small_residual_with_large_duals_is_solved_accurately(solver):
    counts, arguments = make_random_problem(4273586530)
    arguments |= {"rewards": 1e-4 * (arguments["rewards"] + 1e3), "discount": 0.99999, "radius": 1e9}
    problem = build_evaluation(0.37 * counts, arguments)
    exact = problem.solve("fixed_point").upper
    assert dro.solve(problem.occupancy_model("upper"), solver).objective == pytest.approx(exact, rel=1e-7)


def test_free_multiplier_at_radius_zero_is_not_unbounded():
    counts, arguments = make_random_problem(1857432759)
    arguments |= {"rewards": 1e-4 * arguments["rewards"], "discount": 0.99999, "radius": 0}
    problem = build_evaluation(1e6 * counts, arguments)
    exact = problem.solve("fixed_point").upper
    assert dro.solve(problem.value_model("upper")).objective == pytest.approx(exact, rel=1e-8)


@solvers("highs", "cbc")
def test_optimum_with_a_large_norm_is_kept(solver):
    counts, arguments = make_random_problem(2190844753)
    arguments |= {"rewards": 1e-4 * (arguments["rewards"] + 1e3), "discount": 0.99999, "radius": 1e9}
    problem = build_evaluation(counts, arguments)
    exact = problem.solve("fixed_point").upper
    assert dro.solve(problem.occupancy_model("upper"), solver).objective == pytest.approx(exact, rel=1e-8)
