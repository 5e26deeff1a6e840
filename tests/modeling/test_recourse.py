"""Second stages in the extensive form."""

import numpy as np
import pyomo.environ as pyo
import pytest
from pytest import approx

import dro_lp as dro
from tests.modeling.examples import build_scalar_model, solve_by_enumeration, take_snapshot
from tests.solvers.lps import every_solver

SAMPLES, GRID = [1, 4, 6], np.arange(11)


def build_model(
    ball, max_purchase=None, domain=pyo.NonNegativeReals, create_block=dro.worst_case, sign=1, **options
):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(bounds=(0, 7))

    def recourse(block, xi):
        block.kinds = pyo.Set(initialize=lambda _: ["rush"])
        block.buy = pyo.Var(
            block.kinds, domain=domain, bounds=lambda *_: (0, max_purchase), initialize=lambda *_: 0
        )
        block.met = pyo.Constraint(rule=lambda block: m.x + 2 * block.buy["rush"] >= xi)
        block.paid = pyo.Expression(rule=lambda block: 6 * block.buy["rush"])
        return sign * (block.paid + dro.maximum(m.x - xi, 0))

    m.cost = create_block(ball, recourse=recourse, sense="max" if sign > 0 else "min", **options)
    m.objective = pyo.Objective(expr=sign * m.cost.expectation)
    return m


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("options", [{}, {"create_block": dro.worst_case_cvar, "level": 0.5}])
@pytest.mark.parametrize("ball", [dro.WassersteinBall(SAMPLES, 0.7, GRID), dro.DivergenceBall(GRID, 0.2)])
def test_recourse_matches_equivalent_loss(ball, options, sign):
    m = build_model(ball, sign=sign, **options)
    direct = build_scalar_model(ball, lambda m, xi: dro.maximum(m.x - xi, 3 * (xi - m.x)), (0, 7), **options)
    assert dro.solve(m).objective == approx(dro.solve(direct).objective) == sign * m.cost.value()
    assert dro.verify(m).ok, dro.verify(m)


def test_integer_stages_are_resolved_without_changing_model():
    m = build_model(dro.WassersteinBall(SAMPLES, 0.7, GRID), domain=pyo.NonNegativeIntegers)
    optimum = dro.solve(m).objective
    x, before = m.x.value, take_snapshot(m)

    def compute_cost(xi):
        return 6 * np.ceil(max(xi - x, 0) / 2) + max(x - xi, 0)

    assert (
        optimum
        == approx(solve_by_enumeration(lambda xi: compute_cost(xi[0]), SAMPLES, 0.7, GRID))
        == m.cost.value()
    )
    assert [m.cost.recourse(xi).value for xi in GRID] == approx([compute_cost(xi) for xi in GRID])
    result = m.cost.recourse(10)
    assert result.variables == {"buy[rush]": np.ceil((10 - x) / 2)} and "buy[rush]" in str(result)
    assert result.block.buy["rush"].value == np.ceil((10 - x) / 2)
    with pytest.raises(dro.InputError, match="not in the support"):
        m.cost.recourse(2.5)
    assert take_snapshot(m) == before


def test_only_reachable_points_require_feasible_stage():
    m = build_model(dro.WassersteinBall(SAMPLES, 0, GRID), max_purchase=0.5)
    assert dro.solve(m).objective == approx(7 / 3) == m.cost.value()
    assert dro.verify(m).ok
    with pytest.raises(dro.SolveError, match=r"support point 10 \(10.0\)"):
        m.cost.recourse(10)
    m.cost.radius = 0.01
    assert not pyo.check_optimal_termination(pyo.SolverFactory("highs").solve(m, load_solutions=False))
    before = take_snapshot(m)
    with pytest.raises(dro.SolveError, match=r"support point 9 \(9.0\)") as caught:
        dro.solve(m)
    assert caught.value.status == "infeasible" and take_snapshot(m) == before
    with pytest.raises(dro.SolveError, match=r"support point 8 "):
        m.cost.value()


def test_active_stages_follow_radius():
    m = build_model(dro.WassersteinBall(SAMPLES, 0, GRID))
    dro.solve(m)
    m.cost.radius = 0.7
    assert dro.solve(m).objective == approx(
        dro.solve(build_model(dro.WassersteinBall(SAMPLES, 0.7, GRID))).objective
    )


def test_infeasible_first_stage_is_not_attributed_to_recourse():
    m = build_model(dro.WassersteinBall(SAMPLES, 1, GRID))
    m.too_much = pyo.Constraint(expr=m.x >= 8)
    with pytest.raises(dro.SolveError, match="too_much"):
        dro.solve(m)


@every_solver
@pytest.mark.parametrize("unit", [1e-12, 1e12, 1e14])
def test_stage_cost_in_extreme_units(solver, unit):
    """At an order of 3 every loss is 0, and the improving direction is as small as a rounding error."""
    m = pyo.ConcreteModel()
    m.order = pyo.Var(bounds=(0, 3))

    def add_purchase(stage, xi):
        stage.buy = pyo.Var(domain=pyo.NonNegativeReals)
        stage.met = pyo.Constraint(expr=m.order + stage.buy >= xi)
        return 2 * unit * stage.buy

    m.cost = dro.worst_case_cvar(dro.WassersteinBall([1, 1, 2], 0.01, [1, 2, 3]), recourse=add_purchase)
    m.objective = pyo.Objective(expr=unit * m.order + m.cost.expectation)
    # An order of 2 falls short only where the radius moves 1% to 3, which is a fifth of the tail.
    assert dro.solve(m, solver).objective / unit == pytest.approx(2 + 2 / 5, rel=1e-7)


def build_model_with_iterated_prices(point_count, domain, **options):
    """Point k has the demand k, and the function takes the price k + 1 from an iterator."""
    m, prices = pyo.ConcreteModel(), iter(range(1, point_count + 1))
    m.x = pyo.Var(domain=domain, bounds=(0, 1))

    def recourse(block, xi):
        block.buy = pyo.Var(within=pyo.NonNegativeReals)
        block.met = pyo.Constraint(expr=m.x + block.buy >= xi)
        return next(prices) * block.buy

    m.cost = dro.worst_case(dro.DivergenceBall(range(point_count), 0), recourse=recourse, **options)
    m.objective = pyo.Objective(expr=m.cost.expectation)
    return m


@pytest.mark.parametrize(
    ("point_count", "domain", "options"), [(20, pyo.Reals, {}), (60, pyo.Binary, {"form": "textbook"})]
)
def test_extensive_form_calls_the_function_once_for_each_point(point_count, domain, options):
    expected = sum((k + 1) * max(k - 1, 0) for k in range(point_count)) / point_count
    m = build_model_with_iterated_prices(point_count, domain, **options)
    assert dro.solve(m).objective == approx(expected)


@pytest.mark.parametrize(("point_count", "domain"), [(20, pyo.Binary), (60, pyo.Reals)])
def test_decomposition_rejects_a_function_that_keeps_state(point_count, domain):
    with pytest.raises(dro.InputError, match="built different stages"):
        build_model_with_iterated_prices(point_count, domain)
