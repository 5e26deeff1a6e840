"""Answers that solvers get wrong while calling them optimal."""

import itertools

import numpy as np
import pyomo.environ as pyo
import pytest

import dro_lp as dro
from tests.campaigns.linear_programs import FAMILIES, solve_and_check_rows
from tests.solvers.lps import (
    build_lp_with_known_optimum,
    build_model,
    build_production_model,
    build_transport_lps,
    dual_solvers,
    lp_solvers,
    milp_solvers,
)


@dual_solvers
@pytest.mark.parametrize(
    ("cost_unit", "quantity_unit"), [(1, 1), (1e-9, 1), (1e12, 1e-9), (1e-9, 1e12), (1e25, 1e25)]
)
def test_values_and_duals_are_in_model_units(solver, cost_unit, quantity_unit):
    m = build_production_model(cost_unit, quantity_unit)
    solution = dro.solve(m, solver)
    assert solution.objective / cost_unit / quantity_unit == pytest.approx(36, rel=1e-11)
    assert [v.value / quantity_unit for v in m.make.values()] == pytest.approx([2, 6], rel=1e-11)
    duals = np.concatenate([solution.duals(row) for row in (m.metal, m.wood, m.assembly)])
    assert duals / cost_unit == pytest.approx([0, 1.5, 1], abs=1e-11)


@lp_solvers
@pytest.mark.parametrize("size", [1e-20, 1e-10, 1e15, 1e22])
def test_huge_and_tiny_coefficients_are_not_dropped(solver, size):
    m = build_production_model()
    doors, windows = m.make.values()
    m.assembly.set_value(size * 3 * doors + size * 2 * windows <= size * 18)
    assert dro.solve(m, solver).objective == pytest.approx(36, rel=1e-11)


@lp_solvers
@pytest.mark.parametrize("units", [0, 9])
def test_known_optima_in_random_units(solver, units):
    for seed in range(150 if solver == "highs" else 8):
        m, value, cost_unit = build_lp_with_known_optimum(seed, 1 + seed % 13, 1 + seed % 17, units)
        assert dro.solve(m, solver).objective / cost_unit == pytest.approx(value, abs=1e-8)


@lp_solvers
@pytest.mark.parametrize(
    ("scale", "offset", "distance"),
    [(1e-9, 0, 1), (1e-6, 0, 1e9), (1e12, 0, 1e-9), (1, 1e9, 1), (1e-9, 1, 1)],
)
def test_small_losses_and_large_offsets(solver, scale, offset, distance):
    rng = np.random.default_rng(1)
    points, loss = rng.random(8) * distance, rng.random(8) * scale + offset
    primal, dual, value = build_transport_lps(
        np.full(8, 1 / 8), loss, abs(points[:, None] - points), 0.02 * distance
    )
    for objective in -dro.solve(primal, solver).objective, dro.solve(dual, solver).objective:
        assert abs(objective - value) <= 1e-9 * scale + 1e-14 * offset


def test_numbers_that_span_many_orders_are_solved_or_rejected():
    rejected = 0
    for seed in range(60):
        rng = np.random.default_rng(seed)
        weight, loss = rng.random(4) ** rng.choice([1, 40]), rng.random(5) ** rng.choice([1, 20])
        cost = rng.random((4, 5)) ** rng.choice([1, 8, 30]) * (1 - np.eye(4, 5))
        *models, value = build_transport_lps(
            weight / weight.sum(), loss, cost, rng.choice([0, 1e-9, 1e-3, 1e6])
        )
        for sign, model in zip((-1, 1), models, strict=True):
            try:
                assert sign * dro.solve(model).objective == pytest.approx(value, abs=1e-7 * loss.max())
            except dro.SolveError:
                rejected += 1
                assert cost[cost > 0].min() < 1e-12
    assert rejected < 12


@lp_solvers
@pytest.mark.parametrize("bound", [1e9, 1e20, 1e30])
def test_huge_inactive_bounds(solver, bound):
    m = build_production_model()
    m.make.setub(bound)
    assert dro.solve(m, solver).objective == pytest.approx(36, rel=1e-11)


def test_wrong_solution_from_solver_is_rejected():
    class RowDroppingSolver(type(pyo.SolverFactory("highs"))):
        def solve(self, model, **arguments):
            model.rows[2, "upper"].deactivate()
            return super().solve(model, **arguments)

    m = build_production_model()
    with pytest.raises(dro.SolveError, match="residual"):
        dro.solve(m, RowDroppingSolver())
    assert m.make["doors"].value is None


def test_loose_solver_tolerances_are_refined():
    options = {"primal_feasibility_tolerance": 1e-2, "dual_feasibility_tolerance": 1e-2}
    rng = np.random.default_rng(2)
    primal, _, value = build_transport_lps(
        np.full(9, 1 / 9), 1 + 1e-3 * rng.random(9), rng.random((9, 9)), 0.2
    )
    assert -dro.solve(primal, options=options).objective == pytest.approx(value, rel=1e-11)


@milp_solvers
@pytest.mark.parametrize("unit", [1e-9, 1, 1e12])
def test_a_milp_has_no_gap(solver, unit):
    rng = np.random.default_rng(3)
    size = rng.integers(1000, 2000, 14)
    profit = (size + 1e-2 * rng.random(14)) * unit
    choices = np.array(list(itertools.product([0, 1], repeat=14)))
    best = (choices @ profit)[choices @ size <= 9000].max()
    m = build_model(-profit, size[None], [0], [9000], np.zeros(14), np.ones(14), range(14))
    solution = dro.solve(m, solver)
    assert -solution.objective == pytest.approx(best, rel=1e-9)
    assert {v.value for v in m.x.values()} == {0, 1}
    assert solution.duals(m.rows) is None


@milp_solvers
@pytest.mark.parametrize("big_m", [1e3, 1e7, 1e9, 1e15])
def test_big_m_fixed_charge(solver, big_m):
    m = pyo.ConcreteModel()
    m.open, m.made, m.bought = (
        pyo.Var(within=pyo.Binary),
        pyo.Var(bounds=(0, None)),
        pyo.Var(bounds=(0, None)),
    )
    m.needs_a_plant = pyo.Constraint(expr=m.made <= big_m * m.open)
    m.demand = pyo.Constraint(expr=m.made + m.bought >= 5)
    m.cost = pyo.Objective(expr=100 * m.open + m.made + 30 * m.bought)
    assert dro.solve(m, solver).objective == pytest.approx(105)


@pytest.mark.parametrize("solver", ["highs", "clarabel"])
@pytest.mark.parametrize("invalid", [np.nan, np.inf])
def test_numbers_that_are_not_finite_are_rejected(solver, invalid):
    m = build_production_model()
    m.broken = pyo.Constraint(expr=invalid * m.make["doors"] <= 1)
    with pytest.raises(dro.InputError, match="broken"):
        dro.solve(m, solver)
    with pytest.raises(dro.InputError, match="objective"):
        dro.solve(build_production_model(cost_unit=invalid), solver)
    m = build_production_model()
    m.hours = np.nan
    with pytest.raises(dro.InputError, match="assembly"):
        dro.solve(m, solver)


@lp_solvers
def test_accuracy_on_a_ray_of_equal_optima(solver):
    x = np.random.default_rng(2).standard_normal((20, 2))
    model = dro.WorstCaseExpectation(x[:, 0] ** 3, dro.DivergenceBall(x, 0, "kl")).dual_model()
    assert dro.solve(model, solver).objective == pytest.approx(np.mean(x[:, 0] ** 3), abs=1e-8)


def draw_square_lp(size=90):
    """A free variable for each dense row, and the point and the duals at which all the rows bind."""
    rng = np.random.default_rng(size)
    return (
        rng.normal(size=(size, size)),
        rng.normal(size=size),
        rng.uniform(1, 2, size),
        np.full(size, np.inf),
    )


def test_large_square_lp_values_and_duals():
    matrix, x, y, infinity = draw_square_lp()
    m = build_model(y @ matrix, matrix, matrix @ x, infinity, -infinity, infinity)
    solution = dro.solve(m)
    assert [v.value for v in m.x.values()] == pytest.approx(x, abs=1e-12)
    assert solution.duals(m.rows) == pytest.approx(y, abs=1e-12)


def test_large_square_lp_with_inactive_row():
    matrix, x, y, infinity = draw_square_lp()
    matrix[1], y[1] = matrix[0], 0
    rhs = matrix @ x - (y == 0)
    assert dro.solve(
        build_model(y @ matrix, matrix, rhs, infinity, -infinity, infinity)
    ).objective == pytest.approx(y @ rhs, rel=1e-11)
    y[2] = -1
    with pytest.raises(dro.SolveError, match="unbounded"):
        dro.solve(build_model(y @ matrix, matrix, rhs, infinity, -infinity, infinity))


@lp_solvers
@pytest.mark.parametrize(
    ("points", "share", "unit"),
    [
        ([[0.68, 1.43, 0.98], [0.69, 2.67, 2.4], [0.41, 2.77, 2.91]], 0.3, 1),
        ([[1.89, 0.05, 0.53], [1.73, 1.32, 0.57], [1.53, 2.92, 2.94]], 0.1, 1e-9),
    ],
)
def test_accuracy_on_a_ray_of_zero_cost_variables(solver, points, share, unit):
    """One distribution on the three points has this mean, so the multipliers of the mean are not unique."""
    mean = np.array([share, 1 - share, 0]) @ points
    problem = dro.WorstCaseExpectation(np.array([2, 1, 1]) * unit, dro.MomentSet(points, mean))
    assert dro.solve(problem.dual_model(), solver).objective / unit == pytest.approx(1 + share, rel=1e-11)


@milp_solvers
def test_a_milp_in_small_units_keeps_its_best_integer(solver):
    samples = [0.1, 1.7, 1.5, 0.6, 1.5, 1.9, 0.7, 1.7]

    def loss(x, xi, maximum=max):
        return 1e-4 * (maximum(xi - x, x - 3 * xi) + abs(xi - x))

    m = pyo.ConcreteModel()
    m.x = pyo.Var(bounds=(-2, 2), domain=pyo.Integers)
    m.cost = dro.worst_case_cvar(
        dro.DivergenceBall(samples, 0.5, "chi2"), lambda xi: loss(m.x, xi, dro.maximum)
    )
    m.objective = pyo.Objective(expr=m.cost.expectation)
    # Each sample weighs more than the tail, so the CVaR is the largest loss.
    best = min(max(loss(x, xi) for xi in samples) for x in range(-2, 3))
    assert dro.solve(m, solver).objective == pytest.approx(best)


@milp_solvers
@pytest.mark.parametrize("draw", FAMILIES)
def test_mixed_magnitudes_match_exact_optima(solver, draw):
    for seed in range(25 if solver == "highs" else 3):
        arrays, expected = draw(np.random.default_rng(seed))
        assert solve_and_check_rows(arrays, solver) == pytest.approx(expected, rel=1e-7, abs=1e-12)


@pytest.mark.parametrize(
    ("family", "seed", "solver"),
    [
        (1, 108, "highs"),
        (1, 144, "highs"),
        (1, 116, "clarabel"),
        (2, 91, "highs"),
        (3, 34, "highs"),
        (3, 45, "highs"),
    ],
)
def test_problems_on_which_the_solver_reports_a_wrong_optimum(family, seed, solver):
    arrays, expected = FAMILIES[family](np.random.default_rng(seed))
    assert solve_and_check_rows(arrays, solver) == pytest.approx(expected, rel=1e-9)


@lp_solvers
def test_dual_transport_lp_with_a_shared_outlier(solver):
    x, y = np.random.default_rng(1).uniform(0, 10, (2, 6, 2)).round(1)
    x[-1, 1] = y[-1, 1] = 1e9
    cost = ((x[:, None] - y) ** 2).sum(axis=2)
    expected = min(cost[range(6), order].mean() for order in itertools.permutations(range(6)))
    m = pyo.ConcreteModel()
    m.u, m.v = pyo.Var(range(6)), pyo.Var(range(6))
    m.within_cost = pyo.Constraint(range(6), range(6), rule=lambda m, i, j: m.u[i] + m.v[j] <= cost[i, j])
    m.objective = pyo.Objective(expr=sum(m.u[i] + m.v[i] for i in range(6)) / 6, sense=pyo.maximize)
    assert dro.solve(m, solver).objective == pytest.approx(expected, rel=1e-9)


@milp_solvers
@pytest.mark.parametrize("big_m", [1e9, 1e12, 1e18])
def test_big_m_row_is_satisfied_exactly(solver, big_m):
    m = build_model([-1, -2], np.array([[73.218, big_m]]), [-np.inf], [big_m], [0, 0], [1, 1], [0, 1])
    assert dro.solve(m, solver).objective == -2


def test_rounding_in_a_row_of_integers_is_not_a_violation():
    m = build_model([-1, -1], np.array([[0.1, 0.2]]), [-np.inf], [0.3], [0, 0], [1, 1], [0, 1])
    assert dro.solve(m).objective == -2


@pytest.mark.parametrize("big_m", [1e8, 1e12])
def test_disjunctive_schedule_with_a_big_m(big_m):
    """One machine: the shortest job first minimises the sum of the completion times."""
    durations = [7, 3, 9, 4, 1]
    pairs = list(itertools.combinations(range(5), 2))
    m = pyo.ConcreteModel()
    m.start, m.precedes = pyo.Var(range(5), within=pyo.NonNegativeReals), pyo.Var(pairs, within=pyo.Binary)
    m.no_overlap = pyo.ConstraintList()
    for i, j in pairs:
        m.no_overlap.add(m.start[i] + durations[i] <= m.start[j] + big_m * (1 - m.precedes[i, j]))
        m.no_overlap.add(m.start[j] + durations[j] <= m.start[i] + big_m * m.precedes[i, j])
    m.total = pyo.Objective(expr=sum(m.start.values()) + sum(durations))
    assert dro.solve(m).objective == pytest.approx(np.cumsum(sorted(durations)).sum())


@lp_solvers
@pytest.mark.parametrize("infinity", [1e20, 1e30, 1e100])
def test_huge_right_hand_side_is_inactive(solver, infinity):
    m = build_model(
        [-1, 0], np.array([[1, 2], [1, -1]]), [-infinity] * 2, [10, infinity], [0, 0], [infinity] * 2
    )
    assert dro.solve(m, solver).objective == pytest.approx(-10, rel=1e-11)


def test_1e30_is_no_bound():
    with pytest.raises(dro.SolveError, match="unbounded"):
        dro.solve(build_model([-1], np.array([[1]]), [0], [1e30], [0], [1e30]))


@milp_solvers
def test_fractional_bound_of_an_integer_variable(solver):
    m = build_model([-1], np.array([[1]]), [1], [np.inf], [0], [100 / 30], [0])
    assert dro.solve(m, solver).objective == -3
