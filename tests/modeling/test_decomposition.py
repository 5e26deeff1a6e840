"""Second stages by Benders decomposition: on many points, on a box and on the whole space."""

import pickle

import joblib
import numpy as np
import pyomo.environ as pyo
import pytest
from pytest import approx

import dro_lp as dro
from models import lot_sizing
from tests.campaigns.recourse import draw_decomposition, enumerate_vertices
from tests.solvers.lps import every_solver

SAMPLES, GRID = [1, 4, 6], np.linspace(0, 10, 61)
DEMANDS = np.random.default_rng(0).uniform(1, 4, (5, 2))


def build_newsvendor(ambiguity, max_purchase=None, create_block=dro.worst_case, **options):
    model = pyo.ConcreteModel()
    model.order, model.price = pyo.Var(bounds=(0, 7)), pyo.Param(initialize=3, mutable=True)

    def add_purchase(stage, demand):
        stage.bought = pyo.Var(bounds=(0, max_purchase))
        stage.served = pyo.Constraint(expr=model.order + stage.bought >= demand)
        return model.price * stage.bought + dro.maximum(model.order - demand, 0)

    model.cost = create_block(ambiguity, recourse=add_purchase, **options)
    model.objective = pyo.Objective(expr=model.cost.expectation)
    return model


def solve_extensive_form(ambiguity, price=3, **options):
    model = build_newsvendor(ambiguity, form="textbook", **options)
    model.price = price
    return dro.solve(model).objective


@pytest.mark.parametrize("seed", [0, 2, 3, 5, 6, 8])
def test_random_stage_matches_extensive_form(seed):
    case = draw_decomposition(np.random.default_rng(seed))
    assert case.lp_methods["benders"]("highs") == approx(
        case.lp_methods["extensive"]("highs"), abs=1e-6 * case.spread
    )


@pytest.mark.parametrize("options", [{}, {"level": 0.7}])
@pytest.mark.parametrize("support", [dro.Box(), dro.Box(0), dro.Box(upper=[5, None]), dro.Box(0, 5)], ids=str)
@pytest.mark.parametrize("radius", [0, 0.4, 6])
def test_recourse_on_box_matches_equivalent_loss(support, radius, options):
    """The last term has a product of a decision and ξ, so the recession slopes depend on the decisions."""

    def build_model(has_recourse):
        model = pyo.ConcreteModel()
        model.x = pyo.Var(range(2), bounds=(0, 6))

        def list_pieces(xi):
            return [2 * (xi[0] - model.x[0]), model.x[0] - xi[0] + xi[1], (4 - model.x[1]) * xi[1] - 9]

        def add_stage(stage, xi):
            stage.y = pyo.Var()
            stage.covers = pyo.Constraint(range(3), rule=lambda _, p: stage.y >= list_pieces(xi)[p])
            return stage.y

        function = (
            {"recourse": add_stage} if has_recourse else {"loss": lambda xi: dro.maximum(*list_pieces(xi))}
        )
        ball = dro.WassersteinBall(DEMANDS, radius, support, scale=[1, 0.7])
        model.cost = (dro.worst_case_cvar if options else dro.worst_case)(ball, **function, **options)
        model.objective = pyo.Objective(expr=model.cost.expectation + 0.3 * model.x[1])
        return model

    model = build_model(True)
    assert dro.solve(model).objective == approx(dro.solve(build_model(False)).objective)
    assert dro.verify(model).ok, dro.verify(model)


@pytest.mark.parametrize(
    ("order", "expected", "is_attained"), [(2, 7.5 + 1 / 3, True), (7, 10 / 3 + 1.5, False)]
)
def test_distribution_on_whole_space(order, expected, is_attained):
    model = build_newsvendor(dro.WassersteinBall(SAMPLES, 0.5, dro.Box()))
    model.order = order
    distribution = model.cost.distribution()
    assert model.cost.value() == approx(expected) == distribution.weights @ distribution.losses
    assert distribution.attained == is_attained and model.cost.price() == approx(3)
    assert model.cost.recourse(12.5).variables == {"bought": 12.5 - order}


@pytest.mark.parametrize("max_slack", [None, 13])
def test_vertex_milp_matches_enumeration(max_slack):
    """Eight coordinates are past enumeration. With `max_slack`, the dual of the stage is unbounded."""
    random = np.random.default_rng(1)
    samples, matrix = random.integers(0, 2, (2, 8)), random.normal(size=(6, 8))
    matrix[:2] = [[1, -1] * 4, [-1, 1] * 4]

    def build_model(support, form):
        model = pyo.ConcreteModel()
        model.x = pyo.Var(range(6), bounds=(0, 9))

        def add_stage(stage, xi):
            stage.y = pyo.Var(range(6), within=pyo.NonNegativeReals)
            stage.covers = pyo.Constraint(
                range(6), rule=lambda _, i: stage.y[i] + model.x[i] >= matrix[i] @ xi
            )
            stage.limit = pyo.Constraint(expr=(None, sum(stage.y.values()), max_slack or np.inf))
            return 4 * sum(stage.y.values())

        model.cost = dro.worst_case(dro.WassersteinBall(samples, 0.9, support), recourse=add_stage, form=form)
        model.objective = pyo.Objective(expr=2 * sum(model.x.values()) + model.cost.expectation)
        return model

    expected = dro.solve(build_model(enumerate_vertices(samples, [0] * 8, [1] * 8), "auto")).objective
    assert dro.solve(build_model(dro.Box(0, 1), "auto")).objective == approx(expected)


@pytest.mark.parametrize("domain", [pyo.Reals, pyo.Integers])
def test_few_points_are_decomposed_only_for_integer_decisions(domain):
    def build_model(form):
        model = pyo.ConcreteModel()
        model.order = pyo.Var(bounds=(0, 7), domain=domain)

        def add_purchase(stage, demand):
            stage.bought = pyo.Var(within=pyo.NonNegativeReals)
            stage.served = pyo.Constraint(expr=1.3 * model.order + stage.bought >= demand)
            return 3 * stage.bought

        ball = dro.WassersteinBall(SAMPLES, 0.7, np.arange(11))
        model.cost = dro.worst_case(ball, recourse=add_purchase, form=form)
        model.objective = pyo.Objective(expr=2 * model.order + model.cost.expectation)
        return model

    model = build_model("auto")
    assert dro.solve(model).objective == approx(dro.solve(build_model("textbook")).objective)
    assert (model.cost.component("cuts") is not None) == (domain is pyo.Integers)
    assert model.cost.stage_cost[10].value == approx(3 * (10 - 1.3 * model.order.value))


def test_recourse_function_is_called_once_and_stage_is_solved_on_access():
    model = build_newsvendor(dro.WassersteinBall(SAMPLES, 0.7, GRID))
    assert len(list(model.component_data_objects(pyo.Var))) < 10 and len(model.cost.stage) == 61
    assert model.cost.stage[60].recourse.bought.value is None
    dro.solve(model)
    assert model.cost.stage[60].recourse.bought.value == approx(10 - model.order.value)
    assert (
        model.cost.stage_cost[60].value
        == approx(3 * (10 - model.order.value))
        == model.cost.recourse(10).value
    )
    assert model.cost.stage[0].cost_is_counted.slack() == approx(0)
    assert "cost.cuts.optimality" in str(dro.describe(model))
    model.price = 4
    assert dro.solve(model).objective == approx(dro.solve(model.clone()).objective)


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: model.cost.stage[3].recourse.bought.fix(0),
        lambda model: model.cost.stage[3].recourse.bought.setub(1),
        lambda model: model.cost.stage[3].recourse.served.deactivate(),
        lambda model: model.cost.stage[3].deactivate(),
        lambda model: model.cost.stage_cost[3].setub(1),
        lambda model: model.add_component("limit", pyo.Constraint(expr=model.cost.stage_cost[3] <= 1)),
        lambda model: model.add_component(
            "limit", pyo.Constraint(expr=model.cost.stage[3].recourse.bought <= 1)
        ),
    ],
)
def test_edit_of_stage_copy_raises_input_error(edit):
    model = build_newsvendor(dro.WassersteinBall(SAMPLES, 0.7, GRID))
    edit(model)
    with pytest.raises(dro.InputError, match=r'stage\[3\].*form="textbook"'):
        dro.solve(model)


def test_changes_of_params_and_radius_reach_both_solvers():
    ball = dro.WassersteinBall(SAMPLES, 0.7, GRID)
    model = build_newsvendor(ball)
    for price, radius in (3, 0.7), (1.5, 0.7), (1.5, 0.1):
        model.price, model.cost.radius = price, radius
        expected = solve_extensive_form(ball.with_radius(radius), price)
        pyo.SolverFactory("highs").solve(model)
        assert pyo.value(model.objective) == approx(expected) == dro.solve(model).objective
    model.cost.radius = 0
    assert not pyo.check_optimal_termination(pyo.SolverFactory("highs").solve(model, load_solutions=False))
    assert dro.solve(model).objective == approx(solve_extensive_form(ball.with_radius(0), 1.5))


def test_plain_solver_refuses_box():
    with pytest.raises(Exception, match=r"(?i)nonlinear|degree|NeedsDroSolve"):
        pyo.SolverFactory("highs").solve(build_newsvendor(dro.WassersteinBall(SAMPLES, 1, dro.Box(0, 9))))


@pytest.mark.parametrize("support", [GRID, dro.Box(0, 10)])
def test_solved_block_clones_and_pickles(support):
    model = build_newsvendor(dro.WassersteinBall(SAMPLES, 0.7, support))
    original = dro.solve(model).objective
    for copy in model.clone(), pickle.loads(pickle.dumps(model)):
        copy.price = 9
        assert dro.solve(copy).objective == approx(
            solve_extensive_form(dro.WassersteinBall(SAMPLES, 0.7, GRID), 9)
        )
    assert model.cost.value() == approx(original)


@pytest.mark.parametrize(
    ("support", "location"),
    [
        (GRID, r"support point 60 \(10.0\)"),
        (dro.Box(0, 10), "xi = 10.0"),
        (dro.Box(0), r"open side xi\[0\] → \+∞"),
    ],
)
def test_infeasible_stage_names_point_and_constraints(support, location):
    model = build_newsvendor(dro.WassersteinBall(SAMPLES, 0, support), max_purchase=1)
    assert dro.solve(model).objective == approx(7 / 3)
    model.cost.radius = 0.01
    for call in model.cost.value, lambda: dro.solve(model):
        with pytest.raises(dro.SolveError, match=rf"{location}.*conflict there: 'served'") as caught:
            call()
        assert caught.value.status == "infeasible"


def test_infeasible_first_stage_is_not_attributed_to_recourse():
    model = build_newsvendor(dro.WassersteinBall(SAMPLES, 1, dro.Box(0, 10)))
    model.too_much = pyo.Constraint(expr=model.order >= 8)
    with pytest.raises(dro.SolveError, match="too_much"):
        dro.solve(model)


def add_integer_stage(stage, xi):
    stage.y = pyo.Var(within=pyo.Integers, bounds=(xi, None))
    return stage.y


def add_random_cost_stage(stage, xi):
    stage.y = pyo.Var(bounds=(2, 3))
    return xi * stage.y


def add_branching_stage(stage, xi):
    stage.y = pyo.Var([0], bounds=lambda *_: (5 if xi > 9 else 0, None))
    return stage.y[0]


@pytest.mark.parametrize(
    ("add_stage", "costs", "cause"),
    [
        (add_integer_stage, np.ceil(GRID), "variable y is integer"),
        (add_random_cost_stage, 2 * GRID, "the cost has a product"),
        (add_branching_stage, 5 * (GRID > 9), "fails when xi is symbolic"),
    ],
)
def test_other_stages_use_extensive_form_or_name_the_cause(add_stage, costs, cause, caplog):
    ball = dro.WassersteinBall(SAMPLES, 0.7, GRID)
    assert dro.worst_case(ball, recourse=add_stage).value() == approx(
        dro.WorstCaseExpectation(costs, ball).solve().value
    )
    with pytest.raises(dro.InputError, match=cause):
        dro.worst_case(dro.WassersteinBall(SAMPLES, 0.7, dro.Box(0, 10)), recourse=add_stage)
    assert not caplog.records


@pytest.mark.parametrize(
    "ambiguity",
    [
        dro.WassersteinBall(DEMANDS, 1, dro.Box(), metric="euclidean"),
        dro.WassersteinBall(DEMANDS, 1, dro.Box(), order=2),
        dro.WassersteinBall(DEMANDS, 1, dro.Polyhedron([[1, 1]], [9])),
        dro.MomentSet(dro.Box(0, 9), [1, 2]),
    ],
)
def test_unsupported_continuous_set_raises_input_error(ambiguity):
    with pytest.raises(dro.InputError, match="Pass the points that can occur"):
        dro.worst_case(ambiguity, recourse=lambda stage, xi: xi[0])


def test_unbounded_stage_raises_solve_error():
    def add_stage(stage, xi):
        stage.y = pyo.Var(bounds=(xi, None))
        return -stage.y

    model = pyo.ConcreteModel()
    model.cost = dro.worst_case(dro.WassersteinBall(SAMPLES, 1, dro.Box(0, 9)), recourse=add_stage)
    model.objective = pyo.Objective(expr=model.cost.expectation)
    with pytest.raises(dro.SolveError, match="second stage is unbounded"):
        dro.solve(model)


def test_scenarios_run_on_dask_cluster(cluster):
    from distributed import get_task_stream

    ball = dro.DivergenceBall(np.random.default_rng(0).uniform(0, 9, 1500), 0.1)
    with joblib.parallel_config(backend="dask"), get_task_stream(cluster) as stream:
        objective = dro.solve(build_newsvendor(ball)).objective
    assert any("_solve_task" in str(task["key"]) for task in stream.data)
    assert objective == approx(dro.solve(build_newsvendor(ball)).objective, rel=1e-9)


def test_lot_sizing_on_box_matches_enumerated_vertices():
    network, demands = lot_sizing.create_network(3), lot_sizing.draw_demands(3, 6, seed=0)
    vertices = enumerate_vertices(demands, [0] * 3, [lot_sizing.MAX_DEMAND] * 3)
    on_box = lot_sizing.build_model(
        network, dro.WassersteinBall(demands, 2, dro.Box(0, lot_sizing.MAX_DEMAND))
    )
    on_points = lot_sizing.build_model(network, dro.WassersteinBall(demands, 2, vertices), form="textbook")
    assert dro.solve(on_box).objective == approx(dro.solve(on_points).objective)


def test_lot_sizing_example_is_better_out_of_sample():
    costs = lot_sizing.main()
    assert costs["robust"] < costs["sample average"]


@every_solver
def test_master_accepts_every_solver(solver):
    model = build_newsvendor(dro.WassersteinBall(SAMPLES, 0.7, dro.Box(0, 10)), max_purchase=3.5)
    expected = solve_extensive_form(dro.WassersteinBall(SAMPLES, 0.7, [0, *SAMPLES, 10]), max_purchase=3.5)
    assert dro.solve(model, solver).objective == approx(expected)
