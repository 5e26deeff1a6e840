"""Whatever Pyomo lets a modeller write, and every edit between solves."""

import numpy as np
import pyomo.environ as pyo
import pytest

import dro_lp as dro
from dro_lp.solvers.session import Session
from tests.solvers.lps import (
    build_lp_with_known_optimum,
    build_production_model,
    dual_solvers,
    get_solve_error,
    lp_solvers,
)


@lp_solvers
def test_every_way_to_write_a_linear_row(solver):
    m = pyo.ConcreteModel()
    m.p = pyo.Param(initialize=2, mutable=True)
    m.x, m.fixed = pyo.Var(range(6)), pyo.Var(initialize=3)
    m.fixed.fix()
    m.twice = pyo.Expression(expr=m.x[0] + m.x[0])
    m.part = pyo.Block([1, 2])
    m.part[1].named = pyo.Constraint(expr=m.twice <= 2)
    m.part[2].off = pyo.Constraint(expr=m.x[0] ** 2 <= -1)
    m.part[2].deactivate()
    m.ranged = pyo.Constraint(expr=(-m.p, m.x[1] + 1, m.p + 1))
    m.product = pyo.Constraint(expr=m.fixed * m.x[2] <= m.fixed**2)
    m.both_sides = pyo.Constraint(expr=-(m.x[3] - m.x[0]) / m.p >= m.x[0] - np.float64(2.5))
    m.equal = pyo.Constraint(expr=m.p * (m.x[4] - 1) * np.int64(2) == 16)
    deep = m.x[5]
    for _ in range(2000):
        deep = -(1 - deep) + 1.0 * m.p / 2
    m.deep = pyo.Constraint(expr=deep <= 6)
    m.no_limit = pyo.Constraint(expr=m.x[0] <= np.inf)
    m.total = pyo.Objective(expr=sum(m.x.values()) + m.x[0] + m.fixed + 10, sense=pyo.maximize)
    assert dro.solve(m, solver).objective == pytest.approx(35)
    assert [v.value for v in m.x.values()] == pytest.approx([1, 2, 3, 4, 5, 6])


@dual_solvers
@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
def test_duals_match_finite_differences(solver, sense):
    m = pyo.ConcreteModel()
    m.b, m.x = pyo.Param(range(5), initialize=1, mutable=True), pyo.Var(range(5))
    rows = [
        m.x[0] >= m.b[0],
        -m.x[1] <= m.b[1],
        m.b[2] == 2 * m.x[2],
        (m.b[3], m.x[3], 9),
        (-9, -m.x[4], m.b[4]),
    ]
    m.rows = pyo.Constraint(range(5), rule=lambda m, i: rows[i])
    m.cost = pyo.Objective(expr=int(sense) * sum((i + 1) * m.x[i] for i in range(5)), sense=sense)
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    solution = dro.solve(m, solver)
    assert [m.dual[row] for row in m.rows.values()] == list(solution.duals(m.rows))
    for i, dual in enumerate(solution.duals(m.rows)):
        m.b[i] = 1.5
        assert dro.solve(m).objective - solution.objective == pytest.approx(dual / 2)
        m.b[i] = 1


@lp_solvers
def test_a_variable_in_no_row_gets_a_value_within_its_bounds(solver):
    m = build_production_model()
    m.unused, m.integer = pyo.Var(), pyo.Var(within=pyo.Integers, bounds=(2.5, 9))
    dro.solve(m, solver)
    assert (m.unused.value, m.integer.value) == (0, 3)


@lp_solvers
def test_models_without_an_objective_rows_or_variables(solver):
    m = build_production_model()
    m.profit.deactivate()
    m.some = pyo.Constraint(expr=m.make["doors"] >= 4)
    assert (dro.solve(m, solver).objective, m.make["doors"].value) == (0, pytest.approx(4))
    m = pyo.ConcreteModel()
    m.cost = pyo.Objective(expr=7)
    assert dro.solve(m, solver).objective == 7
    m.x = pyo.Var(bounds=(2, 3))
    m.cost.expr = m.x
    assert dro.solve(m, solver).objective == 2


@pytest.mark.parametrize("seed", range(20))
def test_a_session_follows_every_edit(seed):
    rng = np.random.default_rng(seed)
    m, _, _ = build_lp_with_known_optimum(seed)
    m.x.setlb(-10), m.x.setub(10)
    m.p, m.more, m.extra = (
        pyo.Param(initialize=1, mutable=True),
        pyo.ConstraintList(),
        pyo.VarList(bounds=(0, 3)),
    )
    m.named = pyo.Expression(expr=m.x[0])
    m.live = pyo.Constraint(expr=m.p * m.x[1] + m.named <= 40)
    session = Session(m)
    for _ in range(15):
        x, row = m.x[int(rng.integers(12))], m.rows[int(rng.integers(8))]
        match rng.integers(8):
            case 0:
                m.more.add(x + m.x[2] <= 8 + rng.random())
            case 1:
                row.deactivate()
            case 2:
                row.activate()
            case 3:
                row.set_value((row.lower, row.body + m.extra.add(), row.upper))
            case 4:
                m.p = rng.normal() * 5
            case 5:
                m.named.expr = 5 * x
            case 6:
                x.unfix() if x.fixed else x.fix(x.value or 0)
            case 7:
                m.cost.expr += rng.normal() * x
        copy = m.clone()
        status = pyo.SolverFactory("highs").solve(copy, load_solutions=False).solver.termination_condition
        if status == "optimal":
            pyo.SolverFactory("highs").solve(copy)
            assert session.solve().objective == pytest.approx(copy.cost(), abs=1e-7)
        else:
            with pytest.raises(dro.SolveError):
                session.solve()


def test_large_model_follows_parameters_and_fixed_variables():
    """The first compilation of this many rows is by Pyomo's compiler, and the later ones by its visitor."""
    m = pyo.ConcreteModel()
    m.x, m.shift = pyo.Var(range(300)), pyo.Var(initialize=1)
    m.slope = pyo.Param(initialize=1, mutable=True)
    m.shift.fix()
    m.plain = pyo.Constraint(range(150), rule=lambda m, i: (i, m.x[i] - m.shift, i + 1))
    m.scaled = pyo.Constraint(range(150, 300), rule=lambda m, i: m.slope * m.x[i] >= i)
    m.total = pyo.Objective(expr=sum(m.x.values()))
    session = Session(m)
    for m.slope, m.shift.value in (1, 1), (2, 1), (2, 5), (4, -3):
        expected = sum(range(150)) + 150 * m.shift.value + sum(range(150, 300)) / m.slope.value
        assert session.solve().objective == pytest.approx(expected, rel=1e-12)


def test_invalid_components_are_named():
    m = build_production_model()
    m.second = pyo.Objective(expr=m.make["doors"])
    with pytest.raises(dro.InputError, match="profit, second"):
        dro.solve(m)
    m = build_production_model()
    m.unset = pyo.Param(mutable=True)
    m.uses_it = pyo.Constraint(expr=m.unset * m.make["doors"] <= 1)
    with pytest.raises(dro.InputError, match="uses_it"):
        dro.solve(m)
    m = build_production_model()
    m.make["doors"].fix()
    with pytest.raises(dro.InputError, match=r"make\[doors\] is fixed at None"):
        dro.solve(m)
    for not_a_model in "model.lp", pyo.AbstractModel():
        with pytest.raises(dro.InputError, match="Expected model"):
            dro.solve(not_a_model)


def test_only_parameters_changed_matches_a_new_solve():
    m = build_production_model()
    session = Session(m)
    session.solve()
    for hours in 12, 15, 21:
        m.hours = hours
        assert session.solve(only_parameters_changed=True).objective == dro.solve(m.clone()).objective


def test_product_with_a_fixed_member_of_the_same_variable():
    m = pyo.ConcreteModel()
    m.x = pyo.Var([0, 1])
    m.x[0].fix(2)
    m.limit, m.product = pyo.Constraint(expr=m.x[1] <= 4), pyo.Constraint(expr=m.x[0] * m.x[1] <= 6)
    m.profit = pyo.Objective(expr=m.x[0] * m.x[1], sense=pyo.maximize)
    assert dro.solve(m).objective == 6


def test_a_session_follows_a_variable_that_is_freed():
    m = pyo.ConcreteModel()
    m.x, m.y = pyo.Var(bounds=(0, 9)), pyo.Var(bounds=(0, 9))
    m.product, m.total = pyo.Constraint(expr=m.x * m.y <= 6), pyo.Constraint(expr=m.x + m.y <= 7)
    m.profit = pyo.Objective(expr=m.x + 2 * m.y, sense=pyo.maximize)
    session = Session(m)
    m.x.fix(2)
    assert session.solve().objective == 8
    m.x.unfix(), m.product.deactivate()
    assert [session.solve().objective for _ in range(2)] == [14, 14]


@dual_solvers
@pytest.mark.parametrize("sense", [pyo.minimize, pyo.maximize])
def test_reduced_costs_match_finite_differences(solver, sense):
    m = pyo.ConcreteModel()
    m.x, m.unused = pyo.Var(range(4), bounds=(1, 5)), pyo.Var()
    m.x[3].fix(2)
    m.demand = pyo.Constraint(expr=sum(m.x.values()) >= 11)
    m.cost = pyo.Objective(expr=int(sense) * (m.x[0] + 3 * m.x[1] + 7 * m.x[2] + 4 * m.x[3]), sense=sense)
    solution = dro.solve(m, solver)
    assert solution.get_reduced_costs(m.x) * int(sense) == pytest.approx([-2, 0, 4, 1])
    assert solution.get_reduced_costs(m.unused) == [0]
    m.x[2].setlb(1.5)
    assert dro.solve(m).objective - solution.objective == pytest.approx(
        solution.get_reduced_costs(m.x[2])[0] / 2
    )
    with pytest.raises(dro.InputError, match="Expected variable to be a Pyomo Var"):
        solution.get_reduced_costs(m.demand)


@lp_solvers
def test_import_suffixes_are_filled_or_cleared(solver):
    m = build_production_model()
    m.make["doors"].setub(1)
    for name in "dual", "rc", "slack", "ipopt_zL_out":
        m.add_component(name, pyo.Suffix(direction=pyo.Suffix.IMPORT))
        m.component(name)[m.make["doors"]] = 99
    m.priority = pyo.Suffix(direction=pyo.Suffix.EXPORT)
    m.priority[m.make["doors"]] = 1
    has_duals = dro.solve(m, solver).has_duals
    assert m.slack[m.metal] == pytest.approx(3) and not m.ipopt_zL_out and len(m.priority) == 1
    assert m.rc.get(m.make["doors"]) == (pytest.approx(3) if has_duals else None)
    assert m.dual.get(m.wood) == (pytest.approx(2.5) if has_duals else None)
    m.hours = -1
    get_solve_error(m, solver)
    assert not (m.dual or m.rc or m.slack)
