"""The worst distribution on a polyhedron, for a numeric loss `max_p a_p·ξ + b_p`.

Sample i sends `share_ip` of its weight to piece p, displaced by `move_ip / share_ip`:

    max Σ_ip w_i (share_ip (a_p·ξ̂_i + b_p) + a_p·move_ip) / (1 − β)
    Σ_p share_ip ≤ 1,   Σ_ip w_i share_ip = 1 − β
    C move_ip ≤ share_ip (d − Cξ̂_i),   ‖move_ip‖ ≤ length_ip

    order 1   Σ_ip w_i length_ip ≤ θ
    order 2   Σ_ip w_i cost_ip ≤ θ²,   length_ip² ≤ share_ip cost_ip
    order ∞   length_ip ≤ θ share_ip

β is the level of a CVaR, and 0 for an expectation. This is the dual of the textbook form. A move without a
share is a recession direction.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dro_lp.core.arrays import Floats
from dro_lp.solvers.accuracy import solve_linear_program
from dro_lp.solvers.clarabel_solver import Cones, solve_conic_program
from dro_lp.solvers.program import LinearProgram
from dro_lp.solvers.time_limit import get_deadline


class TransportOptimum(NamedTuple):
    """Arrays are indexed by sample and piece, and then by coordinate or face."""

    value: float
    shares: Floats
    moves: Floats
    multiplier: float
    face_duals: Floats


def solve_transport_program(
    losses: Floats,
    slopes: Floats,
    weights: Floats,
    faces: tuple[Floats, Floats],
    radius: float,
    *,
    norm: float,
    order: float,
    tail_mass: float,
) -> TransportOptimum:
    """`losses[i, p]` is piece p at sample i. `faces` holds the normals, and the slack by sample and face."""
    (sample_count, piece_count), dimension, (normals, slack) = losses.shape, slopes.shape[1], faces
    # The variables of one pair: share, length, move, cost at order 2, and |move| for the 1-norm.
    variables = np.eye(2 + dimension + (order == 2) + dimension * (norm == 1))
    share, length, move, rest = np.split(variables, [1, 2, 2 + dimension])
    cost, sizes = (rest[:1], rest[1:]) if order == 2 else (length, rest)
    nonpositive, cones = [-share], []
    if norm == 2:
        cones.append(np.vstack((length, move)))
    elif norm == 1:
        nonpositive += [move - sizes, -move - sizes, sizes.sum(axis=0) - length]
    else:
        nonpositive += [move - length, -move - length]
    if order == 2:
        cones.append(np.vstack((share + cost, share - cost, 2 * length)))
    elif order == math.inf:
        nonpositive.append(length - radius * share)

    def repeat_for_pairs(rows: list[Floats]) -> sparse.csr_array:
        return sparse.kron(sparse.eye_array(losses.size), np.vstack([variables[:0], *rows]), "csr")

    pair_weights = np.repeat(weights, piece_count)[None]
    sample_totals = sparse.kron(sparse.eye_array(sample_count), np.tile(share, piece_count), "csr")
    pair_slack = sparse.diags_array(np.repeat(slack, piece_count, axis=0).ravel())
    in_support = repeat_for_pairs([normals @ move]) - pair_slack @ repeat_for_pairs([share] * len(normals))
    limit = np.array([radius**order if order < math.inf else 1.0])
    budget = np.kron(pair_weights, cost * (order < math.inf)), limit
    mass = [(np.kron(pair_weights, share), np.array([tail_mass])), (sample_totals, np.ones(sample_count))]
    local = repeat_for_pairs(nonpositive)
    # Without a tail, the samples' totals are equalities and imply the total mass.
    homogeneous = [(rows, np.zeros(rows.shape[0])) for rows in (in_support, local)]
    blocks = [*mass[tail_mass == 1 :], budget, *homogeneous]
    matrix = sparse.vstack([sparse.csr_array(rows) for rows, _ in blocks], "csr")
    rhs, equality_count = np.concatenate([b for _, b in blocks]), sample_count if tail_mass == 1 else 1
    gains = (weights[:, None, None] * (losses[:, :, None] * share + slopes @ move)).ravel()
    if cones:
        matrix = sparse.vstack((matrix, -repeat_for_pairs(cones)))
        layout = Cones(equality_count, len(rhs) - equality_count, [len(cone) for cone in cones] * losses.size)
        rhs = np.pad(rhs, (0, matrix.shape[0] - len(rhs)))
        solution = solve_conic_program(-gains * sample_count, matrix, rhs, layout, deadline=get_deadline())
        values, duals = solution.values, solution.duals / sample_count
    else:
        lower = np.where(np.arange(len(rhs)) < equality_count, rhs, -np.inf)
        program = LinearProgram.from_matrix(-gains, matrix, lower, rhs)
        optimum = solve_linear_program(program, deadline=get_deadline())
        assert optimum.duals is not None
        values, duals = optimum.values, -optimum.duals
    *_, budget_dual, face_duals, _, _ = np.split(duals, np.cumsum([len(b) for _, b in blocks]))
    pairs = values.reshape(*losses.shape, len(variables))
    return TransportOptimum(
        float(gains @ values) / tail_mass,
        pairs[:, :, 0],
        pairs[:, :, 2 : 2 + dimension],
        max(float(budget_dual[0]), 0),
        np.maximum(face_duals.reshape(*losses.shape, len(normals)), 0) / weights[:, None, None],
    )
