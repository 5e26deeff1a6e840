"""Proofs that each pair of LPs is dual, and the checks of a user's own formulation."""

import numpy as np
import pyomo.environ as pyo
import pytest

import dro_lp as dro

SAMPLES, SUPPORT = np.array([1, 2, 4]), np.arange(6)
BALL = dro.WassersteinBall(SAMPLES, 0.6, SUPPORT, weights=[0.4, 0.4, 0.2])
PROBLEM = dro.WorstCaseExpectation(SUPPORT**2, BALL)


def test_transport_lps_are_dual():
    x, y = np.random.default_rng(0).normal(size=(2, 4, 2))
    distance = dro.wasserstein_distance(x, y[:3], "euclidean", order=2)
    primal, dual = distance.primal_model(), distance.dual_model()
    pairs = [(primal.mass_is_conserved, dual.x_potential), (primal.mass_arrives, dual.y_potential)]
    assert dro.check_duality(primal, dual, pairs).ok
    dual.within_cost[1, 2].deactivate()
    assert dro.check_duality(primal, dual, pairs).status == "different"
    assert not distance.verify(dual).ok


def test_wasserstein_lps_are_dual():
    primal, dual = PROBLEM.primal_model(), PROBLEM.dual_model()
    pairs = [(primal.transport_budget, dual.multiplier)]
    pairs += [(primal.mass_is_conserved[i], dual.best_gain[i]) for i in primal.samples]
    assert dro.check_duality(primal, dual, pairs).ok


def test_moment_lps_are_dual():
    problem = dro.WorstCaseExpectation(SUPPORT**3, dro.MomentSet(SUPPORT, 2, 1.5))
    primal, dual = problem.primal_model(), problem.dual_model()
    pairs = [
        (primal.sums_to_one, dual.level),
        (primal.mean_matches, dual.linear),
        (primal.covariance_matches, dual.quadratic),
    ]
    assert dro.check_duality(primal, dual, pairs).ok


@pytest.mark.parametrize("pair", list(np.ndindex(3, 6)), ids=str)
def test_verify_rejects_deletion_of_any_nonredundant_row(pair):
    problem = dro.WorstCaseExpectation(np.sqrt(SUPPORT), BALL)
    model = problem.dual_model()
    model.covers_every_move[pair].deactivate()
    # The loss is increasing and strictly concave, so only the rows to the left of a sample are redundant.
    assert problem.verify(model=model).ok == (pair[1] < SAMPLES[pair[0]])


def build_dual(loss, radius, gain_domain=pyo.Reals):
    model = pyo.ConcreteModel()
    model.lam, model.u = pyo.Var(within=pyo.NonNegativeReals), pyo.Var(range(3), within=gain_domain)
    model.rows = pyo.Constraint(
        range(3), range(6), rule=lambda m, i, k: m.u[i] + abs(SAMPLES[i] - k) * m.lam >= loss[k]
    )
    model.objective = pyo.Objective(expr=radius * model.lam + BALL.weights @ model.u)
    return model


def test_verify_varies_loss_and_radius_of_builder():
    assert PROBLEM.verify(model=build_dual).ok
    # Each of these has the right optimum on the problem's own data.
    for builder in (
        lambda loss, radius: build_dual(loss, radius, pyo.NonNegativeReals),
        lambda loss, radius: build_dual(loss, 0.6),
    ):
        assert [failure.name for failure in PROBLEM.verify(model=builder).failures] == [
            "your builder, varying loss, radius"
        ]
