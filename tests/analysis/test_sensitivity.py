from contextlib import contextmanager
from math import inf

import pyomo.environ as pyo
import pytest

import dro_lp as dro
from tests.analysis.models import build_production_model, build_random_lp


@contextmanager
def shift(parameter, amount):
    parameter.value += amount
    yield
    parameter.value -= amount


def compute_optimum(model):
    try:
        return dro.solve(model).objective
    except dro.SolveError as error:
        return int(model.cost.sense) * {"infeasible": inf, "unbounded": -inf}[error.status]


def test_the_textbook_ranges():
    model = build_production_model()
    sensitivity = dro.compute_sensitivity(model)
    assert sensitivity.objective == 36 and not sensitivity.is_degenerate
    assert sensitivity.constraints.rows == [
        ("metal", 2, 0, 4, 2, inf),
        ("wood", 12, 1.5, 12, 6, 18),
        ("assembly", 18, 1, 18, 12, 24),
    ]
    assert sensitivity.variables.rows == [
        ("make[doors]", 2, 0, 3, 0, 7.5),
        ("make[windows]", 6, 0, 5, 2, inf),
    ]
    assert sensitivity.parameters.rows == [("hours", 18, 1, 1, 1)]
    assert model.make["doors"].value is None


@pytest.mark.parametrize("is_degenerate", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_ranges_agree_with_solving_at_their_ends(seed, is_degenerate):
    model = build_random_lp(seed, is_degenerate=is_degenerate)
    sensitivity = dro.compute_sensitivity(model)
    assert sensitivity.objective == pytest.approx(compute_optimum(model))
    entries = [
        (
            model.cost_shift[model.find_component(row["variable"]).index()],
            row["value"],
            row["cost"],
            row[end],
            side,
        )
        for row in sensitivity.variables
        for end, side in (("cost_lower", -1), ("cost_upper", 1))
    ] + [
        (model.rhs_shift[i], row["dual"], row["rhs"], row[end], side)
        for i, row in enumerate(sensitivity.constraints)
        for end, side in (("rhs_lower", -1), ("rhs_upper", 1))
        if model.row[i].equality or model.row[i].has_lb() != model.row[i].has_ub()
    ]
    for parameter, rate, start, end, side in entries:
        step = side * min(abs(end - start), 1000)
        with shift(parameter, step):
            assert compute_optimum(model) == pytest.approx(sensitivity.objective + rate * step, abs=1e-7)
        if abs(end) < inf and not sensitivity.is_degenerate:
            with shift(parameter, step + side):
                assert abs(compute_optimum(model) - sensitivity.objective - rate * (step + side)) > 1e-7


@pytest.mark.parametrize("is_degenerate", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_derivatives_agree_with_one_sided_differences(seed, is_degenerate):
    model = build_random_lp(seed, is_degenerate=is_degenerate)
    sensitivity = dro.compute_sensitivity(model)
    for row in sensitivity.parameters:
        for name, step in ("left_derivative", -(2**-17)), ("right_derivative", 2**-17):
            with shift(model.find_component(row["parameter"]), step):
                difference = (compute_optimum(model) - sensitivity.objective) / step
            assert row[name] == pytest.approx(difference, rel=1e-3, abs=1e-3), row


def test_a_kink_has_no_derivative():
    row = dro.compute_sensitivity(build_production_model(hours=24)).parameters[0]
    assert (row["derivative"], row["left_derivative"], row["right_derivative"]) == (None, pytest.approx(1), 0)


def test_a_two_sided_row_and_a_nonlinear_function_of_a_parameter():
    model = pyo.ConcreteModel()
    model.rate, model.unused = pyo.Param(initialize=2, mutable=True), pyo.Param(initialize=1, mutable=True)
    model.x = pyo.Var(bounds=(None, 9))
    model.band = pyo.Constraint(expr=(1, model.rate**2 * model.x - 1, 7))
    model.value = pyo.Objective(expr=model.x + 3 * model.rate, sense=pyo.maximize)
    sensitivity = dro.compute_sensitivity(model)
    assert sensitivity.constraints.rows == [("band", 8, 0.25, 8, 2, 36)]
    assert [row["derivative"] for row in sensitivity.parameters] == pytest.approx([3 - 16 / 2**3, 0])


def test_a_model_without_constraints():
    model = pyo.ConcreteModel()
    model.x = pyo.Var(bounds=(1, 5))
    model.cost = pyo.Objective(expr=7 * model.x)
    assert dro.compute_sensitivity(model).variables.rows == [("x", 1, 7, 7, 0, inf)]


def test_errors_name_the_cause():
    model = build_production_model()
    model.order = pyo.Constraint(expr=model.make["doors"] >= 5)
    with pytest.raises(dro.SolveError, match="metal"):
        dro.compute_sensitivity(model)
    model.make["doors"].domain = pyo.Integers
    with pytest.raises(dro.InputError, match=r"make\[doors\] is an integer"):
        dro.compute_sensitivity(model)
