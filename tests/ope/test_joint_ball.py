"""The talk's own ball, its classical estimate and its sensitivity lemma."""

import numpy as np
import pytest
from scipy.optimize import linprog

import dro_lp as dro
from tests.ope.examples import TWO_STATES, build_evaluation, solve_bounds

COUNTS, ARGUMENTS = TWO_STATES
JOINT = {"ambiguity": "joint", "behavior": [[0.6, 0.4], [0.5, 0.5]]}


def maximize_joint_step(values, counts, beta, radius, cost):
    """The largest Σ μ β v over one state's joint ball."""
    size = counts.size
    gain, rows = np.tile(np.outer(beta, values).ravel(), size), np.kron(np.eye(size), np.ones(size))
    return -linprog(-gain, [cost.ravel()], [radius], rows, counts.ravel() / counts.sum()).fun


@pytest.mark.parametrize("seed", range(6))
def test_bounds_are_fixed_points_of_the_definition(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, 9, (3, 2, 3)) + np.eye(3)[:, None]
    target, rewards = rng.dirichlet([3, 3], 3), rng.normal(size=(3, 2))
    behavior, action_cost = (target + 0.5) / 2, (0, 0.5, 2)[seed % 3]
    metric = np.abs(np.subtract.outer(range(3), range(3))) if seed % 2 else 1 - np.eye(3)
    arguments = {"target": target, "rewards": rewards, "initial": [1, 0, 0], "discount": 0.6, "radius": 0.15}
    problem = build_evaluation(
        counts,
        arguments,
        **JOINT | {"behavior": behavior},
        action_cost=action_cost,
        metric=metric if seed % 2 else "discrete",
    )
    cost = np.tile(metric, (2, 2)) + action_cost * np.kron(1 - np.eye(2), np.ones((3, 3)))
    for sign, bound in zip((-1, 1), problem.solve().sides.values(), strict=True):
        values = np.asarray(bound.values)
        next_value = [
            sign * maximize_joint_step(sign * values, counts[s], target[s] / behavior[s], 0.15, cost)
            for s in range(3)
        ]
        assert values == pytest.approx((target * rewards).sum(axis=1) + 0.6 * np.array(next_value))
    assert problem.verify().ok


@pytest.mark.parametrize("method", ["auto", "lp", "occupancy_lp", "fixed_point", "value_iteration"])
def test_unbounded_error_names_the_states(method):
    problem = build_evaluation(*TWO_STATES, **JOINT, radius=0.5)
    with pytest.raises(dro.SolveError, match=r"upper bound is unbounded.*in the states 0, 1"):
        problem.solve_side("upper", method)
    assert problem.solve_side("lower", method).value == pytest.approx(problem.solve_side("lower", "lp").value)


@pytest.mark.parametrize("method", ["lp", "fixed_point", "value_iteration"])
def test_bound_is_finite_without_a_contraction(method):
    # State 0 weighs its future by up to 0.5 · 4, but that future is state 1, which never returns.
    counts = np.array([[[0, 3], [0, 1]], [[0, 1], [0, 1]]])
    arguments = {
        "target": [[0, 1], [0.5, 0.5]],
        "rewards": 1,
        "initial": [1, 0],
        "discount": 0.5,
        "radius": 1,
    }
    problem = build_evaluation(
        counts,
        arguments,
        **JOINT | {"behavior": [[0.75, 0.25], [0.5, 0.5]]},
        possible=counts > 0,
        normalize=False,
    )
    assert solve_bounds(problem, method) == pytest.approx((1, 1 + 0.5 * 4 * 2))


def test_classical_estimate_equals_plug_in_value_and_lp():
    target = np.array(ARGUMENTS["target"])
    kernel = np.einsum("sa,sax->sx", target, COUNTS / COUNTS.sum(axis=2, keepdims=True))
    occupancy = 0.1 * np.linalg.inv(np.eye(2) - 0.9 * kernel).mean(axis=0)
    value = occupancy @ (target * ARGUMENTS["rewards"]).sum(axis=1)
    estimate = build_evaluation(*TWO_STATES).classical_estimate()
    assert estimate.value == pytest.approx(value)
    assert np.asarray(estimate.ratio) == pytest.approx(occupancy * COUNTS.sum() / COUNTS.sum(axis=(1, 2)))
    assert dro.solve(estimate.model()).objective == pytest.approx(value)
    assert estimate.identity_residual([3, -7]) == pytest.approx(0, abs=1e-12)


def test_classical_estimate_with_known_behavior_reweights_the_log():
    estimate = build_evaluation(*TWO_STATES, behavior=JOINT["behavior"], discount=0.8).classical_estimate()
    weighted = COUNTS / COUNTS.sum() * (np.array(ARGUMENTS["target"]) / JOINT["behavior"])[..., None]
    ratio, share = np.asarray(estimate.ratio), COUNTS.sum(axis=(1, 2)) / COUNTS.sum()
    assert ratio * share == pytest.approx(0.2 * 0.5 + 0.8 * np.einsum("s,sax->x", ratio, weighted))
    assert estimate.value == pytest.approx(np.einsum("s,sax,sa->", ratio, weighted, ARGUMENTS["rewards"]))


def test_classical_estimate_rejects_unobserved_pair():
    with pytest.raises(dro.InputError, match=r"without data, \(0, 1\)"):
        build_evaluation(COUNTS * [[[1], [0]], [[1], [1]]], ARGUMENTS).classical_estimate()


@pytest.mark.parametrize("states", [5, 200])
def test_sensitivity_bound_holds_and_is_attained(states):
    rng = np.random.default_rng(states)
    kernel, rewards, error = (
        rng.dirichlet(np.ones(states), states),
        rng.random(states),
        rng.random(states),
    )

    def solve_perturbed(perturbation):
        values = np.zeros(states)
        for _ in range(250):
            values = rewards + 0.9 * kernel @ values + error * perturbation(values)
        return values

    bound, exact = dro.sensitivity_bound(kernel, 0.9, error), solve_perturbed(lambda values: 0)
    assert (np.abs(solve_perturbed(lambda values: np.sin(values / 20)) - exact) <= bound).all()
    assert solve_perturbed(lambda values: 1) - exact == pytest.approx(bound)
