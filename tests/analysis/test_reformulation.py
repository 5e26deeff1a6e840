import numpy as np
import pyomo.environ as pyo
import pytest

import dro_lp as dro
from dro_lp.analysis.formulation_check import Reference, verify_formulation
from dro_lp.solvers.config import SolverConfig
from tests.analysis import formulations
from tests.analysis.models import build_production_model


def build_newsvendor(radius, size, has_support=True):
    """The dual of a Wasserstein newsvendor. Without its support it is right only for small radii."""
    model, demands = pyo.ConcreteModel(), [20, 35, 40, 55, 70][:size]
    model.order, model.price, model.gain = (
        pyo.Var(bounds=(10, 70)),
        pyo.Var(bounds=(0, None)),
        pyo.Var(demands),
    )
    model.covers = pyo.ConstraintList()
    for demand in demands:
        for point in (0, demand, 100) if has_support else [demand]:
            for slope in -1, 3:
                model.covers.add(
                    model.gain[demand] >= slope * (point - model.order) - abs(point - demand) * model.price
                )
    model.price.setlb(0 if has_support else 3)
    model.cost = pyo.Objective(expr=radius * model.price + sum(model.gain.values()) / size)
    return model


def test_a_dual_that_ignores_the_support_is_shrunk_to_a_small_case():
    def build_candidate(radius, size):
        return build_newsvendor(radius, size, has_support=False)

    result = dro.check_reformulation(
        build_newsvendor, build_candidate, {"radius": (0, 50), "size": [2, 3, 5]}, ["order"]
    )
    assert result.status == "different" and not result.ok
    parameters = result.counterexample.parameters
    assert parameters["size"] == 2 and 0 < parameters["radius"] <= 2
    assert (
        dro.check_equivalence(build_newsvendor(**parameters), build_candidate(**parameters), "order").status
        == "different"
    )
    assert "size=2" in str(result)


def test_a_right_reformulation_passes_every_instance():
    result = dro.check_reformulation(
        lambda size, seed: formulations.build_norm_ball(size, False, seed),
        lambda size, seed: formulations.build_norm_ball(size, True, seed),
        {"size": [1, 2, 3], "seed": range(3)},
        lambda reference, candidate: [(reference.x, candidate.x)],
    )
    assert result.ok and "9 of 9 instances" in str(result)


def test_an_array_is_shrunk_entry_by_entry():
    def build_model(cost):
        model = pyo.ConcreteModel()
        model.x = pyo.Var(range(4), bounds=(0, 1))
        model.cost = pyo.Objective(expr=sum(cost[j] * model.x[j] for j in range(4)))
        return model

    def build_candidate(cost):
        cost[2] = abs(cost[2])
        return build_model(cost)

    result = dro.check_reformulation(build_model, build_candidate, {"cost": (np.full(4, -5), 5)})
    assert np.sign(result.counterexample.parameters["cost"]).tolist() == [0, 0, -1, 0]


def test_the_time_limit_gives_undecided():
    result = dro.check_reformulation(
        build_production_model, build_production_model, {"hours": (1, 9)}, time_limit=0
    )
    assert result.status == "undecided"


@pytest.mark.parametrize(
    ("builder", "parameters", "message"),
    [
        (build_production_model, {"huors": (0, 1)}, "huors"),
        (build_production_model, {"hours": (2, 1)}, "low <= high"),
        (build_production_model, {"hours": []}, "nonempty list"),
        (build_production_model, {"hours": 3}, "tuple"),
        (build_newsvendor, {"hours": (0, 1)}, "radius"),
        (lambda hours: None, {"hours": (0, 1)}, "got NoneType"),
        (build_production_model(), {"hours": (0, 1)}, "function that returns"),
    ],
)
def test_invalid_input_names_the_cause(builder, parameters, message):
    with pytest.raises(dro.InputError, match=message):
        dro.check_reformulation(build_production_model, builder, parameters)


def verify_production(model):
    def build_reference(hours):
        return Reference(min(2.5 * hours, 18 + hours, 42), 1e-6, [lambda: build_production_model(hours)])

    return verify_formulation(model, build_reference, SolverConfig(), {"hours": 18}, {"hours": (0, 40)})


def test_verification_rejects_a_model_with_the_right_optimum_and_a_missing_row():
    model = build_production_model()
    assert [check.ok for check in verify_production(model).checks] == [True]
    model.metal.deactivate()
    report = verify_production(model)
    assert (report.value, [check.ok for check in report.checks]) == (36, [False])


def test_verification_varies_the_arguments_of_a_builder():
    def build_constant(hours):
        model = pyo.ConcreteModel()
        model.value = pyo.Var(bounds=(None, min(2.5 * hours, 18 + hours)))
        model.objective = pyo.Objective(expr=model.value, sense=pyo.maximize)
        return model

    assert all(check.ok for check in verify_production(build_production_model).checks)
    assert "Only the optimal value" in verify_production(build_constant(18)).notes[0]
    report = verify_production(build_constant)
    assert (report.value, [check.ok for check in report.checks]) == (36, [False])
    assert "expected 42" in report.notes[0]
