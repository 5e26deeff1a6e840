"""Step 3: linear constraints on all the errors together, each from a betting martingale over the folds.

A *direction* is a linear function of V* − V̂ that one constraint bounds from above. Arrays have one column for
each direction.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from dro_lp.core.arrays import Bools, Floats, Ints, divide_or_zero
from dro_lp.ope.intervals.finite_sample.error_box import ErrorBox, bound_errors
from dro_lp.ope.intervals.finite_sample.folds import FOLD_BOUNDARIES, Folds
from dro_lp.ope.intervals.finite_sample.model import ValueModel
from dro_lp.ope.intervals.finite_sample.plug_in import PlugIn

# The largest fraction of the martingale's value that one row can lose.
_MAX_LOSS = 0.9
# The bounds on the outcomes are recomputed whenever the number of earlier rows has grown by this factor.
_REFRESH_FACTOR = 3
# A secant adds to a row's variance. The rounds of steps 2 and 3 are expected to leave this share of it.
_SECANT_SHARE = 0.5


class Directions(NamedTuple):
    """Both signs of the objective's error, and then both signs of the shift of each of `atoms`.

    `alpha` is the probability that each direction's constraint may fail.
    """

    atoms: Ints
    alpha: Floats

    def compute_gains(self, plug_in: PlugIn) -> Floats:
        """Return each direction's derivative in each cell's mean."""
        gains: Floats = plug_in.occupancy[None]
        if len(self.atoms):
            gains = np.vstack((gains, plug_in.compute_shift_gains(self.atoms)))
        return np.kron(gains.T, [-1.0, 1.0])


class AggregateConstraints(NamedTuple):
    """cell_coefficients · e + node_coefficients · (V* − V̂) ≤ rhs."""

    cell_coefficients: Floats
    node_coefficients: Floats
    rhs: Floats


def choose_weights(model: ValueModel, folds: Folds, directions: Directions, kl_alpha: float) -> Floats:
    """Return the weights by fold, cell and direction. A fold's weights read only the earlier folds.

    A cell's weights should sum to a common multiple of its occupancy, so each fold spreads the remaining
    difference over the cell's expected remaining rows. Steps 1 and 2 on the earlier folds cap the weights.
    """
    group, shape = model.cells.group, (len(model.cells.group), len(directions.alpha))
    weights, total, box_elapsed = np.zeros((len(folds.counts), *shape)), np.zeros(shape), 0.0
    group_summation = _build_summation(group, group.max() + 1)
    for fold in range(1, len(folds.counts)):
        rows, elapsed = folds.summarize(fold, model.rows), FOLD_BOUNDARIES[fold]
        final_rows = rows._replace(counts=rows.counts / elapsed, squares=rows.squares / elapsed)
        if elapsed >= _REFRESH_FACTOR * box_elapsed:
            box, forecast = (bound_errors(model, part, kl_alpha) for part in (rows, final_rows))
            box_elapsed = elapsed
        earlier = PlugIn(model, rows, forecast.plug_in.means)
        occupancy = directions.compute_gains(earlier)
        rate: Floats = (earlier.counts[:, None] + 1) / elapsed
        row_weight = occupancy / rate

        score, slope = _build_row_matrices(model, earlier.residuals, model.atoms.has_logged_reward)
        (radius,) = _build_row_matrices(model, forecast.row_shifts.width / 2)
        row_variance: Floats = (score @ row_weight) ** 2 + _SECANT_SHARE * (radius @ abs(row_weight)) ** 2
        variance: Floats = final_rows.counts @ row_variance + final_rows.squares @ (slope @ row_weight) ** 2
        # One extreme pseudo-row allows for a rare outcome that the earlier folds lack.
        ranges: Floats = np.add(*(model.find_extreme_outcomes(sign, earlier.values)[0] for sign in (-1, 1)))
        variance += (group_summation @ (abs(row_weight) * ranges[:, None])).max(axis=0) ** 2 / elapsed
        stake = np.sqrt(divide_or_zero(-2 * np.log(directions.alpha), variance))

        projection: Floats = occupancy * forecast.errors.width[:, None] ** 2
        multiple = divide_or_zero(
            np.vecdot(projection, total, axis=0), np.vecdot(projection, occupancy, axis=0)
        )
        target: Floats = occupancy * (np.maximum(multiple, 0) + stake * (1 - elapsed))
        weight: Floats = (target - total) * (target * (target - total) > 0) / (rate * (1 - elapsed))
        loss = group_summation @ np.maximum(*(weight * bound[:, None] for bound in box.deviations))
        weights[fold] = weight / np.maximum(loss / _MAX_LOSS, 1)[group]
        total += weights[fold] * model.sum_by_cell(folds.counts[fold, model.atoms.row_type])[:, None]
    return weights


def derive_constraints(box: ErrorBox, folds: Folds, weights: Floats, alpha: Floats) -> AggregateConstraints:
    """Return constraints that each hold with probability 1 − alpha, given the bounds of `box`.

    With ξ = Σ weight · (Q* − reward − discount · V*) over a row's cells, Π (1 + ξ) is a nonnegative
    martingale. Ville's inequality bounds Σ log(1 + ξ), and hence Σ (ξ − c ξ²). Each ξ is its plug-in value
    plus a term D that is linear in e, and D² is at most its secant over the box.
    """
    plug_in, model, shifts = box.plug_in, box.plug_in.model, box.row_shifts
    atoms, rows = model.atoms, model.rows
    *to_terms, to_radius = _build_row_matrices(
        model, -plug_in.residuals, -1.0 * atoms.has_logged_reward, shifts.center, shifts.width / 2
    )
    reward_deviations = [(bound - rows.mean)[:, None] for bound in (rows.low, rows.high)]
    atom_coefficients, rhs = np.zeros((len(atoms.cell), len(alpha))), -np.log(alpha)
    for weight, count, sums, squares in zip(weights, *(column[..., None] for column in folds), strict=True):
        # A row's plug-in ξ is center + slope · (its reward less the mean of its type).
        center, slope, midpoint = (matrix @ weight for matrix in to_terms)
        radius: Floats = to_radius @ abs(weight)
        least: Floats = center + midpoint - radius + np.minimum(*(slope * x for x in reward_deviations))
        curvature = _compute_curvature(np.minimum(-least, _MAX_LOSS))
        total: Floats = count * center + slope * sums
        total_squares: Floats = center * (total + slope * sums) + slope**2 * squares
        rhs += (curvature * (total_squares + count * (radius**2 - midpoint**2)) - total).sum(axis=0)
        coefficient: Floats = count - 2 * curvature * (total + count * midpoint)
        atom_coefficients += weight[atoms.cell] * coefficient[atoms.row_type]
    cell_coefficients = _build_summation(atoms.cell, len(model.cells.group)) @ atom_coefficients
    discounted: Floats = atom_coefficients * model.cells.discount[atoms.cell, None]
    by_node = _build_summation(atoms.node, len(plug_in.values)) @ discounted
    return AggregateConstraints(cell_coefficients, plug_in.kernel.T @ cell_coefficients - by_node, rhs)


def _build_summation(group: Ints, group_count: int) -> sparse.csr_array:
    """Return the matrix that sums the rows of each group."""
    entries = np.ones(len(group)), (group, np.arange(len(group)))
    return sparse.csr_array(entries, shape=(group_count, len(group)))


def _build_row_matrices(model: ValueModel, *atom_values: Floats | Bools) -> list[sparse.csr_array]:
    """Return the matrices from the cells' weights to each row type's weighted sum of `atom_values`."""
    shape, index = (len(model.row_keys), len(model.cells.group)), (model.atoms.row_type, model.atoms.cell)
    return [sparse.csr_array((values, index), shape=shape, dtype=float) for values in atom_values]


def _compute_curvature(loss: Floats) -> Floats:
    """Return a c with log(1 + ξ) ≥ ξ − c ξ² for all ξ ≥ −loss."""
    loss = np.where(abs(loss) < 1e-3, 1e-3, loss)
    return (-np.log1p(-loss) - loss) / loss**2
