"""The worst-case expectation over a moment set, in standard coordinates z with covariance S.

    primal   max Σ_k l_k p_k               s.t. Σ_k p_k = 1,  Σ_k p_k z_k = s,  Σ_k p_k z_k z_kᵀ + H = γ₂ S
    dual     min η + γ₂ ⟨Q, S⟩ + √γ₁ t     s.t. η + q·z_k + z_kᵀ Q z_k ≥ l_k

With exact moments, s and H are 0, and q and Q are free. A Delage-Ye set has ‖s‖ ≤ √γ₁ and H ⪰ 0 in the
primal, and ‖q‖ ≤ t and Q ⪰ 0 in the dual. Cuts along the vector and the matrix's eigenvectors enforce these.
"""

from itertools import combinations

import numpy as np
import pyomo.core as pyo

from dro_lp.ambiguity.components import Relation, add_losses, create_param, create_primal_model
from dro_lp.ambiguity.moments.standardization import StandardMoments
from dro_lp.ambiguity.protocol import Losses, Sense
from dro_lp.core.arrays import Floats
from dro_lp.core.limits import MAX_LP_COEFFICIENTS
from dro_lp.core.validation import check_limit
from dro_lp.solvers.cut_generator import CutContext, CutGenerator, declare_cuts
from dro_lp.solvers.expressions import (
    declare_constraint,
    dot,
    get_values,
    pause_garbage_collection,
    require_cuts,
)
from dro_lp.solvers.solution import Solution

# Cut generation stops when the cones are violated by at most this fraction of their variables' magnitude.
_ACCURACY = 1e-10


def _check_size(moments: StandardMoments) -> None:
    size = moments.size * len(moments.targets)
    check_limit("The number of LP coefficients", size, MAX_LP_COEFFICIENTS, 'Use method="closed_form".')


def _declare_data(block: pyo.Block, moments: StandardMoments) -> None:
    block.coordinates = pyo.Set(initialize=range(moments.dimension), doc="a: the standard coordinates")
    block.entries = pyo.Set(initialize=moments.pairs, dimen=2, doc="(a, b): the upper triangle of a matrix")
    block.second_moment = create_param(block.entries, moments.targets[moments.dimension :], "γ₂ S_ab")


@pause_garbage_collection()
def build_primal(moments: StandardMoments, loss: Floats, sense: Sense) -> pyo.ConcreteModel:
    _check_size(moments)
    model = create_primal_model(loss, range(moments.size), sense, "Weight the points to match the moments")
    _declare_data(model, moments)
    z, p = moments.points, list(model.probability.values())
    if not moments.is_exact:
        model.shift = pyo.Var(model.coordinates, doc="s_a: the mean of z")
        model.headroom = pyo.Var(model.entries, doc="H_ab: the slack of the second moment")
        ConeGenerator(model, moments.shift_bound, model.shift, model.headroom, min_scale=1.0)

    @declare_constraint(model, model.coordinates, doc="Σ_k p_k z_ka = s_a")
    def mean_matches(model: pyo.Block, a: int) -> Relation:
        return dot(z[:, a], p) - (0 if moments.is_exact else model.shift[a]) == 0

    @declare_constraint(model, model.entries, doc="Σ_k p_k z_ka z_kb + H_ab = γ₂ S_ab")
    def covariance_matches(model: pyo.Block, a: int, b: int) -> Relation:
        slack = 0 if moments.is_exact else model.headroom[a, b]
        return dot(z[:, a] * z[:, b], p) + slack == model.second_moment[a, b]

    return model


@pause_garbage_collection()
def add_dual(block: pyo.Block, moments: StandardMoments, losses: Losses, member: Floats) -> pyo.NumericValue:
    """Add the dual's variables and rows, and return its objective.

    `member` is a distribution in the set. The cuts along its directions keep the first relaxation bounded.
    """
    _check_size(moments)
    add_losses(block, losses, range(moments.size))
    _declare_data(block, moments)
    block.level = pyo.Var(doc="η: the constant of a quadratic majorant of the loss")
    block.linear = pyo.Var(block.coordinates, doc="q_a: its linear coefficients")
    block.quadratic = pyo.Var(block.entries, doc="Q_ab: its symmetric matrix")
    coefficients, multiplicity = [*block.linear.values(), *block.quadratic.values()], _get_multiplicity(block)

    @declare_constraint(block, block.points, doc="η + q·z_k + z_kᵀ Q z_k ≥ l_k")
    def covers_loss(block: pyo.Block, k: int) -> Relation:
        return dot(multiplicity * moments.features[k], coefficients) + block.level >= block.loss[k]

    objective = dot(multiplicity * moments.targets, coefficients) + block.level
    if moments.is_exact:
        return objective
    block.linear_norm = pyo.Var(within=pyo.NonNegativeReals, doc="t ≥ ‖q‖")
    generator = ConeGenerator(block, block.linear_norm, block.linear, block.quadratic, min_scale=0.0)
    if (shift := member @ moments.points).any():
        generator.add_norm_cut(block, shift / np.linalg.norm(shift))
    for direction in np.linalg.eigh(moments.compute_psd_slack(member))[1].T:
        generator.add_eigenvector_cut(block, direction)
    return objective + moments.shift_bound * block.linear_norm


def _get_multiplicity(block: pyo.Block) -> Floats:
    """Return how often each feature occurs in `q·z + zᵀ Q z`."""
    return np.array([1.0] * len(block.coordinates) + [1.0 if a == b else 2.0 for a, b in block.entries])


class ConeGenerator(CutGenerator):
    """Declares itself on `block`, and enforces `‖vector‖ ≤ bound` and `matrix ⪰ 0` by cuts."""

    def __init__(
        self, block: pyo.Block, bound: float | pyo.Var, vector: pyo.Var, matrix: pyo.Var, min_scale: float
    ) -> None:
        self.bound, self.vector, self.matrix, self.min_scale = bound, vector, matrix, min_scale
        self.norm_directions, self.eigenvector_directions = list[Floats](), list[Floats]()
        block.norm_cut = pyo.ConstraintList(doc=f"v · {vector.local_name} ≤ its bound, for a unit vector v")
        block.eigenvector_cut = pyo.ConstraintList(doc=f"vᵀ {matrix.local_name} v ≥ 0")
        declare_cuts(
            block, self, original=require_cuts(block, vector[0], "a norm bound and a matrix inequality")
        )
        axes = np.eye(len(vector))
        for direction in (*axes, *-axes):
            self.add_norm_cut(block, direction)
        for direction in _add_diagonals(axes):
            self.add_eigenvector_cut(block, direction)

    def add_norm_cut(self, block: pyo.Block, direction: Floats) -> None:
        self.norm_directions.append(direction)
        block.norm_cut.add(dot(direction, self.vector.values()) <= self.bound)

    def add_eigenvector_cut(self, block: pyo.Block, direction: Floats) -> None:
        self.eigenvector_directions.append(direction)
        outer = np.outer(direction, direction)
        coefficients = (2 * outer - np.diag(outer.diagonal()))[np.triu_indices(len(outer))]
        block.eigenvector_cut.add(dot(coefficients, self.matrix.values()) >= 0)

    def add_cuts(self, block: pyo.Block, context: CutContext) -> int:
        initial_count = len(block.norm_cut) + len(block.eigenvector_cut)
        vector, matrix = get_values(self.vector.values()), np.zeros((len(self.vector),) * 2)
        matrix[np.triu_indices(len(vector))] = get_values(self.matrix.values())
        matrix += np.triu(matrix, 1).T
        norm = np.linalg.norm(vector)
        tolerance = _ACCURACY * max(self.min_scale, norm, np.abs(matrix).max())
        # A violation no larger than that of the existing cuts is solver error, which no cut removes.
        if norm > max(pyo.value(self.bound), (np.array(self.norm_directions) @ vector).max()) + tolerance:
            self.add_norm_cut(block, vector / norm)
        threshold = (
            2 * min(0.0, _evaluate_form(matrix, np.array(self.eigenvector_directions)).min()) - tolerance
        )
        directions = _add_diagonals(np.linalg.eigh(matrix)[1].T)
        for direction in directions[_evaluate_form(matrix, directions) < threshold]:
            self.add_eigenvector_cut(block, direction)
        return len(block.norm_cut) + len(block.eigenvector_cut) - initial_count


def _add_diagonals(axes: Floats) -> Floats:
    """Return orthonormal `axes`, followed by the unit vectors halfway between each two."""
    return np.array([*axes, *((u + sign * v) / 2**0.5 for u, v in combinations(axes, 2) for sign in (1, -1))])


def _evaluate_form(matrix: Floats, directions: Floats) -> Floats:
    return ((directions @ matrix) * directions).sum(axis=1)


def read_multipliers_from_dual(model: pyo.ConcreteModel, solution: Solution) -> Floats:
    return _get_multiplicity(model) * get_values([*model.linear.values(), *model.quadratic.values()])


def read_multipliers_from_primal(model: pyo.ConcreteModel, solution: Solution) -> Floats:
    return np.concatenate(
        [solution.get_duals(rows) for rows in (model.mean_matches, model.covariance_matches)]
    )


def read_distribution_from_dual(model: pyo.ConcreteModel, solution: Solution) -> Floats:
    return solution.get_duals(model.covers_loss)
