"""Convex quadratic objectives and second-order cones, against closed forms, enumeration and CVXPY."""

import itertools

import cvxpy as cp
import numpy as np
import pyomo.environ as pyo
import pytest

import dro_lp as dro
from dro_lp.solvers.clarabel_solver import Cones, solve_conic_program
from dro_lp.solvers.session import Session
from tests.campaigns.blocks import draw_mixed_magnitude_block
from tests.solvers.lps import COMMERCIAL, get_solve_error, lp_solvers, solvers


def build_cone_model(objective, *constraints, unit=1.0, cost_unit=1.0):
    """x and y are free, and s and t are nonnegative. The rules get them divided by `unit`."""
    m = pyo.ConcreteModel()
    m.x, m.y, m.s, m.t = pyo.Var(), pyo.Var(), pyo.Var(bounds=(0, None)), pyo.Var(bounds=(0, None))
    variables = [variable / unit if unit != 1 else variable for variable in (m.x, m.y, m.s, m.t)]
    m.cost = pyo.Objective(expr=cost_unit * objective(*variables))
    m.rows = pyo.Constraint(range(len(constraints)), rule=lambda _, i: constraints[i](*variables))
    return m


CASES = {
    "ball": (-30.5, lambda x, y, s, t: -3 * x - 4 * y, lambda x, y, s, t: (x - 1) ** 2 + y**2 <= 5.5**2),
    "cone": (
        2,
        lambda x, y, s, t: t,
        lambda x, y, s, t: x**2 + y**2 <= t * t,
        lambda x, y, s, t: 3 * x + 4 * y >= 10,
    ),
    "shifted cone": (1, lambda x, y, s, t: t, lambda x, y, s, t: (t + 1) ** 2 >= (x + y) ** 2 + 4),
    "rotated cone": (
        12,
        lambda x, y, s, t: s + 9 * t,
        lambda x, y, s, t: x**2 <= s * t,
        lambda x, y, s, t: x >= 2,
    ),
    "hyperbola": (12, lambda x, y, s, t: s + 9 * t, lambda x, y, s, t: s * t >= 4),
    "parabola": (
        -8,
        lambda x, y, s, t: y - 4 * x,
        lambda x, y, s, t: y >= (x - s) ** 2,
        lambda x, y, s, t: s <= 1,
    ),
    "cancelling rows": (
        0,
        lambda x, y, s, t: y,
        lambda x, y, s, t: x**2 + 16 <= t * t,
        lambda x, y, s, t: x >= 3,
        lambda x, y, s, t: y >= t - 5,
    ),
    "apex": (0, lambda x, y, s, t: t, lambda x, y, s, t: (x - 1) ** 2 + y**2 <= t * t),
    "objective": (2, lambda x, y, s, t: (x - 2) ** 2 + 1 + (x - y) ** 2, lambda x, y, s, t: x >= 3),
    "zero objective": (0, lambda x, y, s, t: (x - y) ** 2 + (s - 2) ** 2),
}


@solvers("highs", "clarabel")
@pytest.mark.parametrize("case", CASES)
def test_convex_quadratic_models_in_any_units(solver, case):
    expected, *rules = CASES[case]
    for unit, cost_unit in (1, 1), (1e-6, 1), (1e6, 1e-9), (1e9, 1e9):
        m = build_cone_model(*rules, unit=unit, cost_unit=cost_unit)
        assert dro.solve(m, solver).objective / cost_unit == pytest.approx(expected, rel=1e-7, abs=1e-9)


@lp_solvers
@pytest.mark.parametrize("case", ["ball", "cone", "objective"])
def test_every_solver_takes_convex_quadratic_models(solver, case):
    expected, *rules = CASES[case]
    assert dro.solve(build_cone_model(*rules), solver).objective == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "rule",
    [
        lambda x, y, s, t: x * y <= 6,
        lambda x, y, s, t: s * t <= 6,
        lambda x, y, s, t: x**2 <= y**2,
        lambda x, y, s, t: x**2 + y**2 >= 1,
        lambda x, y, s, t: x**2 + y**2 == 1,
        lambda x, y, s, t: x**2 + 3 * x * y + y**2 <= 1,
        lambda x, y, s, t: x**2 <= t**2 + 1,
        lambda x, y, s, t: x**2 <= t**2 + y,
        lambda x, y, s, t: x**2 <= (t - 1) ** 2,
        lambda x, y, s, t: x**2 <= s**2 + t**2,
    ],
)
def test_nonconvex_rows_are_rejected(rule):
    with pytest.raises(dro.InputError, match=r"rows\[0\] is not linear or convex quadratic"):
        dro.solve(build_cone_model(lambda x, y, s, t: t, rule))


def test_sense_decides_whether_a_quadratic_objective_is_convex():
    m = build_cone_model(lambda x, y, s, t: 5 - (x - 2) ** 2)
    with pytest.raises(dro.InputError, match="cost is not linear or convex quadratic"):
        dro.solve(m)
    m.cost.sense = pyo.maximize
    assert (dro.solve(m).objective, m.x.value) == pytest.approx((5, 2))


def test_duals_of_a_quadratic_row_and_objective():
    m = build_cone_model(*CASES["ball"][1:])
    assert dro.solve(m).duals(m.rows) == pytest.approx([-5 / 11])
    m = build_cone_model(*CASES["objective"][1:])
    assert dro.solve(m).duals(m.rows) == pytest.approx([2])


def test_optimum_at_the_apex_is_exactly_zero():
    m = build_cone_model(
        lambda x, y, s, t: t - x / 2 + y / 3,
        lambda x, y, s, t: (x + y) ** 2 + 4 * x**2 <= t**2,
        lambda x, y, s, t: y <= 4,
    )
    assert (dro.solve(m).objective, m.x.value, m.y.value, m.t.value) == (0, 0, 0, 0)


def test_huge_bounds_do_not_set_the_units():
    m = build_cone_model(lambda x, y, s, t: (x - 2) ** 2 + (x + y) ** 2 - y)
    m.x.setub(1e9), m.y.setub(1e12)
    assert dro.solve(m, "clarabel").objective == pytest.approx(1.5, rel=1e-7)


@solvers("highs", "clarabel")
def test_large_constant_does_not_hide_an_error(solver):
    m = build_cone_model(lambda x, y, s, t: (x - 1e4) ** 2 + s, lambda x, y, s, t: x + s >= 1e4 + 3)
    assert dro.solve(m, solver).objective == pytest.approx(2.75, rel=1e-6)


def test_many_tiny_right_hand_sides_do_not_set_the_units():
    m = build_cone_model(*CASES["cone"][1:])
    m.noise = pyo.Constraint(range(1, 40), rule=lambda m, k: m.x + k * m.y >= k * 1e-12)
    assert dro.solve(m).objective == pytest.approx(2, rel=1e-7)


def test_unbounded_quadratic_objective_names_its_ray():
    assert "(x: +1, y: +1)" in str(get_solve_error(build_cone_model(lambda x, y, s, t: (x - y) ** 2 - y)))


def test_infeasible_and_unbounded_cones():
    ball = CASES["ball"][2]
    assert (
        get_solve_error(build_cone_model(lambda x, y, s, t: x, ball, lambda x, y, s, t: y >= 6)).status
        == "infeasible"
    )
    m = build_cone_model(lambda x, y, s, t: x, ball, lambda x, y, s, t: t <= -1)
    assert "the rows 'rows[1]'; the bounds of 't'" in str(get_solve_error(m))
    assert "along the ray (x: -" in str(
        get_solve_error(build_cone_model(lambda x, y, s, t: x, CASES["cone"][2]))
    )


def test_infeasible_cone_with_a_ray_is_not_unbounded():
    m = build_cone_model(lambda x, y, s, t: -s, CASES["ball"][2], lambda x, y, s, t: y >= 6)
    assert get_solve_error(m).status == "infeasible"


def test_parabola_that_is_unbounded_along_no_ray_has_no_optimum():
    assert (
        get_solve_error(build_cone_model(lambda x, y, s, t: x, lambda x, y, s, t: y >= x**2)).status
        == "failed"
    )


def draw_portfolio(seed, count, rank):
    rng = np.random.default_rng(seed)
    factor, returns = 0.05 * rng.normal(size=(rank, count)), rng.uniform(0, 0.02, count)
    m = pyo.ConcreteModel()
    m.weight = pyo.Var(range(count), bounds=(0, 1))
    m.budget = pyo.Constraint(expr=sum(m.weight.values()) == 1)
    weights = np.fromiter(m.weight.values(), object)
    return m, factor, returns, sum(term**2 for term in factor @ weights), returns @ weights


@pytest.mark.parametrize(("seed", "count", "rank"), [(0, 6, 9), (1, 20, 4), (2, 80, 10)])
def test_portfolio_matches_cvxpy(seed, count, rank):
    m, factor, returns, variance, mean = draw_portfolio(seed, count, rank)
    x = cp.Variable(count, nonneg=True)
    m.cost = pyo.Objective(expr=10 * variance - mean)
    problem = cp.Problem(cp.Minimize(10 * cp.sum_squares(factor @ x) - returns @ x), [cp.sum(x) == 1])
    assert dro.solve(m).objective == pytest.approx(problem.solve("CLARABEL"), rel=1e-5)
    m.cost.expr, m.risk = -mean, pyo.Constraint(expr=variance <= 0.07**2)
    problem = cp.Problem(cp.Minimize(-returns @ x), [cp.sum(x) == 1, cp.norm(factor @ x) <= 0.07])
    assert dro.solve(m).objective == pytest.approx(problem.solve("CLARABEL"), rel=1e-5)


@solvers("highs", "glpk", "cbc", "scip_direct", *COMMERCIAL)
def test_integer_cones_match_enumeration(solver):
    m = build_cone_model(
        lambda x, y, s, t: (x - 3.3) ** 2 + (x - 2 * y) ** 2 / 4 - y, lambda x, y, s, t: x**2 + y**2 <= 12
    )
    m.x.domain = m.y.domain = pyo.Integers
    points = itertools.product(range(-4, 5), repeat=2)
    expected = min((x - 3.3) ** 2 + (x - 2 * y) ** 2 / 4 - y for x, y in points if x**2 + y**2 <= 12)
    assert dro.solve(m, solver).objective == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_cardinality_constraint_matches_enumeration(seed):
    m, factor, returns, variance, mean = draw_portfolio(seed, 7, 9)
    m.is_held = pyo.Var(range(7), within=pyo.Binary)
    m.link = pyo.Constraint(range(7), rule=lambda m, j: m.weight[j] <= m.is_held[j])
    m.cardinality = pyo.Constraint(expr=sum(m.is_held.values()) <= 2)
    m.cost = pyo.Objective(expr=variance - mean)

    def minimize_on_pair(i, j):
        difference = factor[:, i] - factor[:, j]
        share = np.clip(
            ((returns[i] - returns[j]) / 2 - difference @ factor[:, j]) / (difference @ difference), 0, 1
        )
        return (
            np.sum((factor[:, j] + share * difference) ** 2) - returns[j] - share * (returns[i] - returns[j])
        )

    expected = min(itertools.starmap(minimize_on_pair, itertools.combinations(range(7), 2)))
    assert dro.solve(m).objective == pytest.approx(expected, rel=1e-6)


def test_cone_without_an_integer_point_is_infeasible():
    m = build_cone_model(lambda x, y, s, t: x, lambda x, y, s, t: (x - 0.5) ** 2 + (y - 0.5) ** 2 <= 0.4)
    m.x.domain = m.y.domain = pyo.Integers
    assert get_solve_error(m).status == "infeasible"


def test_array_entry_point_with_a_semidefinite_cone():
    """The least x with x I ⪰ [[1, 2], [2, 1]] is 3."""
    matrix, rhs = -np.array([[1], [0], [1]]), np.array([-1, -2 * np.sqrt(2), -1])
    solution = solve_conic_program(np.ones(1), matrix, rhs, Cones(semidefinite=[2]))
    assert solution.values == pytest.approx([3], rel=1e-7)


def test_invalid_clarabel_option_is_named():
    with pytest.raises(dro.InputError, match="no_such_option"):
        dro.solve(build_cone_model(*CASES["ball"][1:]), "clarabel", options={"no_such_option": 1})


@pytest.mark.parametrize("seed", [29, 58, 100, 131, 202, 5_000_063, 5_000_252])
def test_cone_program_with_an_outlier_is_solved(seed, monkeypatch):
    """Without the block's own certificate, the model is an ordinary user's cone program."""
    case = draw_mixed_magnitude_block(np.random.default_rng(seed))
    expected = case.closed_forms["moderate"]()
    monkeypatch.setattr(dro, "solve", lambda model, solver, **_: Session(model, solver).solve())
    assert case.lp_methods["textbook"]("highs") == pytest.approx(expected, rel=1e-6)


def draw_cone_program(seed):
    """A program around a chosen optimum, in random units, with huge slacks and huge reduced costs."""
    rng = np.random.default_rng(seed)
    count, row_count, spread = rng.integers(2, 9), rng.integers(1, 9), rng.choice([0, 0, 4, 8])
    huge = 10.0 ** rng.choice([0, 0, 6, 9, 12])

    def draw_sparse(*shape):
        return rng.integers(-4, 5, shape) * (rng.random(shape) < 0.6) * 1.0

    def draw_slacks(size):
        return np.where(rng.random(size) < 0.3, huge, rng.integers(1, 4, size))

    x, y, matrix = abs(draw_sparse(count)), abs(draw_sparse(row_count)), draw_sparse(row_count, count)
    cost, rhs = matrix.T @ y + draw_slacks(count) * (x == 0), matrix @ x - draw_slacks(row_count) * (y == 0)
    m, unit = pyo.ConcreteModel(), 10.0 ** rng.uniform(-spread, spread, count + 1)
    m.x, m.rows = pyo.Var(range(count + 1), bounds=(0, None)), pyo.ConstraintList()
    *variables, t = (variable / float(size) for variable, size in zip(m.x.values(), unit, strict=True))

    def dot(weights):
        return sum(float(weight) * variable for weight, variable in zip(weights, variables, strict=True))

    for row, bound in zip(matrix, rhs, strict=True):
        if row.any():
            m.rows.add(dot(row * (scale := 10 ** rng.uniform(-spread, spread))) >= float(bound * scale))
    # ‖G x + g‖ ≤ t has the price 1, and G x + g = w at the optimum. So has the square of a row of G.
    cone, w = draw_sparse(3, count), rng.integers(1, 5, 3) * 1.0
    m.entry, norm = pyo.Var(range(3)), np.linalg.norm(w)
    for index, (row, constant) in enumerate(zip(cone, w - cone @ x, strict=True)):
        m.rows.add(m.entry[index] == dot(row) + float(constant))
    m.cone, has_square = pyo.Constraint(expr=sum(entry**2 for entry in m.entry.values()) <= t**2), seed % 2
    cost -= cone.T @ w / norm + has_square * 2 * w[0] * cone[0]
    cost_unit = 10 ** rng.uniform(-spread, spread)
    m.cost = pyo.Objective(expr=cost_unit * (dot(cost) + t + has_square * m.entry[0] ** 2))
    return m, cost @ x + norm + has_square * w[0] ** 2, cost_unit


def test_known_optima_of_cone_programs_with_outliers():
    for seed in range(40):
        m, expected, cost_unit = draw_cone_program(seed)
        assert dro.solve(m).objective / cost_unit == pytest.approx(expected, rel=1e-6, abs=1e-6)


def test_huge_right_hand_side_does_not_make_a_cone_infeasible_or_unbounded():
    m = build_cone_model(
        *CASES["cone"][1:], lambda x, y, s, t: 1e12 * s - x <= 3e12, lambda x, y, s, t: t >= y - 1e12
    )
    assert dro.solve(m).objective == pytest.approx(2, rel=1e-7)
