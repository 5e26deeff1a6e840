"""Steps 2 and 3 in turn: constraints on the atoms' shifts shrink the box, and so the secants."""

import math
from dataclasses import replace

import numpy as np

from dro_lp.core.arrays import Floats, divide_or_zero
from dro_lp.ope.intervals.finite_sample.aggregate import (
    AggregateConstraints,
    Directions,
    choose_weights,
    derive_constraints,
)
from dro_lp.ope.intervals.finite_sample.closed_form import maximize_over_box
from dro_lp.ope.intervals.finite_sample.error_box import ErrorBox
from dro_lp.ope.intervals.finite_sample.folds import Folds
from dro_lp.ope.intervals.finite_sample.kl_bounds import Interval

# The share of alpha for the constraints on the atoms' shifts.
_SHIFT_SHARE = 0.05
# The number of those constraints is limited to this, divided by the number of atoms.
_SHIFT_BUDGET = 20_000
_MAX_ROUNDS, _MIN_SHRINKAGE = 10, 0.02


def alternate_steps(
    box: ErrorBox, folds: Folds, kl_alpha: float, alpha: float
) -> tuple[ErrorBox, AggregateConstraints]:
    """Return the last box and its constraints, of which the first two bound the objective's error."""
    plug_in, directions = box.plug_in, _select_directions(box, alpha)
    weights = choose_weights(plug_in.model, folds, directions, kl_alpha)
    gains = directions.compute_gains(plug_in).T
    constraints, previous_width = derive_constraints(box, folds, weights, directions.alpha), np.inf
    for _ in range(_MAX_ROUNDS if plug_in.is_small else 0):
        usage: Floats = constraints.cell_coefficients.T + constraints.node_coefficients.T @ plug_in.response
        errors, _ = maximize_over_box(gains, usage, np.maximum(constraints.rhs, 0), box.errors.include_zero())
        negated_lower, upper = np.vecdot(gains, errors).reshape(-1, 2).T
        if (width := negated_lower[0] + upper[0]) >= (1 - _MIN_SHRINKAGE) * previous_width:
            break
        shifts = box.atom_shifts.intersect_at(directions.atoms, Interval(-negated_lower[1:], upper[1:]))
        box = replace(box, atom_shifts=shifts).tighten()
        constraints, previous_width = derive_constraints(box, folds, weights, directions.alpha), width
    return box, constraints


def _select_directions(box: ErrorBox, alpha: float) -> Directions:
    """Select the atoms that add most to the objective's secants.

    The selection reads all folds, so the union bound is over every pair of a cell and a node.
    """
    plug_in, model = box.plug_in, box.plug_in.model
    cell_weight = divide_or_zero(plug_in.occupancy**2, plug_in.counts)
    secant: Floats = cell_weight[model.atoms.cell] * plug_in.probability * box.atom_shifts.width**2
    atoms = np.argsort(-secant)[: plug_in.is_small * _SHIFT_BUDGET // max(len(secant), 1)]
    shares = np.append(1 - _SHIFT_SHARE, np.full(len(atoms), _SHIFT_SHARE / math.prod(model.selection.shape)))
    return Directions(atoms, np.repeat(alpha * shares / 2, 2))
