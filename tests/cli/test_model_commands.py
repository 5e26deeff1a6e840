import json

import pytest
from click.testing import CliRunner

import dro_lp as dro
from dro_lp.cli import main
from tests.analysis import formulations
from tests.analysis.models import INSTALLED_SOLVERS, build_production_model


@pytest.fixture(autouse=True)
def model_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dro.export(model := build_production_model(), "model.lp")
    model.metal.deactivate()
    dro.export(model, "relaxed.lp")
    dro.export(build_production_model(hours=-1), "infeasible.lp")
    (tmp_path / "malformed.lp").write_text("maximize\n x +\nend")


def run_command(command, exit_code=0):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout) if "--json" in command else result.output


def test_solve_tabulates_several_solvers():
    solvers = [name for name in ("highs", "glpk", "cbc") if name in INSTALLED_SOLVERS]
    record = run_command(
        f"solve model.lp --solver {' --solver '.join(solvers)} --values --sensitivity --json"
    )
    assert [(row["solver"], row["objective"]) for row in record["results"]] == [
        (name, pytest.approx(36)) for name in solvers
    ]
    assert (
        max(row[name] for row in record["results"] for name in ("primal_residual", "dual_residual", "gap"))
        < 1e-9
    )
    assert record["values"] == {"make[doors]": 2, "make[windows]": 6}
    assert record["constraints"][0]["rhs_upper"] == "inf"
    assert "make[windows]" in run_command("solve model.lp --values")


def test_solve_reports_an_infeasible_model():
    assert "assembly" in run_command("solve infeasible.lp", 1)
    assert run_command("solve infeasible.lp --json", 1)["results"][0]["status"] == "infeasible"


def test_describe():
    assert "3 make[doors] + 2 make[windows] ≤ 18" in run_command("describe model.lp")
    assert run_command("describe model.lp --json")["variables"][0]["count"] == 2


def test_dual_writes_a_file_that_is_proved_dual():
    assert run_command("dual model.lp dual.lp --json")["variables"] == 3
    assert run_command("solve dual.lp --json")["results"][0]["objective"] == pytest.approx(36)
    assert "Equivalent" in run_command("check-equivalence model.lp dual.lp --dual")
    assert "negated" in run_command("dual dual.lp primal.mps")


def test_check_equivalence_has_one_exit_code_for_each_status():
    for is_compact in False, True:
        dro.export(formulations.build_norm_ball(3, is_compact), f"ball{is_compact:d}.mps")
    assert run_command("check-equivalence ball0.mps ball1.mps --variable x --json")["status"] == "equivalent"
    record = run_command("check-equivalence model.lp relaxed.lp --json", 1)
    assert record["counterexample"]["violations"] == [{"constraint": "metal", "violation": 2}]
    assert "Undecided" in run_command("check-equivalence ball0.mps ball1.mps --time-limit 0", 3)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("solve malformed.lp", "malformed.lp:"),
        ("describe missing.mps", "missing.mps"),
        ("solve model.lp --solver unknown", "unknown"),
        ("dual model.lp model.lp", "inputs"),
        ("check-equivalence model.lp relaxed.lp --variable make=other", "'other'"),
    ],
)
def test_invalid_input_exits_with_2(command, message):
    assert message in run_command(command, 2)
