"""Every component clones, pickles, exports, is exact or fails under a plain solver, and is certified."""

import pickle
from dataclasses import replace

import numpy as np
import pyomo.environ as pyo
import pytest

import dro_lp as dro
from dro_lp.modeling.constraints import chance_specification
from dro_lp.modeling.constraints.reformulations import rows
from models import dispatch, inventory

SAMPLES = np.random.default_rng(0).uniform(1, 2, (10, 2))
BALL = dro.WassersteinBall(SAMPLES, 0.01, dro.Box())


def create_rule(m):
    return lambda xi: xi @ m.x <= m.capacity


FACTORIES = {
    "box": lambda m: dro.RobustConstraint(dro.Box([1, 1], [2, 3]), create_rule(m)),
    "budget": lambda m: dro.RobustConstraint(dro.BudgetSet([1, 1], 1, 1.5), create_rule(m)),
    "polyhedron": lambda m: dro.RobustConstraint(dro.Polyhedron([[1, 2], [2, 1]], [5, 4]), create_rule(m)),
    "points": lambda m: dro.RobustConstraint(SAMPLES, create_rule(m)),
    "many points": lambda m: dro.RobustConstraint(
        np.random.default_rng(1).normal(1.5, 0.2, (500, 2)), create_rule(m)
    ),
    "indexed": lambda m: dro.RobustConstraint(
        SAMPLES, lambda xi, j: xi[j] * m.x[j] <= m.capacity / 2, index=range(2)
    ),
    "left": lambda m: dro.ChanceConstraint(BALL, create_rule(m), 0.7),
    "right": lambda m: dro.ChanceConstraint(BALL, lambda xi: xi + m.x <= m.capacity / 2, 0.7),
    "divergence": lambda m: dro.ChanceConstraint(dro.DivergenceBall(SAMPLES, 0.01), create_rule(m), 0.7),
    "finite": lambda m: dro.ChanceConstraint(
        dro.WassersteinBall(SAMPLES, 0.01, SAMPLES), create_rule(m), 0.7
    ),
    "cvar": lambda m: dro.ChanceConstraint(BALL, create_rule(m), 0.7, method="cvar"),
    "ellipsoid": lambda m: dro.RobustConstraint(dro.Ellipsoid([1, 1], 0.5), create_rule(m)),
}
LINEAR = [name for name in FACTORIES if name != "ellipsoid"]


def build_model(name, in_block_rule=False):
    m = pyo.ConcreteModel()
    m.x, m.capacity = pyo.Var(range(2), bounds=(0, 5)), pyo.Param(initialize=8, mutable=True)
    m.limit = pyo.Block(rule=lambda _: FACTORIES[name](m)) if in_block_rule else FACTORIES[name](m)
    m.profit = pyo.Objective(expr=m.x[0] + 1.1 * m.x[1], sense=pyo.maximize)
    return m


def solve_with_pyomo(model, solver="highs"):
    """The objective, or None if the solver reports no optimum."""
    results = pyo.SolverFactory(solver).solve(model, load_solutions=False)
    if not pyo.check_optimal_termination(results):
        return None
    model.solutions.load_from(results)
    return pyo.value(model.profit)


@pytest.mark.parametrize("name", FACTORIES)
def test_clone_and_pickle_are_independent_of_the_original(name):
    original, changed = build_model(name), build_model(name)
    changed.capacity = 6
    expected = dro.solve(changed).objective
    for copy in original.clone(), pickle.loads(pickle.dumps(original)):
        copy.capacity = 6
        assert dro.solve(copy).objective == pytest.approx(expected)
        assert dro.verify(copy).ok
    assert original.x[0].value is None
    assert dro.solve(original).objective > expected + 0.1


@pytest.mark.parametrize("name", LINEAR)
def test_plain_solver_and_export_give_the_same_optimum(name, tmp_path):
    expected = pytest.approx(dro.solve(build_model(name)).objective, rel=1e-6)
    assert solve_with_pyomo(build_model(name)) == expected
    dro.export(build_model(name), tmp_path / "model.lp")
    assert dro.solve(dro.read_model(tmp_path / "model.lp")).objective == expected


def test_ellipsoid_is_exact_under_a_conic_solver_and_refused_by_a_linear_one():
    pytest.importorskip("pyscipopt")
    expected = dro.solve(build_model("ellipsoid")).objective
    assert solve_with_pyomo(build_model("ellipsoid"), "scip_direct") == pytest.approx(expected, rel=1e-5)
    with pytest.raises(Exception, match=r"(?i)degree|linear|quadratic"):
        solve_with_pyomo(build_model("ellipsoid"))


def change_radius(m):
    m.limit.radius = 0.002


def widen_bounds(m):
    m.x.setlb(-5)


def change_capacity(m):
    m.capacity = 5


@pytest.mark.parametrize("edit", [change_radius, widen_bounds, change_capacity])
@pytest.mark.parametrize("name", ["left", "right", "divergence", "finite", "cvar"])
def test_edit_is_exact_or_infeasible_under_a_plain_solver(name, edit):
    edited = build_model(name)
    edit(edited)
    # A component that is created after the edit.
    fresh = edited.clone()
    fresh.del_component("limit")
    fresh.limit = FACTORIES[name](fresh)
    edit(fresh)
    expected = pytest.approx(dro.solve(fresh).objective, rel=1e-6)
    assert dro.solve(edited.clone()).objective == expected
    assert solve_with_pyomo(edited) in (None, expected)
    edited.limit.rebuild()
    assert solve_with_pyomo(edited) == expected


def test_radius_matches_a_ball_of_that_radius():
    m, other = build_model("right"), build_model("right")
    for radius in 0, 0.2, 0.001:
        m.limit.radius = radius
        other.del_component("limit")
        other.limit = dro.ChanceConstraint(BALL.with_radius(radius), lambda xi: xi + other.x <= 4, 0.7)
        assert dro.solve(m).objective == pytest.approx(dro.solve(other).objective)


def test_failed_rebuild_leaves_the_model_infeasible_for_a_plain_solver():
    m = build_model("left")
    m.x[1].setub(None)
    with pytest.raises(dro.InputError, match=r"bounds on x\[1\]"):
        dro.solve(m)
    assert solve_with_pyomo(m) is None


def test_time_limit_stops_a_rebuild_and_the_next_solve_completes_it():
    m, expected = build_model("left"), build_model("left")
    m.limit.radius = expected.limit.radius = 0.002
    stale_row = m.limit.exhausts_budget
    with pytest.raises(dro.SolveError, match="time_limit") as caught:
        dro.solve(m, time_limit=1e-9)
    assert caught.value.status == "limit" and m.limit.exhausts_budget is stale_row
    assert dro.solve(m).objective == pytest.approx(dro.solve(expected).objective)


def test_param_that_turns_a_maximum_concave_is_rejected():
    m = pyo.ConcreteModel()
    m.x, m.weight = pyo.Var(bounds=(0, 9)), pyo.Param(initialize=1, mutable=True)
    m.limit = dro.RobustConstraint(dro.Box(1, 2), lambda xi: m.weight * abs(xi - m.x) <= 3)
    m.profit = pyo.Objective(expr=m.x, sense=pyo.maximize)
    assert dro.solve(m).objective == pytest.approx(4)
    m.weight = -1
    assert solve_with_pyomo(m) is None
    with pytest.raises(dro.InputError, match="not convex"):
        dro.solve(m)


@pytest.mark.parametrize("name", ["budget", "left", "cvar"])
def test_block_rule_may_return_a_component(name):
    m = build_model(name, in_block_rule=True)
    m.capacity = 7
    dro.solve(m)
    assert dro.verify(m).ok
    if name == "budget":
        assert m.limit.compute_worst_point().slack == pytest.approx(0, abs=1e-9)
    else:
        assert 0.1 < m.limit.compute_violation_probability() < 0.3 + 1e-9


def test_decision_rule_clones_and_pickles():
    m = pyo.ConcreteModel()
    m.order = dro.DecisionRule(range(2), dimension=2, depends_on=lambda t: range(t + 1))
    m.balance = dro.RobustConstraint(dro.Box([0, 0], 1), lambda xi: m.order(xi) == np.cumsum(xi))
    for copy in m.clone(), pickle.loads(pickle.dumps(m)):
        dro.solve(copy)
        assert copy.order.evaluate([[2, 3]]) == pytest.approx(np.array([[2, 5]]))
    assert m.order.intercept[0].value is None


@pytest.mark.parametrize("is_robust", [True, False])
def test_constants_that_cancel_keep_an_integer_zero_feasible(is_robust):
    m, box = pyo.ConcreteModel(), dro.Box(1e10, 1.003e10)
    m.x = pyo.Var(bounds=(-4, 4), domain=pyo.Integers)

    def rule(xi):
        return 1e6 * (-m.x - (xi - 1e10) / 1e7) <= 0

    ball = dro.WassersteinBall([1e10, 1.002e10], 1000, box, scale=0.7)
    m.limit = dro.RobustConstraint(box, rule) if is_robust else dro.ChanceConstraint(ball, rule)
    m.cost = pyo.Objective(expr=m.x)
    assert dro.solve(m).objective == 0


def test_freeing_a_fixed_slope_is_refused_by_a_plain_solver():
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(2), bounds=(0, 5))
    m.x[0].fix(1)
    m.limit = dro.ChanceConstraint(BALL, lambda xi: xi @ m.x <= 8, 0.7)
    m.profit = pyo.Objective(expr=m.x[0] + 0.5 * m.x[1], sense=pyo.maximize)
    fixed_optimum = dro.solve(m).objective
    assert solve_with_pyomo(m) == pytest.approx(fixed_optimum)
    m.x[0].unfix()
    with pytest.raises(Exception, match=r"(?i)degree|linear"):
        solve_with_pyomo(m)
    assert dro.solve(m).objective > fixed_optimum + 1


def test_describe_lists_the_rows():
    assert "limit.counterpart" in str(dro.describe(build_model("budget")))
    assert "limit.exhausts_budget" in str(dro.describe(build_model("left")))


def test_deactivated_component_is_ignored():
    m = build_model("left")
    m.limit.deactivate()
    assert dro.solve(m).objective == pytest.approx(10.5)


@pytest.mark.parametrize("factor", [0.9, 1.1])
@pytest.mark.parametrize("name", [name for name in FACTORIES if name != "cvar"])
def test_fault_in_the_tracer_fails_the_default_certificate(name, factor, monkeypatch):
    expand_pieces = rows.expand_pieces

    def trace_wrong_pieces(*arguments):
        pieces = expand_pieces(*arguments)
        return [replace(piece, slopes={j: factor * a for j, a in piece.slopes.items()}) for piece in pieces]

    monkeypatch.setattr(rows, "expand_pieces", trace_wrong_pieces)
    m = build_model(name)
    with pytest.raises(dro.SolveError, match="certificate"):
        dro.solve(m)
    assert m.x[0].value is None


@pytest.mark.parametrize("factor", [0.4, 1.6])
@pytest.mark.parametrize("name", ["left", "right", "divergence", "finite"])
def test_wrong_risk_in_the_reformulation_fails_the_default_certificate(name, factor, monkeypatch):
    for function in chance_specification.add_wasserstein_rows, chance_specification.add_finite_rows:
        monkeypatch.setattr(
            chance_specification,
            function.__name__,
            lambda *given, f=function: f(*given[:3], factor * given[3]),
        )
    with pytest.raises(dro.SolveError, match="certificate"):
        dro.solve(build_model(name))


def test_dropped_row_fails_the_default_certificate():
    m = build_model("budget")
    m.limit.covers_deviation[0, 1, 1].deactivate()
    with pytest.raises(dro.SolveError, match="certificate"):
        dro.solve(m)


def test_dispatch_meets_its_target_out_of_sample_only_when_robust():
    average, *robust = dispatch.main().values()
    assert average[1] >= dispatch.PROBABILITY > average[2]
    assert all(cost > average[0] and reliability >= dispatch.PROBABILITY for cost, _, reliability in robust)


def test_inventory_plan_is_feasible_out_of_sample_only_when_robust():
    history, future = inventory.draw_demands(4, seed=0), inventory.draw_demands(1000, seed=1)
    ball, results = dro.WassersteinBall(history, inventory.RADIUS, inventory.DEMAND_BOX), []
    for uncertainty_set in history, inventory.DEMAND_BOX:
        m = inventory.build_model(uncertainty_set, ball)
        dro.solve(m)
        results.append(inventory.simulate_plan(m, future)[1])
    assert results[0] < 0.5
    assert results[1] == 1
