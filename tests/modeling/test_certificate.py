"""A fault in any module behind a block's constraints or its closed form must make the default call raise."""

import math
from dataclasses import replace

import numpy as np
import pyomo.environ as pyo
import pytest
from pytest import approx

import dro_lp as dro
from dro_lp.modeling import (
    continuous,
    convexity,
    cut_oracles,
    expansion,
    finite,
    geometry,
    piecewise,
    tracing,
)
from dro_lp.modeling import worst_case_solution as solutions
from dro_lp.modeling.closed_form import box, displacements
from dro_lp.modeling.piece_generator import PieceGenerator
from dro_lp.modeling.reformulations import epigraph, piece_matrix
from tests.modeling.examples import DEMAND, build_newsvendor, build_scalar_model, take_snapshot

SAMPLES = DEMAND[:12, :2]
BOX = dro.Box(0, 100)
SETS = {
    "box": dro.WassersteinBall(SAMPLES, 25, BOX),
    "planes": dro.WassersteinBall(SAMPLES, 25, BOX, metric="euclidean"),
    "whole space": dro.WassersteinBall(SAMPLES, 5, dro.Box(), metric="chebyshev"),
    "polyhedron": dro.WassersteinBall(SAMPLES, 40, dro.Polyhedron([[1, 1], [-1, 0], [0, -1]], [200, 0, 0])),
    "order 2": dro.WassersteinBall(SAMPLES, 25, BOX, metric="euclidean", order=2),
    "order infinity": dro.WassersteinBall(SAMPLES, 25, BOX, order=math.inf),
    "moments": dro.MomentSet(BOX, [50, 40], 300 * np.eye(2), gamma_2=1),
    "points": dro.WassersteinBall(SAMPLES, 5, SAMPLES),
    "kl": dro.DivergenceBall(SAMPLES, 0.1),
}
BALLS = list(SETS)[:6]


def corrupt(owner, name, change):
    """Return a fault that passes the results of `owner.name` through `change`."""
    original = getattr(owner, name)
    return owner, name, lambda *args, **kwargs: change(original(*args, **kwargs))


def scale_slopes(function, factor):
    return function.map_parts(lambda part: (part.intercept, {j: factor * a for j, a in part.slopes.items()}))


def corrupt_geometry(field, factor):
    return corrupt(
        geometry.SupportGeometry, "from_ball", lambda g: replace(g, **{field: factor * getattr(g, field)})
    )


FAULTS = {
    "tracing": (corrupt(tracing, "scale_combination", lambda c: {k: 1.01 * w for k, w in c.items()}), SETS),
    "convexity": (corrupt(convexity, "_validate_linear", lambda coefficient: 0.99 * coefficient), SETS),
    "piecewise": (corrupt(piecewise.PiecewiseLinear, "shift_origin", lambda f: scale_slopes(f, 0.99)), SETS),
    "lost piece": (
        corrupt(expansion, "distribute_maximum", lambda branches: branches[:1]),
        [*BALLS, "moments"],
    ),
    "doubled cost": (corrupt_geometry("scale", 2), BALLS),
    "halved cost": (corrupt_geometry("scale", 0.5), BALLS),
    "moved samples": (corrupt_geometry("samples", 0.99), BALLS),
    "smaller support": (corrupt_geometry("upper", 0.99), ["box", "planes", "order 2", "order infinity"]),
    "larger support": (corrupt_geometry("offsets", 2), ["polyhedron"]),
    "loose epigraph": (
        corrupt(epigraph.Epigraph, "build_mean", lambda mean: mean + 0.1),
        ["box", "polyhedron"],
    ),
    "short epigraph": (
        corrupt(epigraph.Epigraph, "build_mean", lambda mean: mean - 0.1),
        ["box", "polyhedron"],
    ),
    "short displacement": (
        corrupt(displacements, "compute_displacements", lambda d: 0.9 * d),
        ["planes", "order 2"],
    ),
    "early termination": (corrupt(cut_oracles, "compute_plane_tolerance", lambda _: 20.0), ["planes", "kl"]),
}


@pytest.mark.parametrize(("fault", "name"), [(fault, name) for fault in FAULTS for name in FAULTS[fault][1]])
def test_injected_fault_fails_default_solve(fault, name, monkeypatch):
    monkeypatch.setattr(*FAULTS[fault][0])
    # By default this polyhedron's constraints are generated, which takes no epigraph.
    m = build_newsvendor(SETS[name], form="textbook" if "epigraph" in fault and name != "box" else "auto")
    with pytest.raises(dro.SolveError, match="failed its certificate"):
        dro.solve(m)
    assert m.order[0].value is None


@pytest.mark.parametrize("name", SETS)
def test_unmodified_solve_passes_certificate(name):
    m = build_newsvendor(SETS[name], create_block=dro.worst_case_cvar, level=0.5)
    assert dro.solve(m).objective == approx(m.cost.value(), rel=1e-6)


@pytest.mark.parametrize("owner", [continuous, finite, solutions])
def test_wrong_tail_fails_value(owner, monkeypatch):
    if owner is continuous:
        monkeypatch.setattr(*corrupt(box.BallProblem, "select_tail", lambda masses: 0.99 * masses))
    elif owner is finite:
        monkeypatch.setattr(*corrupt(finite, "apply_tail", lambda losses: 1.01 * losses))
    else:
        monkeypatch.setattr(
            solutions, "minimize_convex_scalar", lambda _, a, b, __: (b, [(0, a.maximizer), (1, b.maximizer)])
        )
    m = build_newsvendor(
        SETS["box" if owner is continuous else "points"], create_block=dro.worst_case_cvar, level=0.3
    )
    m.order.set_values({0: 50, 1: 60})
    with pytest.raises(dro.SolveError, match="failed its certificate"):
        m.cost.value()


@pytest.mark.parametrize("domain", [pyo.Reals, pyo.Integers])
def test_conservative_block_in_constraint_fails(domain, monkeypatch):
    monkeypatch.setattr(*corrupt(epigraph.Epigraph, "build_mean", lambda mean: mean + 0.5))
    m = pyo.ConcreteModel()
    m.x = pyo.Var(domain=domain)
    m.shortage = dro.worst_case(SETS["box"], lambda xi: dro.maximum(xi[0] - m.x, 0))
    m.service = pyo.Constraint(expr=m.shortage.expectation <= 10)
    m.objective = pyo.Objective(expr=m.x)
    with pytest.raises(dro.SolveError, match="constraints attain the worst case"):
        dro.solve(m)


@pytest.mark.parametrize(
    "fault",
    [
        (PieceGenerator, "add_cuts", lambda *_: 0),
        corrupt(
            piece_matrix,
            "decompose_coefficient",
            lambda terms: {k: (0.99 * f, s) for k, (f, s) in terms.items()},
        ),
    ],
)
def test_fault_in_generated_constraints_fails(fault, monkeypatch):
    monkeypatch.setattr(*fault)
    slopes = np.random.default_rng(0).normal(size=(40, 3))
    m = build_scalar_model(
        dro.WassersteinBall(DEMAND, 1, BOX), lambda m, xi: dro.maximum(slopes @ (xi - 9 * m.x))
    )
    with pytest.raises(dro.SolveError, match="failed its certificate"):
        dro.solve(m)


@pytest.mark.parametrize("support", [dro.Box(upper=10), [-1e12, 1, 2, 4, 6, 10]], ids=["box", "points"])
def test_outlier_does_not_hide_small_error(support, monkeypatch):
    def build_model():
        ball = dro.WassersteinBall([-1e12, 1, 2, 4, 6], 0.1, support)
        return build_scalar_model(ball, lambda m, xi: xi + m.x, create_block=dro.worst_case_cvar, level=0.6)

    assert dro.solve(build_model()).objective == approx(5.25, abs=1e-9)
    monkeypatch.setattr(*corrupt(convexity, "_validate_linear", lambda coefficient: 1.0001 * coefficient))
    with pytest.raises(dro.SolveError, match="failed its certificate"):
        dro.solve(build_model())


@pytest.mark.parametrize("upper", [1e12, 1e30])
@pytest.mark.parametrize("metric", ["cityblock", "chebyshev"])
def test_distant_bound_matches_infinite_bound(upper, metric):
    finite_bound, infinite_bound = (
        build_newsvendor(dro.WassersteinBall(SAMPLES, 3, dro.Box(0, u), metric=metric)) for u in (upper, None)
    )
    assert dro.solve(finite_bound).objective == approx(dro.solve(infinite_bound).objective, rel=1e-9)


def test_distant_bound_keeps_gain_towards_near_bound():
    values = [
        dro.worst_case(
            dro.WassersteinBall([[1, 2]], 0.5, dro.Box(0, upper), metric="euclidean"),
            lambda xi: dro.maximum(3 * xi[0] - 1.5 * xi[1], 0.5),
        ).value()
        for upper in (1e18, None)
    ]
    assert values[0] == approx(values[1], rel=1e-9)


def test_value_leaves_model_unchanged():
    m = build_newsvendor(SETS["order infinity"])
    dro.solve(m)
    before = take_snapshot(m)
    assert m.cost.price() > 0 and take_snapshot(m) == before


def test_series_are_aligned_by_index():
    pd = pytest.importorskip("pandas")
    first, second = pd.Series([1.0, 9.0], ["a", "b"]), pd.Series([2.0, 5.0], ["b", "a"])
    assert dro.maximum(first, second).tolist() == [5, 9]
    with pytest.raises(dro.InputError, match="index"):
        dro.maximum(first, pd.Series([2.0, 5.0], ["b", "c"]))
    balls = pd.Series({1: dro.WassersteinBall([7], 0, BOX), 0: dro.WassersteinBall([3], 0, BOX)})
    blocks = dro.worst_case(balls, lambda xi, _: xi, index=[0, 1])
    assert [blocks[0].value(), blocks[1].value()] == [3, 7]


@pytest.mark.parametrize(
    "call",
    [
        lambda masked: dro.maximum(masked),
        lambda masked: dro.minimum(masked, 0),
        lambda masked: dro.sweep_radius(build_newsvendor(SETS["box"]), masked),
        lambda masked: dro.cross_validate_radius(build_newsvendor, SETS["box"], masked),
    ],
)
def test_masked_arguments_raise(call):
    with pytest.raises(dro.InputError, match="masked"):
        call(np.ma.array([1.0, 2.0], mask=[False, True]))
