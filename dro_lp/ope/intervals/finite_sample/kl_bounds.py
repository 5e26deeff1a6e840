"""Step 1: a KL ball for each cell, and the enclosure of the true values that the balls imply."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from dro_lp.core.arrays import Floats, Ints, divide_or_zero, sum_by_group
from dro_lp.ope.bellman.linear_system import LinearSolver, solve_accurately
from dro_lp.ope.intervals.finite_sample.model import RowTypes, ValueModel
from dro_lp.ope.intervals.finite_sample.plug_in import PlugIn, build_transition_matrix

# Any multiplier gives a valid bound, so these constants affect only its tightness.
_BISECTION_STEPS, _LOG_MULTIPLIER_RANGE = 14, (-25.0, 15.0)
_MAX_ITERATIONS, _RELATIVE_RESIDUAL = 30, 1e-4


class Interval(NamedTuple):
    lower: Floats
    upper: Floats

    @property
    def center(self) -> Floats:
        return (self.lower + self.upper) / 2

    @property
    def width(self) -> Floats:
        return self.upper - self.lower

    def get_bound(self, sign: int) -> Floats:
        return self.upper if sign > 0 else self.lower

    def intersect(self, other: Interval) -> Interval:
        return Interval(np.maximum(self.lower, other.lower), np.minimum(self.upper, other.upper))

    def intersect_at(self, index: Ints, other: Interval) -> Interval:
        """Intersect the entries `index` with `other`."""
        bounds = np.array(self)
        bounds[:, index] = other
        return self.intersect(Interval(*bounds))

    def include_zero(self) -> Interval:
        return Interval(np.minimum(self.lower, 0), np.maximum(self.upper, 0))

    def transform(self, matrix: Floats) -> Interval:
        """Return the range of matrix · x for x within these bounds."""
        center: Floats = matrix @ self.center
        radius: Floats = abs(matrix) @ self.width / 2
        return Interval(center - radius, center + radius)


def _compute_radii(counts: Floats, alpha: float) -> Floats:
    """Return radii that hold for every cell, both directions and all counts with probability 1 − alpha."""
    return divide_or_zero(np.log(2 * len(counts) / alpha) + np.log(2 * np.sqrt(counts + 1)), counts)


def bound_shortfall(
    cell: Ints, probability: Floats, shortfall: Floats, radius: Floats
) -> tuple[Floats, Floats]:
    """Bound from below each cell's mean of a nonnegative `shortfall`, over its KL ball.

    For any ν ≥ 0, the bound is exp(E log(ν + shortfall) − radius) − ν. Returns it, and each atom's
    probability in the extremal distribution, whose remaining mass has no shortfall.
    """

    def compute_mean(values: Floats) -> Floats:
        return sum_by_group(cell, probability * values, len(radius))

    scale = compute_mean(shortfall)
    relative = divide_or_zero(shortfall, scale[cell])
    low, high = (np.full(len(radius), bound) for bound in _LOG_MULTIPLIER_RANGE)
    for _ in range(_BISECTION_STEPS):
        multiplier = np.exp(middle := (low + high) / 2)
        ratio = relative / multiplier[cell]
        exponent = compute_mean(np.log1p(ratio)) - radius
        total_mass = np.exp(exponent) * compute_mean(1 / (1 + ratio))
        low, high = np.where(total_mass > 1, (middle, high), (low, middle))
    extremal = probability * (np.exp(exponent) / np.maximum(total_mass, 1))[cell] / (1 + ratio)
    return np.maximum(scale * multiplier * np.expm1(exponent), 0), extremal


def split_into_two_points(shortfall: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """Return the probability and the value of the nonzero point of the least favourable distribution.

    Among nonnegative variables with this mean and at most this variance, E log(ν + shortfall) is least for
    the one whose other point is 0.
    """
    point = shortfall + divide_or_zero(variance, shortfall)
    return np.where(point > 0, divide_or_zero(shortfall, point), 1), point


def enclose_values(model: ValueModel, rows: RowTypes, alpha: float) -> tuple[Interval, Floats]:
    """Bound every node's true value, by policy iteration on the robust Bellman operator of the balls.

    Also returns the balls' radii.
    """
    sample = PlugIn(model, rows, np.zeros(len(model.cells.group)))
    radii = _compute_radii(sample.counts, alpha)
    return Interval(-_bound_values(sample, radii, -1), _bound_values(sample, radii, 1)), radii


def _bound_values(sample: PlugIn, radii: Floats, sign: int) -> Floats:
    """Return an upper bound on sign · V."""
    model, solver = sample.model, LinearSolver()
    atoms, cells = model.atoms, model.cells
    # A logged reward becomes two atoms, one of them at the reward's bound.
    reward_bound = (cells.reward_high if sign > 0 else cells.reward_low)[atoms.cell]
    reward_shortfall = atoms.has_logged_reward * np.maximum(sign * (reward_bound - sample.atom_reward), 0)
    fraction, point = split_into_two_points(reward_shortfall, sample.reward_variance)
    is_split = fraction < 1
    atom = np.append(np.arange(len(fraction)), np.flatnonzero(is_split))
    probability = sample.probability[atom] * np.append(fraction, 1 - fraction[is_split])
    reward = (sign * sample.atom_reward + reward_shortfall)[atom] - np.append(
        point, np.zeros(len(atom) - len(point))
    )
    cell, node = atoms.cell[atom], atoms.node[atom]

    values = nominal = sign * sample.values
    for _ in range(_MAX_ITERATIONS):
        maximum, best_node = model.find_extreme_outcomes(sign, sign * values)
        shortfall = np.maximum(maximum[cell] - reward - cells.discount[cell] * values[node], 0)
        bound, extremal = bound_shortfall(cell, probability, shortfall, radii)
        residual = model.selection @ (maximum - bound) - values
        # The operator is a monotone contraction, so this margin makes `values` a supersolution.
        margin = max(residual.max(), 0) * model.amplification
        result = values + margin * (model.selection.sum(axis=1) > 0)
        if abs(residual).max() * model.amplification <= _RELATIVE_RESIDUAL * abs(values - nominal).max():
            break
        extremal = sum_by_group(atom, extremal, len(fraction))
        remaining_mass = (1 - model.sum_by_cell(extremal)) * cells.discount
        to_best_node = remaining_mass, (np.arange(len(radii)), best_node)
        kernel = model.build_kernel(extremal) + sparse.csr_array(to_best_node, shape=sample.kernel.shape)
        values = values + solve_accurately(build_transition_matrix(model, kernel), residual, solver)
    return result
