"""The block in a Pyomo model: signs, indexing, cloning and pickling."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import pyomo.environ as pyo
import pytest
from pytest import approx

import dro_lp as dro
from tests.modeling.examples import (
    DEMAND,
    build_newsvendor,
    build_scalar_model,
    build_two_stage_model,
    take_snapshot,
)

BALL = dro.WassersteinBall([1, 4, 6], 0.7, dro.Box(0, 10))
FEW_SAMPLES = DEMAND[:6, :2]


def compute_mismatch_cost(m, xi):
    return dro.maximum(m.x - xi, m.p * (xi - m.x))


def build_model_with_stage_rules():
    m = pyo.ConcreteModel()
    m.order = pyo.Var(bounds=(0, 10))

    def add_second_stage(stage, demand):
        stage.sources = pyo.Set(initialize=lambda _: [1, 2, 3], filter=lambda _, j: j > 1)
        stage.price = pyo.Param(stage.sources, initialize=lambda _, j: j, mutable=True)
        stage.bought = bought = pyo.Var(stage.sources, bounds=lambda _, j: (0, j**2))
        stage.paid = pyo.Expression(rule=lambda b: pyo.sum_product(b.price, bought))
        stage.met = pyo.Constraint(rule=lambda _: m.order + sum(bought.values()) >= demand)
        stage.cap = pyo.ConstraintList(rule=lambda _: [bought[2] <= 3])
        return m.order + stage.paid

    m.cost = dro.worst_case(dro.WassersteinBall([1, 4, 6], 0.7, range(11)), recourse=add_second_stage)
    m.objective = pyo.Objective(expr=m.cost.expectation)
    return m


MODELS = {
    "recourse with rules": build_model_with_stage_rules,
    "box": lambda: build_scalar_model(BALL, compute_mismatch_cost),
    "cvar": lambda: build_scalar_model(
        BALL, compute_mismatch_cost, create_block=dro.worst_case_cvar, level=0.5
    ),
    "cone": lambda: build_newsvendor(dro.WassersteinBall(FEW_SAMPLES, 2, dro.Box(), metric="euclidean")),
    "metric function": lambda: build_newsvendor(
        dro.WassersteinBall(FEW_SAMPLES, 2, FEW_SAMPLES, metric=lambda a, b: abs(a - b).max())
    ),
    "pointwise": lambda: build_scalar_model(
        dro.WassersteinBall([1, 4], 1, range(9)), lambda m, xi: abs(m.x - xi**0.5)
    ),
    "kl": lambda: build_newsvendor(dro.DivergenceBall(FEW_SAMPLES, 0.1)),
    "delage-ye": lambda: build_scalar_model(
        dro.MomentSet(range(11), 5, 4, gamma_1=0.1, gamma_2=1.2), compute_mismatch_cost
    ),
    "recourse": lambda: build_two_stage_model(dro.WassersteinBall([1, 4, 6], 0.7, range(11))),
}


@pytest.mark.parametrize(
    "copy", [lambda m: m.clone(), lambda m: pickle.loads(pickle.dumps(m))], ids=["clone", "pickle"]
)
@pytest.mark.parametrize("name", MODELS)
def test_copies_are_independent_before_and_after_solve(name, copy, caplog):
    m = MODELS[name]()
    early = copy(m)
    optimum = dro.solve(m).objective
    late, before = copy(m), take_snapshot(m)
    assert late.cost.value() == approx(optimum) == dro.solve(early).objective
    decision = next(late.component_data_objects(pyo.Var))
    decision.fix(decision.value / 2)
    assert dro.solve(late).objective == approx(late.cost.value()) != optimum
    m.cost.value(), m.cost.distribution()
    assert take_snapshot(m) == before and not caplog.records


@pytest.mark.parametrize("solver", ["highs", "glpk", "cbc", "scip_direct"])
@pytest.mark.parametrize("name", ["box", "pointwise", "recourse", "cone"])
def test_solvers_agree_directly_and_through_solve(name, solver):
    if not pyo.SolverFactory(solver).available(exception_flag=False):
        pytest.skip(f"{solver} is not installed")
    optimum, m = dro.solve(MODELS[name]()).objective, MODELS[name]()
    if name != "cone":
        pyo.SolverFactory(solver).solve(m)
        assert pyo.value(m.objective) == approx(optimum)
        assert dro.verify(m).ok, dro.verify(m)
    assert dro.solve(m, solver).objective == approx(optimum)


def test_export_and_describe(tmp_path):
    highspy = pytest.importorskip("highspy")
    m = MODELS["box"]()
    dro.export(m, tmp_path / "model.lp")
    highs = highspy.Highs()
    highs.silent(), highs.readModel(str(tmp_path / "model.lp")), highs.run()
    assert highs.getObjectiveValue() == approx(dro.solve(m).objective)
    assert "excess_covers_piece" in str(dro.describe(m))
    for create_block in MODELS.values():
        own = [c for c in create_block().cost.component_objects(descend_into=False) if not c.doc]
        assert own == []


def test_index_argument_matches_block_rules():
    balls = {("a", 1): BALL, ("b", 2): BALL.with_radius(3)}
    alone = sum(
        dro.solve(build_scalar_model(ball, lambda m, xi, k=k: k * abs(xi - m.x))).objective
        for (_, k), ball in balls.items()
    )
    m = pyo.ConcreteModel()
    m.sites = pyo.Set(initialize=list(balls))
    m.x = pyo.Var(["a", "b"])

    def block(site, k):
        return dro.worst_case(balls[site, k], lambda xi: k * abs(xi - m.x[site]))

    m.indexed = dro.worst_case(balls, lambda xi, site, k: k * abs(xi - m.x[site]), index=m.sites)
    m.returned = pyo.Block(m.sites, rule=lambda _, *key: block(*key))
    m.inside = pyo.Block(m.sites, rule=lambda b, *key: b.add_component("cost", block(*key)))
    m.objective = pyo.Objective(
        expr=sum(
            m.indexed[s].expectation + m.returned[s].expectation + m.inside[s].cost.expectation
            for s in m.sites
        )
    )
    assert dro.solve(m).objective == approx(3 * alone)
    copy = m.clone()
    m.x.set_values({"a": 0, "b": 0})
    for blocks in copy.indexed, copy.returned:
        assert sum(one.value() for one in blocks.values()) == approx(alone)
        assert all(
            one.price() >= 0 and one.distribution().weights.sum() == approx(1) for one in blocks.values()
        )
    dro.solve(m)
    assert dro.verify(m).ok and len(dro.verify(m).methods) == 18


def build_service_model(limit):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(domain=pyo.Integers, bounds=(0, 8))
    m.shortage = dro.worst_case(BALL, lambda xi: dro.maximum(xi - m.x, 0))
    m.service = pyo.Constraint(expr=m.shortage.expectation <= limit)
    m.objective = pyo.Objective(expr=m.x)
    return m


def test_slack_block_in_integer_model_reports_exact_value():
    m = build_service_model(0.6)
    assert dro.solve(m).objective == 7
    assert m.shortage.value() == approx(0.7 * 3 / 4) and m.shortage.price() == approx(3 / 4)
    worst = m.shortage.distribution()
    assert dict(zip(worst.points, worst.weights, strict=True)) == approx(
        {1: 1 / 3, 4: 1 / 3, 6: 1 / 3 - 0.175, 10: 0.175}
    )
    assert dro.verify(m).ok


def build_equality_model(objective, *rows):
    m = build_scalar_model(BALL, compute_mismatch_cost)
    m.total, m.double = pyo.Var(domain=pyo.NonNegativeReals), pyo.Var()
    m.rows = pyo.ConstraintList()
    for row in (m.total == m.cost.expectation, m.double == 2 * m.total, *(row(m) for row in rows)):
        m.rows.add(row)
    m.objective.expr = objective(m)
    return m


def test_equalities_with_correct_monotonicity_are_accepted():
    optimum = dro.solve(MODELS["box"]()).objective
    assert dro.solve(build_equality_model(lambda m: m.double)).objective == approx(2 * optimum)
    m = build_equality_model(lambda m: m.x, lambda m: m.double <= 100)
    dro.solve(m)
    assert m.total.value == approx(m.cost.value()) and dro.verify(m).ok


@pytest.mark.parametrize(
    "model",
    [
        lambda: build_equality_model(lambda m: -m.cost.expectation),
        lambda: build_equality_model(lambda m: m.x, lambda m: m.cost.expectation >= 1),
        lambda: build_equality_model(lambda m: m.x, lambda m: (1, m.cost.expectation, 9)),
        lambda: build_equality_model(lambda m: m.x, lambda m: m.x - m.p * m.cost.expectation <= 3),
        lambda: build_equality_model(lambda m: -m.double),
        lambda: build_equality_model(lambda m: -m.double, lambda m: m.total <= 100),
        lambda: build_equality_model(lambda m: m.x, lambda m: m.double >= 100),
    ],
)
def test_wrong_sign_raises_and_loads_nothing(model):
    m = model()
    before = take_snapshot(m)
    with pytest.raises(dro.InputError, match="gains from a larger cost"):
        dro.solve(m)
    assert take_snapshot(m) == before


def test_minimized_profit_unbounded_model_and_inactive_block_raise_distinct_errors():
    m = build_scalar_model(BALL, lambda m, xi: dro.minimum(xi, m.x), sense="min")
    m.objective.sense = pyo.minimize
    with pytest.raises(dro.InputError, match='sense="max"'):
        dro.solve(m)
    m = build_equality_model(lambda m: m.total)
    m.free = pyo.Var()
    m.objective.expr += m.free
    with pytest.raises(dro.SolveError, match="unbounded"):
        dro.solve(m)
    m.cost.deactivate()
    with pytest.raises(dro.InputError, match="deactivated"):
        dro.solve(m)


def test_block_nested_in_another_loss():
    def solve_nested(weight):
        m = MODELS["box"]()
        m.outer = dro.worst_case(BALL, lambda xi: xi + weight * m.cost.expectation)
        m.limit = pyo.Constraint(expr=m.cost.expectation <= 100)
        m.objective.expr = m.outer.expectation
        return dro.solve(m).objective

    assert solve_nested(2) == approx(11 / 3 + 0.7 + 2 * dro.solve(MODELS["box"]()).objective)
    with pytest.raises(dro.InputError, match="through outer, gains from a larger cost"):
        solve_nested(-2)


def test_verify_rejects_dropped_constraint_changed_decision_and_wrong_sign():
    m = MODELS["box"]()
    with pytest.raises(dro.InputError, match="x has no value"):
        dro.verify(m)
    m.cost.excess_covers_piece[0, 1, 2].deactivate()
    with pytest.raises(dro.SolveError, match="covers the worst case"):
        dro.solve(m)
    pyo.SolverFactory("highs").solve(m)
    assert "cost: the block's constraints at these decisions" in [
        check.name for check in dro.verify(m).failures
    ]
    m = MODELS["box"]()
    dro.solve(m)
    m.x = 0
    assert not dro.verify(m).ok
    m = build_equality_model(lambda m: -m.double, lambda m: m.total <= 100)
    pyo.SolverFactory("highs").solve(m)
    assert not dro.verify(m).ok


def test_concurrent_solves_match_serial_solves():
    def solve_optimum(radius):
        m = build_newsvendor(dro.WassersteinBall(DEMAND, radius, dro.Box(0, 100)))
        return dro.solve(m).objective, m.cost.value()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(solve_optimum, range(8))) == [solve_optimum(radius) for radius in range(8)]


def test_method_keeps_unassigned_block_alive():
    compute_value = dro.worst_case(BALL, lambda xi: xi).value
    gc.collect()
    assert compute_value() == approx(11 / 3 + 0.7)
