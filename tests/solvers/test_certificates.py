"""Conflicts of infeasible LPs and rays of unbounded ones, checked by SciPy or by construction."""

import re

import numpy as np
import pyomo.environ as pyo
import pytest
from scipy import sparse
from scipy.optimize import LinearConstraint, milp

from dro_lp.solvers.accuracy import solve_linear_program
from dro_lp.solvers.program import LinearProgram
from dro_lp.solvers.status import ProgramError
from tests.solvers.lps import build_model, get_solve_error, lp_solvers, milp_solvers


def is_feasible(matrix, rhs):
    return milp(
        np.zeros(matrix.shape[1]), constraints=LinearConstraint(matrix, ub=rhs), bounds=(-np.inf, np.inf)
    ).success


@lp_solvers
def test_named_rows_are_an_irreducible_infeasible_set(solver):
    for seed in range(12 if solver == "highs" else 2):
        rng = np.random.default_rng(seed)
        matrix, rhs, infinity = rng.normal(size=(30, 4)), rng.normal(size=30), np.full(30, np.inf)
        row, column = 10.0 ** rng.integers(-6, 7, 30), 10.0 ** rng.integers(-6, 7, 4)
        m = build_model(column, matrix * row[:, None] * column, -infinity, rhs * row, -infinity, infinity)
        rows = list(map(int, re.findall(r"rows\[(\d+)\]", str(get_solve_error(m, solver)))))
        assert not is_feasible(matrix[rows], rhs[rows])
        assert all(
            is_feasible(np.delete(matrix[rows], k, 0), np.delete(rhs[rows], k)) for k in range(len(rows))
        )


def get_conflict(program):
    with pytest.raises(ProgramError) as error:
        solve_linear_program(program)
    assert error.value.status == "infeasible"
    return np.flatnonzero(error.value.multipliers).tolist()


def test_conflict_of_two_rows_that_only_presolve_finds():
    rng, count = np.random.default_rng(0), 6_000
    positions = np.repeat(np.arange(count), 5), rng.integers(0, count // 2, 5 * count)
    matrix = sparse.csr_array((rng.uniform(1, 2, 5 * count), positions))
    matrix = sparse.vstack((matrix, matrix[[7]]))
    activity = matrix @ rng.normal(size=count // 2) + 2 * (np.arange(count + 1) == count)
    assert get_conflict(LinearProgram.from_matrix(1, matrix, activity - 0.1, activity + 0.1)) == [7, count]


@pytest.mark.parametrize("order", [1, -1])
def test_conflict_along_a_long_chain(order):
    """x[k] ≥ x[k − 1] + 1 from x[0] ≥ 1 exceeds the last bound, and every row is needed to show it."""
    count = 8_000
    matrix = (sparse.eye_array(count) - sparse.eye_array(count, k=-1)).tocsr()[::order]
    upper = np.append(np.full(count - 1, np.inf), count - 0.5)
    assert get_conflict(LinearProgram.from_matrix(1, matrix, 1, np.inf, upper=upper)) == list(range(count))


def build_unbounded_model(domain):
    m = pyo.ConcreteModel()
    m.make, m.buy, m.rest = (pyo.Var(within=domain) for _ in range(3))
    m.recipe, m.limit = pyo.Constraint(expr=4 * m.make <= m.buy), pyo.Constraint(expr=m.rest <= 5)
    m.storage = pyo.Constraint(expr=m.buy - 4 * m.make <= 7)
    m.profit = pyo.Objective(expr=9 * m.make - m.buy + m.rest, sense=pyo.maximize)
    return m


@lp_solvers
def test_unbounded_lp_names_its_ray(solver):
    error = get_solve_error(build_unbounded_model(pyo.NonNegativeReals), solver)
    assert error.status == "unbounded" and "(make: +0.25, buy: +1)" in str(error)


@milp_solvers
def test_unbounded_milp_names_its_ray(solver):
    error = get_solve_error(build_unbounded_model(pyo.NonNegativeIntegers), solver, time_limit=20)
    assert error.status == "unbounded" and "(make: +0.25, buy: +1)" in str(error)


def test_milp_with_an_unbounded_relaxation_and_no_integer_point_is_infeasible():
    m = build_unbounded_model(pyo.NonNegativeIntegers)
    m.parity = pyo.Constraint(expr=2 * m.rest == 3)
    assert get_solve_error(m).status == "infeasible"
