import pickle

import pyomo.environ as pyo
import pytest

import dro_lp as dro
from tests.analysis.models import build_production_model, build_random_lp

SUPPLY, DEMAND, NODES = {"a": 5, "b": 7}, {1: 3, 2: 4, 3: 2}, range(5)
ARCS = {(0, 1): 2, (0, 2): 5, (1, 2): 1, (1, 3): 4, (2, 3): 1, (3, 4): 2, (2, 4): 6}


def build_shipping_model():
    model = pyo.ConcreteModel()
    model.ship = pyo.Var(SUPPLY, DEMAND, within=pyo.NonNegativeReals)
    model.supply = pyo.Constraint(SUPPLY, rule=lambda m, i: sum(m.ship[i, :]) <= SUPPLY[i])
    model.demand = pyo.Constraint(DEMAND, rule=lambda m, j: sum(m.ship[:, j]) >= DEMAND[j])
    model.cost = pyo.Objective(expr=sum((SUPPLY[i] + j) * model.ship[i, j] for i, j in model.ship))
    return model


def build_shipping_dual():
    """The textbook form, in which the multiplier of a ≤ row is negated to be nonnegative."""
    model = pyo.ConcreteModel()
    model.rent, model.price = pyo.Var(SUPPLY, bounds=(0, None)), pyo.Var(DEMAND, bounds=(0, None))
    model.margin = pyo.Constraint(
        SUPPLY, DEMAND, rule=lambda m, i, j: m.price[j] - m.rent[i] <= SUPPLY[i] + j
    )
    revenue = sum(DEMAND[j] * model.price[j] for j in DEMAND) - sum(SUPPLY[i] * model.rent[i] for i in SUPPLY)
    model.revenue = pyo.Objective(expr=revenue, sense=pyo.maximize)
    return model


@pytest.mark.parametrize("seed", range(8))
def test_strong_duality_holds_and_the_dual_of_the_dual_is_the_primal(seed):
    primal = build_random_lp(seed)
    dual, solution = dro.build_dual(primal), dro.solve(primal)
    assert dro.solve(dual).objective == pytest.approx(solution.objective)
    assert [y.value for y in dual.row.values()] == pytest.approx(solution.duals(primal.row), abs=1e-9)
    assert dro.check_equivalence(primal, dro.build_dual(dual)).ok
    assert dro.check_duality(dual, primal).ok


def test_parameters_stay_mutable_and_independent(caplog):
    primal = build_production_model()
    dual = pickle.loads(pickle.dumps(dro.build_dual(primal)))
    assert str(dual.make["doors"].expr) == "3  <=  metal + 3*assembly"
    dual.hours = 15
    assert dro.solve(dual).objective == pytest.approx(33)
    assert primal.hours.value == 18
    assert not caplog.text


def test_blocks_fixed_variables_and_name_clashes():
    primal = pyo.ConcreteModel()
    primal.scale, primal.x_upper = pyo.Var(within=pyo.Integers), pyo.Var(bounds=(1, None))
    primal.scale.fix(2)
    primal.x, primal.period = pyo.Var(bounds=(0, 9)), pyo.Block(["may", "june"])
    for size, block in enumerate(primal.period.values(), 3):
        block.size, block.y = pyo.Param(initialize=size, mutable=True), pyo.Var(bounds=(0, None))
        block.limit = pyo.Constraint(expr=primal.scale * block.y + primal.x_upper <= block.size**2 + primal.x)
    primal.inactive = pyo.Constraint(expr=primal.x <= 0)
    primal.inactive.deactivate()
    primal.total = pyo.Objective(expr=sum(primal.period[:].y) + primal.scale, sense=pyo.maximize)
    dual = dro.build_dual(primal)
    primal.period["may"].size = dual.period["may"].size = 5
    assert dro.solve(dual).objective == dro.solve(primal).objective == pytest.approx(30.5)
    assert dual.period["june"].limit.value == pytest.approx(0.5)
    assert dual.x_upper.ctype is pyo.Constraint and dual.component("inactive") is None


def test_a_bound_of_zero_or_1e30_has_no_multiplier():
    primal = build_production_model()
    primal.make["doors"].bounds = 0, 1e30
    assert not dro.diff_models(dro.build_dual(build_production_model()), dro.build_dual(primal))


def test_the_dual_of_an_unbounded_lp_is_infeasible():
    primal = build_production_model()
    primal.spare = pyo.Var(bounds=(0, None))
    primal.profit.expr += primal.spare
    with pytest.raises(dro.SolveError, match="infeasible"):
        dro.solve(dro.build_dual(primal))


def test_a_hand_written_dual_is_proved_and_each_fault_is_found():
    primal, pairs = build_shipping_model(), [("supply", "rent"), ("demand", "price")]
    assert dro.check_duality(primal, build_shipping_dual(), pairs).ok
    for edit in (
        lambda m: m.margin["b", 1].set_value(m.price[1] + m.rent["b"] <= 8),
        lambda m: m.margin["b", 3].deactivate(),
        lambda m: m.price[1].setlb(None),
    ):
        edit(candidate := build_shipping_dual())
        result = dro.check_duality(primal, candidate, pairs)
        assert result.status == "different"
        assert {"rent[a]", "price[3]"} < set(result.counterexample.values)


@pytest.mark.parametrize("signs", [(1, 1, 1, 1, 1), (-1, -1, -1, -1, -1), (1, -1, 1, -1, 1)])
def test_each_free_multiplier_may_have_either_sign(signs):
    primal, candidate = pyo.ConcreteModel(), pyo.ConcreteModel()
    primal.flow = pyo.Var(ARCS, bounds=(0, None))
    primal.node = pyo.Constraint(
        NODES, rule=lambda m, k: sum(m.flow[:, k]) - sum(m.flow[k, :]) == int(k == 4) - int(k == 0)
    )
    primal.length = pyo.Objective(expr=sum(ARCS[arc] * primal.flow[arc] for arc in ARCS))
    candidate.node = pyo.Var(NODES)
    potential = [sign * y for sign, y in zip(signs, candidate.node.values(), strict=True)]
    candidate.arc = pyo.Constraint(ARCS, rule=lambda _, i, j: potential[j] <= potential[i] + ARCS[i, j])
    candidate.length = pyo.Objective(expr=potential[4] - potential[0], sense=pyo.maximize)
    assert dro.check_duality(primal, candidate).ok


def test_a_multiplier_may_be_an_expression():
    primal, candidate = build_production_model(), pyo.ConcreteModel()
    candidate.cents = pyo.Var(range(3), bounds=(0, None))
    metal, wood, assembly = (y / 100 for y in candidate.cents.values())
    candidate.doors, candidate.windows = (
        pyo.Constraint(expr=metal + 3 * assembly >= 3),
        pyo.Constraint(expr=wood + assembly >= 2.5),
    )
    candidate.cost = pyo.Objective(expr=4 * metal + 12 * wood + 18 * assembly)
    assert dro.check_duality(primal, candidate, [(primal.wood, wood), (primal.assembly, -assembly)]).ok


def test_invalid_input_names_the_cause():
    primal, candidate = build_shipping_model(), build_shipping_dual()
    with pytest.raises(dro.InputError, match="no shared variables"):
        dro.check_duality(primal, candidate)
    with pytest.raises(dro.InputError, match="constraint of the primal"):
        dro.check_duality(primal, candidate, [(candidate.rent, primal.supply)])
    with pytest.raises(dro.InputError, match="Both models minimise"):
        dro.check_duality(primal, primal)
    primal.ship["a", 2].domain = pyo.Integers
    with pytest.raises(dro.InputError, match=r"ship\[a,2\] is an integer"):
        dro.build_dual(primal)
