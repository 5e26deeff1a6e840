"""No solver may drop a component of a model."""

import pyomo.environ as pyo
import pytest
from pyomo.dae import ContinuousSet, DerivativeVar
from pyomo.gdp import Disjunction
from pyomo.mpec import Complementarity, complements
from pyomo.network import Arc, Port

import dro_lp as dro
from tests.solvers.lps import COMMERCIAL, INSTALLED, lp_solvers, solvers


def build_base_model():
    m = pyo.ConcreteModel()
    m.x, m.y = pyo.Var(bounds=(0, 10)), pyo.Var(bounds=(3, 10))
    m.cost = pyo.Objective(expr=m.x + m.y)
    return m


def add_disjunction(m):
    m.special = Disjunction(expr=[[m.x >= 3], [m.x >= 7]])


def add_logical_constraint(m):
    m.is_on, m.switch = pyo.BooleanVar(), pyo.Var(within=pyo.Binary)
    m.is_on.associate_binary_var(m.switch)
    m.special, m.link = pyo.LogicalConstraint(expr=m.is_on), pyo.Constraint(expr=m.x >= 3 * m.switch)


def add_complementarity(m):
    m.special = Complementarity(expr=complements(m.x >= 3, m.y >= 3))


def add_arc(m):
    m.outlet, m.inlet = Port(initialize={"flow": m.x}), Port(initialize={"flow": m.y})
    m.special = Arc(source=m.outlet, destination=m.inlet)


def add_derivative(m):
    m.time = ContinuousSet(bounds=(0, 1))
    m.level = pyo.Var(m.time)
    m.special = DerivativeVar(m.level)


CASES = [
    (add_disjunction, "gdp.bigm"),
    (add_logical_constraint, "core.logical_to_linear"),
    (add_complementarity, "mpec.simple_disjunction"),
    (add_arc, "network.expand_arcs"),
    (add_derivative, "dae.finite_difference"),
]


@lp_solvers
@pytest.mark.parametrize(("add_component", "transformation"), CASES)
def test_untransformed_component_is_rejected(solver, add_component, transformation):
    m = build_base_model()
    add_component(m)
    with pytest.raises(dro.InputError, match=f"special.*{transformation}"):
        dro.solve(m, solver)


@pytest.mark.parametrize(("add_component", "transformation"), CASES[:4])
def test_named_transformation_makes_the_model_solvable(add_component, transformation):
    m = build_base_model()
    add_component(m)
    pyo.TransformationFactory(transformation).apply_to(m)
    if add_component is add_complementarity:
        pyo.TransformationFactory("gdp.bigm").apply_to(m)
    assert dro.solve(m).objective == pytest.approx(6)


def build_sos_model(level):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(4), bounds=(0, 1 / 3))
    m.total = pyo.Constraint(expr=sum(m.x.values()) <= 9)
    m.adjacent = pyo.SOSConstraint(var=m.x, sos=level)
    m.profit = pyo.Objective(expr=5 * m.x[0] + m.x[1] + 3 * m.x[2] + 4 * m.x[3], sense=pyo.maximize)
    return m


@solvers("cbc", "scip_direct", *COMMERCIAL)
@pytest.mark.parametrize(("level", "expected"), [(1, 5 / 3), (2, 7 / 3)])
def test_sos_constraints_are_solved(solver, level, expected):
    assert dro.solve(build_sos_model(level), solver).objective == pytest.approx(expected, rel=1e-12)


@solvers("highs", "glpk", "clarabel", "ipopt")
def test_sos_constraints_are_rejected_by_other_solvers(solver):
    with pytest.raises(dro.InputError, match="adjacent is an SOS constraint"):
        dro.solve(build_sos_model(1), solver)


@solvers("clarabel", "ipopt")
@pytest.mark.parametrize("power", [1, 2])
def test_continuous_solver_rejects_integers(solver, power):
    m = build_base_model()
    m.count = pyo.Var(within=pyo.Integers)
    m.limit = pyo.Constraint(expr=m.count**power <= m.x)
    with pytest.raises(dro.InputError, match="count is an integer variable"):
        dro.solve(m, solver)


@solvers("highs", "glpk", "cbc", "clarabel", *COMMERCIAL)
def test_general_nonlinear_row_is_rejected(solver):
    m = build_base_model()
    m.growth = pyo.Constraint(expr=pyo.exp(m.x) >= 2)
    with pytest.raises(dro.InputError, match="growth is not linear"):
        dro.solve(m, solver)


@solvers("scip_direct", "ipopt")
def test_general_nonlinear_row_is_solved(solver):
    m = build_base_model()
    m.growth = pyo.Constraint(expr=pyo.exp(m.x) >= 2)
    assert dro.solve(m, solver).objective == pytest.approx(3 + pyo.log(2), rel=1e-6)


@pytest.mark.parametrize(
    ("name", "requirement"),
    [
        ("appsi_highs", "highs"),
        ("appsi_cbc", "cbc"),
        ("appsi_gurobi", "gurobi_direct"),
        ("appsi_cplex", "cplex_direct"),
        ("gurobi_persistent", "gurobi_direct"),
        ("gurobi_direct_v2", "gurobi_direct"),
        ("scip_persistent", "scip_direct"),
        ("xpress_direct_v2", "xpress"),
        ("ipopt_v2", "ipopt"),
    ],
)
def test_other_pyomo_interfaces(name, requirement):
    if requirement not in INSTALLED:
        pytest.skip(f"needs {requirement}")
    solver, m = pyo.SolverFactory(name), build_base_model()
    m.demand = pyo.Constraint(expr=2 * m.x + m.y >= 7)
    for _ in range(2):
        assert dro.solve(m, solver, time_limit=30).objective == pytest.approx(5, rel=1e-11)
    assert not dict(solver.options)
    m.x.setub(1), m.y.setub(4)
    with pytest.raises(dro.SolveError, match="cannot all hold"):
        dro.solve(m, solver)


def test_solver_objects_without_the_factory_interface_are_rejected():
    from pyomo.contrib.appsi.solvers import Highs as AppsiHighs
    from pyomo.contrib.solver.solvers.highs import Highs

    for solver in AppsiHighs(), Highs():
        with pytest.raises(dro.InputError, match="SolverFactory"):
            dro.solve(build_base_model(), solver)
