import re
import shutil
import subprocess

import highspy
import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo import gdp, mpec

import dro_lp as dro
from tests.analysis.models import build_production_model, build_random_lp, parametrize_solvers

LABELS = [
    *("a b", "a_b", "A_B", "é", "ü", "e", "東京", "大阪", "x\nend", "=1+1", "'\"\\"),
    *(7, "7", -7, "", "z" * 300, "z" * 301),
]
KEYWORDS = [
    *("bin", "bins", "binary", "binaries", "int", "ints", "integer", "integers", "gen", "gens", "general"),
    *("generals", "semi", "semis", "sos", "sos1", "s1", "bound", "bounds", "free", "inf", "infinity", "end"),
    *("st", "subject", "such", "that", "to", "min", "maximum", "maximise", "lazy", "user", "pwl", "rhs"),
    *("ranges", "marker", "endata", "e", "e1", "sc", "pi", "partial"),
]
ALL_READERS = ("highs", "glpk", "cbc", "scip_direct", "gurobi_direct", "cplex_direct", "xpress")
COMMERCIAL_AND_SCIP = ALL_READERS[3:]


def solve_file(solver, path):
    """Return the optimum that a solver finds with its own reader."""
    if solver == "highs":
        highs = highspy.Highs()
        highs.silent()
        assert highs.readModel(str(path)) != highspy.HighsStatus.kError
        highs.run()
        return highs.getObjectiveValue()
    if solver == "scip_direct":
        model = pytest.importorskip("pyscipopt").Model()
        model.hideOutput()
        model.readProblem(str(path))
        model.optimize()
        return model.getObjVal()
    if solver == "gurobi_direct":
        model = pytest.importorskip("gurobipy").read(str(path))
        model.optimize()
        return model.ObjVal
    if solver == "cplex_direct":
        model = pytest.importorskip("cplex").Cplex(str(path))
        model.solve()
        return model.solution.get_objective_value()
    if solver == "xpress":
        model = pytest.importorskip("xpress").problem()
        model.readProb(str(path))
        model.optimize()
        return model.attributes.objval
    report = path.with_suffix(".txt")
    if solver == "glpk":
        command = ["glpsol", "--lp" if path.suffix == ".lp" else "--freemps", path, "-o", report]
    else:
        command = ["cbc", path, "-preprocess", "off", "solve", "solution", report]
    subprocess.run(command, check=True, capture_output=True, timeout=60)
    return float(re.search(r"(?:Objective:.*=|objective value) +(\S+)", report.read_text())[1])


@parametrize_solvers(*ALL_READERS)
@pytest.mark.parametrize("suffix", [".lp", ".mps"])
@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
def test_any_labels_and_either_sense_are_read_correctly(solver, suffix, sense, tmp_path):
    model, path = pyo.ConcreteModel("two\nlines *\\"), tmp_path / f"model{suffix}"
    model.inflow = pyo.Var(LABELS, bounds=(0, None))
    model.limit = pyo.Constraint(LABELS, rule=lambda m, k: (0.5, m.inflow[k], LABELS.index(k) + 1))
    model.count, model.negative = pyo.Var(within=pyo.Integers), pyo.Var(bounds=(None, -2))
    model.closed = pyo.Var(within=pyo.Binary, bounds=(0, 0))
    model.half = pyo.Constraint(expr=2 * model.count <= 7)
    total = sum(model.inflow.values()) + model.count + model.negative + model.closed + 100
    model.total = pyo.Objective(expr=-int(sense) * total, sense=sense)
    dro.export(model, path)
    expected = sum(range(len(LABELS) + 1)) + 3 - 2 + 100
    assert solve_file(solver, path) == pytest.approx(
        expected if sense == pyo.maximize and suffix == ".lp" else -expected
    )
    assert "inflow(a_b)#2" in path.read_text() and "inflow(u)" in path.read_text()
    assert ("negated_total" in path.read_text()) == (sense == pyo.maximize and suffix == ".mps")
    assert model.total.sense == sense


@parametrize_solvers(*ALL_READERS)
@pytest.mark.parametrize("suffix", [".lp", ".mps"])
def test_keywords_are_usable_as_names(solver, suffix, tmp_path):
    model = pyo.ConcreteModel()
    model.rows = pyo.ConstraintList()
    for keyword in KEYWORDS:
        model.add_component(keyword, pyo.Var(within=pyo.NonNegativeIntegers))
        model.rows.add(2 * model.component(keyword) <= 7)
    model.objective = pyo.Objective(expr=-sum(map(model.component, KEYWORDS)))
    dro.export(model, tmp_path / f"model{suffix}")
    assert solve_file(solver, tmp_path / f"model{suffix}") == pytest.approx(-3 * len(KEYWORDS))


@parametrize_solvers("cbc", *COMMERCIAL_AND_SCIP)
@pytest.mark.parametrize("suffix", [".lp", ".mps"])
def test_every_sos_set_and_member_is_written(solver, suffix, tmp_path):
    model = pyo.ConcreteModel()
    model.x, model.y, model.z = (pyo.Var([1, 2, 3], bounds=(0, 1)) for _ in range(3))
    for name, level in ("x", 1), ("y", 2), ("z", 1):
        model.add_component(f"set_{name}", pyo.SOSConstraint(var=model.component(name), sos=level))
    model.z[1].fix(1)
    model.limit = pyo.Constraint(expr=model.x[1] + model.y[1] <= 2)
    model.objective = pyo.Objective(expr=-sum(j * (model.x[j] + model.y[j]) for j in model.x) - model.z[3])
    dro.export(model, tmp_path / f"model{suffix}")
    assert solve_file(solver, tmp_path / f"model{suffix}") == pytest.approx(-8)
    assert model.z[1].fixed


@parametrize_solvers(*COMMERCIAL_AND_SCIP)
@pytest.mark.parametrize("suffix", [".lp", ".mps"])
def test_quadratic_rows_and_objectives_are_read_correctly(solver, suffix, tmp_path):
    model = pyo.ConcreteModel()
    model.x, model.y, model.z = (pyo.Var(bounds=(-5, 5)) for _ in range(3))
    model.ellipse = pyo.Constraint(expr=model.x**2 + model.x * model.y + model.y**2 <= 3)
    model.objective = pyo.Objective(expr=model.z**2 - 2 * model.z - model.x - model.y)
    dro.export(model, tmp_path / f"model{suffix}")
    assert solve_file(solver, tmp_path / f"model{suffix}") == pytest.approx(-3, abs=1e-4)


@pytest.mark.parametrize("suffix", [".lp", ".mps", ".tex"])
@pytest.mark.parametrize(
    "build_component",
    [
        lambda m: gdp.Disjunction(expr=[[m.make["doors"] <= 1], [m.make["doors"] >= 3]]),
        lambda m: pyo.LogicalConstraint(expr=m.flag),
        lambda m: mpec.Complementarity(expr=mpec.complements(m.make["doors"] >= 0, m.make["windows"] >= 0)),
        lambda m: pyo.Constraint(expr=pyo.exp(m.make["doors"]) <= 1),
        lambda m: pyo.Constraint(expr=np.nan * m.make["doors"] <= 1),
    ],
)
def test_an_unsupported_component_is_named_and_the_old_file_is_kept(build_component, suffix, tmp_path):
    path, model = tmp_path / f"model{suffix}", build_production_model()
    dro.export(model, path)
    expected = path.read_text()
    model.flag = pyo.BooleanVar()
    model.special = build_component(model)
    with pytest.raises(dro.InputError, match="special"):
        dro.export(model, path)
    with pytest.raises(dro.InputError, match="inputs"):
        dro.export(build_production_model(2), path, inputs=[path])
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, expected)]


@pytest.mark.parametrize("name", ["model.txt", "missing/model.lp"])
def test_an_invalid_path_is_named(name, tmp_path):
    with pytest.raises(dro.InputError, match=name):
        dro.export(build_production_model(), tmp_path / name)


def test_latex_shows_the_constraints(tmp_path):
    dro.export(build_production_model(), tmp_path / "model.tex")
    text = (tmp_path / "model.tex").read_text()
    assert r"3\,\text{make}_{\text{doors}} + 2\,\text{make}_{\text{windows}} \le 18" in text
    assert "Maximise profit" in text and "Assembly fits the week" in text and r"\text{make} \ge 0" in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_any_labels(tmp_path):
    labels = [
        *LABELS,
        r"\undefined{",
        "}",
        "$x_1^2$ & 50% #~",
        "[1em]",
        "*",
        "λ ≥ Σ",
        "ça\x00",
        "^^5cundefined",
    ]
    model = build_random_lp(0, 30, 40)
    model.name, model.doc = " ".join(map(str, labels[::-1])), " ".join(map(str, labels))
    model.part = pyo.Block(labels)
    for block in model.part.values():
        block.y = pyo.Var(labels[-3:], within=pyo.Integers, bounds=(-1e-12, 1e30))
        block.limit = pyo.Constraint(
            labels[-9:], rule=lambda b, _: sum(b.y.values()) ** 2 <= 1, doc=model.doc[-90:]
        )
    model.one = pyo.SOSConstraint(var=model.x, sos=1)
    dro.export(model, tmp_path / "model.tex")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "model.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120, check=False)
    assert process.returncode == 0, process.stdout.decode(errors="replace")[-1000:]
    assert (tmp_path / "model.pdf").stat().st_size
