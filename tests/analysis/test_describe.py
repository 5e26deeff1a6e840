import gc
import pickle
import weakref

import pyomo.environ as pyo
import pytest

import dro_lp as dro
from tests.analysis.models import build_production_model, build_random_lp, parametrize_solvers


def test_each_component_has_its_doc_count_and_example():
    description = dro.describe(build_production_model())
    assert description.constraints[2] == {
        "constraint": "assembly",
        "count": 1,
        "meaning": "Assembly fits the week",
        "example": "3 make[doors] + 2 make[windows] ≤ 18",
    }
    assert description.variables[0] == {
        "variable": "make",
        "count": 2,
        "domain": "≥ 0",
        "meaning": "Batches to make",
    }
    assert description.ranges[0] == {"numbers in": "rows", "smallest": 1, "largest": 3}
    assert "Maximise profit" in str(description) and "Hours of assembly" in str(description)
    assert description.binding is None


@parametrize_solvers("highs", "glpk", "cbc")
def test_a_solved_model_shows_binding_rows_and_prices(solver):
    model = build_production_model()
    dro.solve(model, solver)
    assert dro.describe(model).binding.rows == [("wood", pytest.approx(1.5)), ("assembly", pytest.approx(1))]


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: model.hours.set_value(18 + 1e-9),
        lambda model: model.wood.deactivate(),
        lambda model: model.wood.set_value(3 * model.make["windows"] <= 12),
        lambda model: model.wood.set_value(2 * model.make["doors"] <= 12),
        lambda model: model.make["doors"].fix(1),
        lambda model: model.make["doors"].setub(1),
        lambda model: model.profit.set_sense(pyo.minimize),
        lambda model: model.profit.set_value(model.profit.expr + 1),
        lambda model: model.profit.set_value(model.profit.expr - model.make["doors"] ** 2),
        lambda model: model.add_component("new", pyo.Constraint(expr=model.make["doors"] <= 1)),
        lambda model: model.add_component("new", pyo.Constraint(expr=model.make["doors"] ** 2 <= 1)),
    ],
)
def test_prices_are_never_stale(edit):
    model = build_production_model()
    dro.solve(model)
    edit(model)
    assert dro.describe(model).binding is None
    assert "Changed since" in str(dro.describe(model))


def test_a_solved_model_clones_pickles_and_is_freed():
    model = build_production_model()
    solution = dro.solve(model)
    for copy in model.clone(), pickle.loads(pickle.dumps(model)):
        assert copy.make["windows"].value == 6
        assert dro.solve(copy).objective == 36
    reference = weakref.ref(model)
    del model, solution
    gc.collect()
    assert reference() is None


def test_a_large_model_fits_one_screen():
    model = build_random_lp(0, 60, 80)
    model.scenario = pyo.Block(range(100))
    for block in model.scenario.values():
        block.y = pyo.Var(bounds=(0, 1))
        block.cap = pyo.Constraint(expr=block.y <= 1)
    dro.solve(model)
    description = dro.describe(model)
    assert description.constraints[1]["constraint"] == "scenario[*].cap"
    assert description.constraints[1]["count"] == 100
    lines = str(description).splitlines()
    assert len(lines) < 45 and max(map(len, lines)) < 110


def test_labels_stay_text():
    model = pyo.ConcreteModel()
    model.x = pyo.Var(["<b>\x1b[0m\n"], bounds=(0, None))
    model.cap = pyo.Constraint(model.x.index_set(), rule=lambda model, k: model.x[k] == 1)
    dro.solve(model)
    assert "\x1b" not in str(dro.describe(model))
    assert "<b>" not in dro.describe(model)._repr_html_()


def test_an_unsolved_nonlinear_model_is_described_quietly(caplog):
    model = build_production_model()
    model.curve = pyo.Constraint(expr=model.make["doors"] ** 2 <= 9)
    assert "curve" in str(dro.describe(model))
    assert not caplog.text
