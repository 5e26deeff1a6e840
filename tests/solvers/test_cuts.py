"""The cutting-plane loop, with generators and hooks that a user could write."""

import itertools
import pickle
from dataclasses import dataclass

import numpy as np
import pyomo.environ as pyo
import pytest

import dro_lp as dro
from dro_lp.solvers.cut_generator import CutGenerator, declare_cuts
from dro_lp.solvers.hooks import declare_solve_hook
from tests.solvers.lps import (
    build_market_split,
    build_transport_lps,
    get_solve_error,
    lp_solvers,
    milp_solvers,
)


@dataclass
class DiscTangents(CutGenerator):
    x: pyo.Var
    radius: float = 1

    def add_cuts(self, block, context):
        x, y = (variable.value for variable in self.x.values())
        if np.hypot(x, y) <= self.radius * (1 + 1e-7):
            return 0
        block.cuts.add(x * self.x[0] + y * self.x[1] <= self.radius * np.hypot(x, y))
        return 1


@dataclass
class ConstantGenerator(CutGenerator):
    cut_count: int
    call_count: int = 0

    def add_cuts(self, block, context):
        self.call_count += 1
        return self.cut_count


def build_disc_model(radius=1, **variable_options):
    m = pyo.ConcreteModel()
    m.x, m.cuts = pyo.Var([0, 1], **variable_options), pyo.ConstraintList()
    m.original = pyo.Constraint(expr=pyo.sqrt(m.x[0] ** 2 + m.x[1] ** 2) <= radius)
    m.height = pyo.Objective(expr=3 * m.x[0] + 4 * m.x[1], sense=pyo.maximize)
    declare_cuts(m, DiscTangents(m.x, radius), original=m.original)
    return m


@lp_solvers
def test_cuts_reach_the_optimum(solver):
    m = build_disc_model(bounds=(-1, 1))
    assert dro.solve(m, solver).objective == pytest.approx(5, rel=1e-6)
    assert m.original.active


def test_unbounded_first_relaxation():
    assert dro.solve(build_disc_model(radius=1e4)).objective == pytest.approx(5e4, rel=1e-6)


@milp_solvers
def test_cuts_with_integer_variables(solver):
    expected = max(3 * x + 4 * y for x, y in itertools.product(range(7), repeat=2) if np.hypot(x, y) <= 6.5)
    assert dro.solve(build_disc_model(6.5, within=pyo.Integers, bounds=(-9, 9)), solver).objective == expected


def test_generator_survives_clone_and_pickle():
    m = build_disc_model(bounds=(-1, 1))
    for copy in m.clone(), pickle.loads(pickle.dumps(m)):
        assert dro.solve(copy).objective == pytest.approx(5, rel=1e-6)
    assert len(m.cuts) == 0


def test_last_round_is_refined():
    rng = np.random.default_rng(1)
    primal, _, value = build_transport_lps(np.full(8, 1 / 8), rng.random(8) + 1e10, rng.random((8, 8)), 0.3)
    declare_cuts(primal, ConstantGenerator(0))
    assert -dro.solve(primal).objective == pytest.approx(value, abs=1e-4)


@pytest.mark.parametrize("domain", [pyo.Reals, pyo.Integers])
def test_point_that_a_generator_rejects_is_no_incumbent(domain):
    m = build_disc_model(bounds=(-1, 1), within=domain)
    declare_cuts(m, generator := ConstantGenerator(1))
    error = get_solve_error(m, time_limit=0.1)
    assert generator.call_count < 10_000, "the loop ended at its round limit, not at the deadline"
    assert (error.status, error.incumbent, m.x[0].value) == ("limit", None, None)


class EpigraphCut(CutGenerator):
    """Enforces `penalty ≥ 1000`, which the first relaxation omits."""

    def add_cuts(self, block, context):
        if block.penalty.value >= 1000:
            return 0
        block.cuts.add(block.penalty >= 1000)
        return 1


def test_incumbent_of_a_cut_loop_satisfies_the_generator():
    m = build_market_split()
    m.penalty, m.cuts = pyo.Var(bounds=(0, None)), pyo.ConstraintList()
    m.cost.expr += m.penalty
    declare_cuts(m, EpigraphCut())
    incumbent = get_solve_error(m, options={"mip_max_nodes": 5}).incumbent
    incumbent.load_values()
    assert m.penalty.value == 1000 and incumbent.objective == pytest.approx(m.cost())
    assert incumbent.bound < 1000


def test_equal_hooks_run_once_and_inactive_blocks_run_none():
    calls = []

    def record_call(model, solve):
        calls.append(model)
        return solve()

    m = build_disc_model(bounds=(-1, 1))
    m.part = pyo.Block([0, 1])
    for block in m.part.values():
        declare_solve_hook(block, record_call)
    dro.solve(m)
    m.part.deactivate()
    dro.solve(m)
    assert calls == [m]
