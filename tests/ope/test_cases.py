"""Answers that were computed elsewhere."""

import csv

import numpy as np
import pytest

import dro_lp as dro
from tests.answers import DATA, EVALUATION, PUBLISHED

METHODS = [
    ("auto", None),
    ("lp", "full"),
    ("lp", "compact"),
    ("lp", "generated"),
    ("occupancy_lp", "full"),
    ("occupancy_lp", "compact"),
    ("fixed_point", None),
    ("value_iteration", None),
]


def is_applicable(case, form):
    arguments = case["arguments"]
    return not (form == "compact" and "metric" in arguments) and not (
        form == "generated" and "ambiguity" in arguments
    )


def build_problem(case):
    return dro.OffPolicyEvaluation(dro.Log.from_counts(case["counts"]), **case["arguments"])


@pytest.mark.parametrize(
    ("case", "method", "form"),
    [
        pytest.param(case, method, form, id=f"{case['name']}-{method}-{form}")
        for case in EVALUATION
        for method, form in METHODS
        if is_applicable(case, form)
    ],
)
def test_every_method_matches_the_known_bounds(case, method, form):
    result = build_problem(case).solve(method, form=form)
    assert (result.lower, result.upper) == pytest.approx((case["lower"], case["upper"]), rel=1e-8)


@pytest.mark.parametrize("case", EVALUATION, ids=lambda case: case["name"])
def test_exported_models_match_the_known_bounds(case):
    problem = build_problem(case)
    for side in "lower", "upper":
        for model in problem.value_model(side), problem.occupancy_model(side):
            assert dro.solve(model).objective == pytest.approx(case[side], rel=1e-8)
    assert problem.verify().ok, problem.verify()


def read_transition_table(name):
    with open(DATA / name, newline="") as file:
        rows = np.array(list(csv.reader(file))[1:], float)
    index = tuple(rows[:, :3].astype(int).T)
    probability, reward = np.zeros((2, index[0].max() + 1, 2, index[0].max() + 1))
    probability[index], reward[index] = rows[:, 3], rows[:, 4]
    states = len(probability)
    arguments = {"rewards": (probability * reward).sum(axis=2), "initial": np.full(states, 1 / states)}
    return dro.Log.from_counts(10 * probability), arguments | {"normalize": False}


@pytest.mark.parametrize("case", PUBLISHED["robust_mdp"]["cases"], ids=str)
def test_robust_mdps_match_published_values(case):
    log, arguments = read_transition_table(case["mdp"])
    arguments |= {"discount": 0.9, "radius": case["radius"]}
    if case["policy"] == "uniform":
        problem = dro.OffPolicyEvaluation(log, np.full((len(log.states), 2), 0.5), **arguments)
    else:
        problem = dro.PolicyOptimization(log, **arguments)
    assert problem.solve().lower == pytest.approx(case["lower"], rel=1e-6)
    assert problem.verify().ok


def test_machine_replacement_matches_published_digits():
    log, arguments = read_transition_table("machine_replacement_mdp.csv")
    best, historical = (case["value"] for case in PUBLISHED["machine_replacement"]["cases"])
    repairs = np.array([0.2] * 7 + [1, 1, 0])
    policy = np.column_stack((1 - repairs, repairs))
    assert (
        round(dro.OffPolicyEvaluation(log, policy, 0.8, radius=0, **arguments).solve().lower, 3) == historical
    )
    assert round(dro.PolicyOptimization(log, 0.8, radius=0, **arguments).solve().lower, 4) == best


@pytest.mark.parametrize("method", ["auto", "occupancy_lp", "fixed_point"])
@pytest.mark.parametrize("case", PUBLISHED["bus_engines"]["cases"], ids=str)
def test_bus_engines_match_known_bounds(case, method):
    def reward(state, action):
        return -0.002293 * (5 * state + 2.5) if action == "keep" else -10.075 - 0.002293 * 2.5

    def possible(state, action, next_state):
        return next_state == 0 if action == "replace" else next_state in (state, state + 1)

    result = dro.OffPolicyEvaluation(
        dro.read_log(DATA / "bus_engines.csv"),
        lambda state: "replace" if state >= case["replace_from"] else "keep",
        discount=0.999,
        rewards=reward,
        states=range(16),
        initial={0: 1},
        radius=0.01,
        possible=possible if case["possible"] else None,
    ).solve(method)
    assert (result.lower, result.upper) == pytest.approx((case["lower"], case["upper"]), rel=1e-6)
