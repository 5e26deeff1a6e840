"""Choosing a solver, and how a solve ends when it is not optimal."""

import multiprocessing
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pyomo.environ as pyo
import pytest

import dro_lp as dro
from dro_lp.solvers.session import Session
from tests.answers import ROOT
from tests.solvers.lps import (
    build_lp_with_known_optimum,
    build_market_split,
    build_production_model,
    every_solver,
    get_solve_error,
    lp_solvers,
    milp_solvers,
    solvers,
)


@lp_solvers
def test_an_infeasible_model_names_its_conflict_and_keeps_its_values(solver):
    m = build_production_model(quantity_unit=1e-9)
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    dro.solve(m, solver)
    before = m.make.extract_values()
    m.order = pyo.Constraint(expr=m.make["windows"] >= 7e-9)
    error = get_solve_error(m, solver)
    assert error.status == "infeasible"
    assert "the rows 'wood', 'order'." in str(error)
    assert m.make.extract_values() == before
    assert m.make["doors"].stale and not m.dual and dro.describe(m).binding is None


@milp_solvers
def test_conflicts_with_bounds_empty_rows_and_integers(solver):
    m = build_production_model()
    m.make["doors"].setlb(5)
    assert "the rows 'metal'; the bounds of 'make[doors]'" in str(get_solve_error(m, solver))
    m.make["doors"].setub(1)
    assert "hold: the bounds of 'make[doors]'" in str(get_solve_error(m, solver))
    m = build_production_model()
    m.empty = pyo.Constraint(expr=0 * m.make["doors"] >= m.hours)
    assert "'empty'" in str(get_solve_error(m, solver))
    m = build_production_model()
    m.make.domain = pyo.NonNegativeIntegers
    m.half = pyo.Constraint(expr=2 * m.make["doors"] == 1)
    assert "fractional" in str(get_solve_error(m, solver))


@lp_solvers
def test_an_unbounded_model_loads_nothing(solver):
    m = build_production_model(cost_unit=1e-9)
    m.wood.deactivate(), m.assembly.deactivate()
    assert get_solve_error(m, solver).status == "unbounded"
    assert m.make["doors"].value is None


@milp_solvers
def test_a_time_limit_is_an_error_and_loads_nothing(solver):
    m = build_market_split()
    assert get_solve_error(m, solver, time_limit=0.3).status == "limit"
    assert m.x[0].value is None


@solvers("glpk")
def test_a_time_limit_ends_a_program_that_ignores_it(solver, tmp_path):
    script = tmp_path / "glpsol"
    script.write_text('#!/bin/sh\n[ "$1" = --version ] && exec glpsol --version\nexec sleep 600\n')
    script.chmod(0o755)
    cycling = pyo.SolverFactory(solver, executable=str(script))
    assert get_solve_error(build_production_model(), cycling, time_limit=0.3).status == "limit"


@solvers("scip_direct")
def test_a_long_log_does_not_block_the_solver(solver):
    script = f"""
import dro_lp as dro
from tests.solvers.lps import build_market_split
dro.solve(build_market_split(), "{solver}", time_limit=2, options={{"display/freq": 1}})
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert "stopped at a limit" in run.stderr


def test_a_time_limit_starts_anew_for_each_solve():
    session = Session(build_production_model(), time_limit=0.5)
    session.solve()
    time.sleep(0.55)
    assert session.solve().objective == pytest.approx(36)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"no_such_option": 1}}, "no_such_option"),
        ({"options": {"presolve": "sometimes"}}, "presolve"),
        ({"options": {"threads": [1]}}, "threads"),
        ({"options": "presolve=off"}, "options"),
        ({"time_limit": -1}, "time_limit"),
        ({"solver": "no_such_solver"}, "not installed. Choose one of: highs"),
        ({"solver": None}, "got NoneType"),
    ],
)
def test_invalid_settings_are_named(settings, message):
    with pytest.raises(dro.InputError, match=message):
        dro.solve(build_production_model(), **settings)


@milp_solvers
def test_a_solver_object_works_and_keeps_its_options(solver):
    solver_object = pyo.SolverFactory(solver)
    assert dro.solve(build_production_model(), solver_object, time_limit=20).objective == pytest.approx(36)
    assert not dict(solver_object.options)


@solvers("cbc")
def test_native_options_reach_the_solver(solver):
    assert get_solve_error(build_market_split(), solver, options={"maxNodes": 3}).status == "limit"


@pytest.mark.parametrize("algorithm", ["primal", "dual", "interior"])
def test_every_algorithm_gives_the_optimum(algorithm):
    m, value, _ = build_lp_with_known_optimum(5, 30, 40)
    assert Session(m, algorithm=algorithm).solve().objective == pytest.approx(value)


def test_installed_solvers_starts_with_highs():
    first = dro.installed_solvers()[0]
    assert (first["name"], first["gives duals"]) == ("highs", True)
    assert first["version"].startswith("1.")


@lp_solvers
def test_nothing_is_printed_or_logged(solver, capfd, caplog):
    m = build_production_model()
    dro.solve(m, solver)
    m.hours = -1
    get_solve_error(m, solver)
    with pytest.raises(dro.InputError):
        dro.solve(m, "no_such_solver")
    assert capfd.readouterr() == ("", "")
    assert not caplog.records


@lp_solvers
def test_threads_solve_at_once(solver):
    with ThreadPoolExecutor(4) as pool:
        values = pool.map(
            lambda cost_unit: dro.solve(build_production_model(cost_unit), solver).objective, range(1, 13)
        )
    assert list(values) == pytest.approx([36 * cost_unit for cost_unit in range(1, 13)])


def test_small_solve_leaves_the_number_of_highs_threads_free():
    def solve_twice():
        dro.solve(build_production_model())
        return dro.solve(build_production_model(), "appsi_highs", options={"threads": 3}).objective

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(solve_twice).result() == pytest.approx(36)


def solve_with_threads(threads):
    m = build_production_model()
    m.make.domain = pyo.NonNegativeIntegers
    return dro.solve(m, options={"threads": threads}).objective


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_threads_may_change_and_a_fork_does_not_hang():
    assert [solve_with_threads(count) for count in (1, 4, 2)] == [36] * 3
    child = multiprocessing.get_context("fork").Process(target=solve_with_threads, args=[4], daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0


INTERRUPTED = """
import signal, sys, time
import dro_lp as dro
from tests.solvers.lps import build_market_split, build_production_model
signal.signal(signal.SIGINT, signal.default_int_handler)
model = build_market_split()
dro.solve(build_production_model(), sys.argv[1])
try:
    print("solving", flush=True)
    dro.solve(model, sys.argv[1])
except KeyboardInterrupt:
    before = time.process_time()
    time.sleep(0.3)
    state = "busy" if time.process_time() - before > 0.03 else "idle"
    print(model.x[0].value, state, dro.solve(build_production_model()).objective)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@every_solver
def test_ctrl_c_stops_a_long_solve(solver):
    with subprocess.Popen(
        [sys.executable, "-c", INTERRUPTED, solver], cwd=ROOT, stdout=subprocess.PIPE, text=True
    ) as child:
        try:
            child.stdout.readline()
            time.sleep(0.5)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=30)[0] == "None idle 36.0\n"
        finally:
            child.kill()


def test_ssl_can_be_imported_after_probing_the_solvers():
    code = "import dro_lp; solvers = dro_lp.installed_solvers(); import ssl; print(solvers[0]['name'])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "highs"
