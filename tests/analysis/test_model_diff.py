import pyomo.environ as pyo
import pytest

import dro_lp as dro
from tests.analysis.models import build_production_model


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda m: m.metal.set_value(m.make["doors"] + 1 <= 5), []),
        (
            lambda m: m.hours.set_value(20),
            [("parameter", "hours", "value", 18, 20), ("constraint", "assembly", "upper bound", 18, 20)],
        ),
        (lambda m: m.metal.deactivate(), [("constraint", "metal", "removed", "make[doors] <= 4", None)]),
        (lambda m: m.make["doors"].setlb(1), [("variable", "make[doors]", "lower bound", 0, 1)]),
        (
            lambda m: setattr(m.make["doors"], "domain", pyo.NonNegativeIntegers),
            [("variable", "make[doors]", "domain", "continuous", "integer")],
        ),
        (
            lambda m: m.profit.set_sense(pyo.minimize),
            [("objective", "profit", "sense", "maximise", "minimise")],
        ),
        (
            lambda m: m.metal.set_value(m.make["doors"] + m.make["windows"] ** 2 <= 4),
            [("constraint", "metal", "coefficient of make[windows]*make[windows]", 0, 1)],
        ),
        (
            lambda m: m.metal.set_value(m.make["doors"] + pyo.exp(m.make["doors"]) <= 4),
            [("constraint", "metal", "nonlinear part", None, "exp(make[doors])")],
        ),
        (
            lambda m: m.add_component("y", pyo.Var(bounds=(0, 2))),
            [("variable", "y", "added", None, "0 ≤ continuous ≤ 2")],
        ),
    ],
)
def test_each_change_is_listed(edit, expected):
    edit(after := build_production_model())
    difference = dro.diff_models(build_production_model(), after)
    assert difference.changes.rows == expected
    assert bool(difference) == bool(expected) == (str(difference) != "No differences.")


def test_a_component_that_cannot_be_compared_is_rejected():
    after = build_production_model()
    after.flag = pyo.BooleanVar()
    after.rule = pyo.LogicalConstraint(expr=after.flag)
    with pytest.raises(dro.InputError, match="rule"):
        dro.diff_models(build_production_model(), after)
