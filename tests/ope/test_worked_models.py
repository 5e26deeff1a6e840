"""The numbers of the worked models of off-policy evaluation."""

import json
import runpy
import shlex

import numpy as np
import pytest

import dro_lp as dro
from tests.answers import DATA, PUBLISHED, ROOT


@pytest.fixture
def load_model(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "models")
    return lambda name: runpy.run_path(str(ROOT / "models" / f"{name}.py"))


def test_bus_engines_from_the_shipped_tables(load_model):
    bus, log = load_model("bus_engines"), dro.read_log(DATA / "bus_engines.csv")
    for case in PUBLISHED["bus_engines"]["cases"]:
        options = {} if case["possible"] else {"possible": None}
        result = bus["build_evaluation"](
            log, bus["replace_from"](case["replace_from"]), radius=0.01, **options
        ).solve()
        assert (result.lower, result.upper) == pytest.approx((-case["upper"], -case["lower"]), rel=1e-6)


def test_bus_engines_by_both_methods_and_by_the_documented_command(load_model, monkeypatch):
    from click.testing import CliRunner

    from dro_lp.cli import main

    by_lp, by_fixed_point, sooner = load_model("bus_engines")["main"]()
    assert by_lp.per_step == pytest.approx(by_fixed_point.per_step, rel=1e-8)
    assert sooner.verdict == "better"
    command = (DATA / "README.md").read_text(encoding="utf-8").split("```sh")[1].split("```")[0]
    monkeypatch.chdir(ROOT)
    run = CliRunner().invoke(main, [*shlex.split(command.replace("\\", ""))[1:], "--json"])
    assert json.loads(run.stdout)["per_step"] == pytest.approx(by_lp.per_step._asdict())


def test_machine_replacement(load_model):
    values, gain = load_model("machine_replacement")["main"]()
    best, historical = (0.2 * case["value"] for case in PUBLISHED["machine_replacement"]["cases"])
    assert values["old rule"][1] == pytest.approx(historical, abs=1e-4)
    assert historical < values["robust policy"][1] <= best + 1e-4
    assert all(sorted(values[name]) == [*values[name]] for name in ("old rule", "robust policy"))
    assert gain.lower < values["robust policy"][1] - historical < gain.upper


@pytest.mark.parametrize("name", ["healthcare", "frozen_lake", "taxi"])
def test_intervals_contain_the_truth_and_narrow(load_model, name):
    truth, results = load_model(name)["main"]()
    assert all(result.lower < truth < result.upper for result in results.values())
    assert (np.diff([result.upper - result.lower for result in results.values()]) < 0).all()


def test_icu_sepsis(load_model):
    published, (lower, truth, upper), (in_sample, out_of_sample) = load_model("icu_sepsis")["main"]()
    known = {case["policy"]: case["value"] for case in PUBLISHED["icu_sepsis"]["cases"]}
    assert published == pytest.approx(known, abs=5e-6)
    assert lower < truth < upper
    assert out_of_sample < known["optimal"] < in_sample


def test_the_talks_figures(load_model, tmp_path):
    ends, rates = load_model("talk_figures")["main"](tmp_path / "talk.png")
    assert (tmp_path / "talk.png").stat().st_size > 10_000
    for (_, kind), (in_trajectories, _) in rates.items():
        assert np.isnan(in_trajectories) if "Theorem" in kind else abs(in_trajectories + 0.5) < 0.05
    for sweeps in ends.values():
        assert (sweeps["trajectories"][..., 0] < 1).all() and (sweeps["trajectories"][:, :3, 1] > 1).all()
