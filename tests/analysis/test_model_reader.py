import gzip

import pyomo.environ as pyo
import pytest

import dro_lp as dro
from tests.analysis.models import build_production_model, build_random_lp

LP_TEXT = """\\ café
Maximize
 profit: 3 x + 2 y(a,1) + 4
Subject To
 x: x + y(a,1) <= 4.5
 name: x - y(a,1) >= -2
 name: x <= 3.5
General
 x
End
"""
MPS_TEXT = """NAME test
ROWS
 N cost
 L limit
COLUMNS
 x cost -1 limit 1
 y cost -2 limit 1
RHS
 rhs limit 4
RANGES
 range limit 3
BOUNDS
 UP bound y 3
ENDATA
"""


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("model.lp", LP_TEXT.encode()),
        ("MODEL.LP", LP_TEXT.replace("\n", "\r\n").encode("utf-8-sig")),
        ("model.lp", LP_TEXT.encode("cp1252")),
        ("modèle.lp.gz", gzip.compress(LP_TEXT.encode())),
    ],
)
def test_an_lp_file_keeps_its_names(name, data, tmp_path):
    (tmp_path / name).write_bytes(data)
    model = dro.read_model(tmp_path / name)
    assert dro.solve(model).objective == pytest.approx(16)
    assert (model.x.value, model.y["a", 1].value) == pytest.approx((3, 1.5))
    assert list(model.component_map(pyo.Constraint)) == ["x_2", "name_2", "name_3"]


def test_an_mps_file_keeps_its_ranges(tmp_path):
    (tmp_path / "model.mps").write_text(MPS_TEXT)
    model = dro.read_model(tmp_path / "model.mps")
    assert (model.limit.lb, model.limit.ub, dro.solve(model).objective) == (1, 4, -7)


def test_a_fractional_bound_of_an_integer_variable_is_kept(tmp_path):
    (tmp_path / "model.mps").write_text(MPS_TEXT.replace("UP bound y 3", "UI bound y 2.5"))
    model = dro.read_model(tmp_path / "model.mps")
    assert (model.y.bounds, dro.solve(model).objective) == ((0, 2.5), -6)


@pytest.mark.parametrize("seed", [1, 2, 4])
@pytest.mark.parametrize("suffix", [".lp", ".mps"])
def test_an_exported_model_reads_back_equivalent(seed, suffix, tmp_path):
    model = build_random_lp(seed)
    model.cost.expr, model.cost.sense = int(model.cost.sense) * model.cost.expr, pyo.minimize
    model.x[2].domain = pyo.Integers
    dro.export(model, tmp_path / f"model{suffix}")
    result = dro.check_equivalence(model, dro.read_model(tmp_path / f"model{suffix}"))
    assert result.ok and len(result.shared_variables) == len(model.x)


@pytest.mark.parametrize("suffix", [".lp", ".mps"])
def test_a_quadratic_objective_reads_back(suffix, tmp_path):
    model = build_production_model()
    doors, windows = model.make.values()
    model.profit.expr, model.profit.sense = doors**2 + 3 * windows**2 + doors * windows - doors, pyo.minimize
    dro.export(model, tmp_path / f"model{suffix}")
    copy = dro.read_model(tmp_path / f"model{suffix}")
    copy.make.set_values({"doors": 2, "windows": 5})
    assert pyo.value(copy.objective) == 4 + 75 + 10 - 2


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("model.lp", "", "no variables"),
        ("model.lp", LP_TEXT.replace("Subject", "Subjcet"), r"(?s)model\.lp:4.*Subjcet"),
        ("model.lp", LP_TEXT.removesuffix("End\n"), "end"),
        ("model.lp", LP_TEXT.replace("x <= 3.5", "x + 1 <= 3.5"), "constant on the left"),
        (
            "model.lp",
            LP_TEXT.replace("General", "Bounds\n 1 <= x <= 3\nSemi-continuous"),
            "x is semi-continuous",
        ),
        ("model.lp", LP_TEXT.replace("General\n x", "SOS\n s: S1:: x:1"), "SOS"),
        ("model.mps", MPS_TEXT.replace("-2 limit", "-2 limti"), "limti"),
        ("model.mps", MPS_TEXT.replace("limit 4", "limit 4,5"), "4,5"),
        ("model.mps", MPS_TEXT.removesuffix("ENDATA\n"), "BOUNDS"),
        ("model.mps.gz", MPS_TEXT, "gzip"),
        ("model.txt", MPS_TEXT, r"\.lp, \.mps"),
    ],
)
def test_a_malformed_file_names_the_cause(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(dro.InputError, match=message) as error:
        dro.read_model(tmp_path / name)
    assert str(tmp_path / name) in str(error.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(dro.InputError, match=r"missing\.lp: No such file"):
        dro.read_model(tmp_path / "missing.lp")
