"""Each compact form is proved equivalent to the textbook form: the same decisions, at the same objective."""

import math

import numpy as np
import pyomo.environ as pyo
import pytest

import dro_lp as dro

SAMPLES = np.array([[1.0, 4], [3, 2], [4, 5]])


def compute_separable_loss(x, xi):
    return dro.maximum(x[0] - xi[0], 3 * (xi[0] - x[0])) + 2 * abs(xi[1] - x[1])


def compute_coupled_loss(x, xi):
    return sum(dro.maximum(xi[0] - k * x[0] / 3, 0) for k in range(1, 6)) + 4 * x[0] + x[1]


def compute_bilinear_loss(x, xi):
    return dro.maximum(6 - xi @ x, 0.5 * xi[0] * x[0])


def compute_nested_loss(x, xi):
    delay = dro.maximum(xi[0] - x[0], 0)
    return delay + dro.maximum(delay + xi[1] - x[1], 0) + x[0] + 0.5 * x[1]


CASES = {
    "box": (dro.WassersteinBall(SAMPLES, 1, dro.Box(0, 6)), compute_separable_loss),
    "half-open box": (dro.WassersteinBall(SAMPLES, 1, dro.Box(0, [None, 6])), compute_bilinear_loss),
    "corners": (dro.WassersteinBall(SAMPLES[:2], 1, dro.Box(0, [None, 6])), compute_coupled_loss),
    "shared maxima": (dro.WassersteinBall(SAMPLES, 1, dro.Box(0, 6)), compute_nested_loss),
    "whole space": (dro.WassersteinBall(SAMPLES, 1, dro.Box()), compute_nested_loss),
    "whole space, max norm": (
        dro.WassersteinBall(SAMPLES, 1, dro.Box(), metric="chebyshev"),
        compute_separable_loss,
    ),
    "order infinity": (
        dro.WassersteinBall(SAMPLES, 1, dro.Box(0, 6), metric="chebyshev", order=math.inf),
        compute_separable_loss,
    ),
    "line": (dro.WassersteinBall(SAMPLES[:, :1], 1, np.arange(6.0)[:, None]), compute_coupled_loss),
}


def build_model(ball, compute_loss, form, level=None):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(2), bounds=(0, 6))
    options = {"form": form} if level is None else {"form": form, "level": level}
    m.cost = (dro.worst_case if level is None else dro.worst_case_cvar)(
        ball, lambda xi: compute_loss(m.x, xi), **options
    )
    m.objective = pyo.Objective(expr=m.cost.expectation)
    return m


@pytest.mark.parametrize(("name", "level"), [*((name, None) for name in CASES), ("box", 0.5), ("line", 0.5)])
def test_compact_form_is_equivalent_to_textbook_form(name, level):
    textbook, compact = (build_model(*CASES[name], form, level) for form in ("textbook", "auto"))
    result = dro.check_equivalence(textbook, compact, ["x"])
    assert result.status == "equivalent", result


def test_box_is_equivalent_to_its_corner_points():
    ball, compute_loss = CASES["box"]
    corners = np.array([[a, b] for a in (0.0, 1, 3, 4, 6) for b in (0, 2, 4, 5, 6)])
    finite = build_model(dro.WassersteinBall(SAMPLES, 1, corners), compute_loss, "textbook")
    assert dro.check_equivalence(finite, build_model(ball, compute_loss, "auto"), ["x"]).ok


def test_form_without_one_constraint_is_different():
    textbook, compact = (build_model(*CASES["box"], form) for form in ("textbook", "auto"))
    next(iter(compact.cost.excess_covers_piece.values())).deactivate()
    assert dro.check_equivalence(textbook, compact, ["x"]).status == "different"
