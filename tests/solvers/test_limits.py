"""MIP gaps, limits and incumbents."""

import pickle
import time

import numpy as np
import pyomo.environ as pyo
import pytest

import dro_lp as dro
from dro_lp.solvers.expressions import declare_constraint
from dro_lp.solvers.time_limit import limit_time
from tests.solvers.lps import INSTALLED, build_market_split, build_model, get_solve_error, milp_solvers

RELATIVE_GAP, ABSOLUTE_GAP, NODE_LIMIT, SOLUTION_LIMIT = range(4)
OPTION_NAMES = {
    "highs": ("mip_rel_gap", "mip_abs_gap", "mip_max_nodes", "mip_max_improving_sols"),
    "glpk": ("mipgap", None, None, None),
    "cbc": ("ratioGap", "allowableGap", "maxNodes", "maxSolutions"),
    "scip_direct": ("limits/gap", "limits/absgap", "limits/nodes", "limits/solutions"),
    "gurobi_direct": ("MIPGap", "MIPGapAbs", "NodeLimit", "SolutionLimit"),
    "cplex_direct": (
        "mip_tolerances_mipgap",
        "mip_tolerances_absmipgap",
        "mip_limits_nodes",
        "mip_limits_solutions",
    ),
    "xpress": ("miprelstop", "mipabsstop", "maxnode", "maxmipsol"),
}


def parametrize_option(index):
    cases = [
        (solver, names[index])
        for solver, names in OPTION_NAMES.items()
        if names[index] and solver in INSTALLED
    ]
    return pytest.mark.parametrize(("solver", "option"), cases)


def build_knapsack(constant, unit=1.0):
    """A two-row knapsack, and its optimum less `constant` by dynamic programming."""
    rng = np.random.default_rng(3)
    weights = rng.integers(5, 50, (2, 25))
    profits, capacities = 5 * weights.sum(axis=0) + rng.integers(0, 60, 25), weights.sum(axis=1) // 2
    best = np.zeros(capacities + 1)
    for (first, second), profit in zip(weights.T, profits, strict=True):
        best[first:, second:] = np.maximum(best[first:, second:], best[:-first, :-second] + profit)
    m = build_model(profits * unit, weights, [-np.inf] * 2, capacities, [0] * 25, [1] * 25, range(25))
    m.cost.expr, m.cost.sense = m.cost.expr + (constant - best.max()) * unit, pyo.maximize
    return m


@parametrize_option(RELATIVE_GAP)
def test_relative_gap_includes_the_objective_constant(solver, option):
    assert 95 <= dro.solve(build_knapsack(100), solver, options={option: 0.05}).objective <= 100


@parametrize_option(ABSOLUTE_GAP)
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_absolute_gap_is_in_the_objectives_units(solver, option, unit):
    objective = dro.solve(build_knapsack(100, unit), solver, options={option: 3 * unit}).objective
    assert 97 - 1e-6 <= objective / unit <= 100 + 1e-6


@parametrize_option(ABSOLUTE_GAP)
def test_absolute_gap_ends_the_search(solver, option):
    assert dro.solve(build_market_split(), solver, time_limit=30, options={option: 500}).objective <= 500


def check_incumbent(m, error):
    incumbent = error.incumbent
    assert error.status == "limit" and m.x[0].value is None
    incumbent.load_values()
    assert all(row.body() == pytest.approx(row.upper) for row in m.rows.values())
    assert all(x.value in (0, 1) for x in m.x.values() if x.is_integer())
    assert incumbent.objective == pytest.approx(m.cost())
    return incumbent


@parametrize_option(NODE_LIMIT)
def test_node_limit_has_status_limit(solver, option):
    m = build_market_split()
    m.cost.expr, m.cost.sense = 7 - 1e3 * m.cost.expr, pyo.maximize
    incumbent = check_incumbent(m, get_solve_error(m, solver, options={option: 200}))
    # The relaxation's optimum is 7, and so few nodes do not improve that bound.
    assert incumbent.bound in (pytest.approx(7, abs=1e-3), np.inf)
    assert incumbent.gap == pytest.approx((incumbent.bound - incumbent.objective) / -incumbent.objective)


@parametrize_option(SOLUTION_LIMIT)
def test_solution_limit_has_status_limit(solver, option):
    m = build_market_split()
    check_incumbent(m, get_solve_error(m, solver, options={option: 1}, time_limit=30))


@milp_solvers
def test_time_limit_carries_the_incumbent(solver):
    m = build_market_split()
    error = get_solve_error(m, solver, time_limit=1)
    if error.incumbent is None:
        # A process that overruns its limit is terminated, and reports nothing.
        assert solver in ("glpk", "cbc") and "overran" in str(error)
    else:
        assert check_incumbent(m, error).bound <= 1e-6


def test_pickled_error_keeps_its_status():
    error = pickle.loads(pickle.dumps(get_solve_error(build_market_split(), options={"mip_max_nodes": 1})))
    assert (error.status, error.incumbent) == ("limit", None)


def test_iteration_limit_of_an_lp_has_no_incumbent():
    m = build_market_split()
    m.x.domain = pyo.Reals
    error = get_solve_error(m, options={"simplex_iteration_limit": 1, "presolve": "off"})
    assert (error.status, error.incumbent) == ("limit", None)


class SlowParameter(pyo.Param(mutable=True).__class__):
    """Takes a millisecond to evaluate, and counts its evaluations."""

    call_count = 0

    def __call__(self, exception=True):
        SlowParameter.call_count += 1
        time.sleep(1e-3)
        return 1.0


def test_time_limit_covers_compilation():
    m = pyo.ConcreteModel()
    m.x, m.rhs = pyo.Var(), SlowParameter(mutable=True, initialize=1)
    m.rows = pyo.Constraint(range(5_000), rule=lambda m, _: m.x <= m.rhs)
    assert get_solve_error(m, time_limit=1).status == "limit"
    assert SlowParameter.call_count < 2_500


def test_enclosing_time_limit_covers_building_and_nested_solves():
    m = pyo.ConcreteModel()
    m.x = pyo.Var()
    with pytest.raises(dro.SolveError, match=r"time_limit=0\.05"), limit_time(0.05):

        @declare_constraint(m, range(5_000), doc="A slow rule")
        def rows(m, index):
            time.sleep(1e-4)
            return m.x <= index

    assert len(m.rows) < 5_000
    model = build_market_split()
    with limit_time(0.2):
        assert get_solve_error(model, time_limit=600).status == "limit"
