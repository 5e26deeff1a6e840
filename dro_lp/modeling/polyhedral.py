"""The worst case at fixed decisions where no closed form exists, from the primal program."""

import math
from dataclasses import replace

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.modeling.closed_form.box import BallProblem
from dro_lp.modeling.expansion import expand_pieces, split_deterministic
from dro_lp.modeling.geometry import SupportGeometry
from dro_lp.modeling.piecewise import AffineBatch, PiecewiseLinear
from dro_lp.modeling.transport_program import solve_transport_program
from dro_lp.modeling.worst_case_solution import LIMIT_TOLERANCE, WorstCaseSolution


def compute_distinct_pieces(loss: PiecewiseLinear, dimension: int) -> tuple[Floats, Floats]:
    """Return the slopes and intercepts of a numeric loss's pieces; the highest of any parallel ones."""
    deterministic, uncertain = split_deterministic(loss)
    constant = PiecewiseLinear(deterministic.evaluate(np.zeros((1, 0)))[0])
    batch = AffineBatch.from_functions(expand_pieces(uncertain + constant))
    slopes = np.zeros((len(batch.slopes), dimension))
    slopes[:, batch.coordinates] = batch.slopes
    order = np.argsort(-batch.intercepts)
    keys = (slopes[order] / (abs(slopes).max(axis=0) + 1e-300)).round(12) + 0.0
    distinct = order[np.unique(keys, return_index=True, axis=0)[1]]
    return slopes[distinct], batch.intercepts[distinct]


def maximize_on_polyhedron(problem: BallProblem) -> WorstCaseSolution:
    """The radius is positive. The `duals` are the pieces' slopes, and the face duals by sample and piece."""
    geometry, radius, tail_mass = problem.geometry, problem.radius, problem.tail_mass
    slopes, intercepts = compute_distinct_pieces(problem.losses[0], len(geometry.scale))
    losses, (normals, slack) = geometry.samples @ slopes.T + intercepts, geometry.compute_faces()
    # The program is posed in units in which moves, losses and normals are all near 1.
    center = float(np.quantile(losses.max(axis=1), 1 - tail_mass or 0.5))
    diameter = float(np.ptp(geometry.samples, axis=0) @ geometry.scale)
    length_unit = min(radius, diameter or radius)
    move_units = length_unit / geometry.scale
    loss_unit = float(abs(slopes * move_units).max()) or 1.0
    loss_unit += float(np.median(abs(losses.max(axis=1) - center)))
    face_units = np.linalg.norm(normals * move_units, axis=1) + 1e-300
    optimum = solve_transport_program(
        (losses - center) / loss_unit,
        slopes * move_units / loss_unit,
        geometry.weights,
        (normals * move_units / face_units[:, None], slack / face_units),
        radius / length_unit,
        norm=geometry.norm,
        order=geometry.order,
        tail_mass=tail_mass,
    )
    multiplier = math.nan
    if geometry.order < math.inf:
        multiplier = optimum.multiplier * loss_unit / length_unit**geometry.order
    # The last piece is the share outside the tail, which does not move.
    shares = np.column_stack((optimum.shares, 1 - optimum.shares.sum(axis=1)))
    moves = np.pad(optimum.moves * move_units, ((0, 0), (0, 1), (0, 0)))
    attained = _assign_recession_mass(shares, moves, geometry, radius)
    sources, pieces = np.nonzero(shares)
    displacements = moves[sources, pieces] / shares[sources, pieces, None]
    weights = geometry.weights[sources] * shares[sources, pieces]
    return replace(
        problem.build_solution(multiplier, sources, displacements, weights),
        value=center + loss_unit * optimum.value,
        attained=attained,
        duals=(slopes, optimum.face_duals * loss_unit / face_units),
    )


def _assign_recession_mass(shares: Floats, moves: Floats, geometry: SupportGeometry, radius: float) -> bool:
    """Add each of `moves` whose share is 0 to the sample with the most mass on the same piece, in place.

    Return False if such a piece has no mass, in which case the supremum is not attained.
    """
    shares[shares < 1e-13] = 0
    shares /= shares.sum(axis=1, keepdims=True)
    weights, attained = geometry.weights, True
    for p in range(shares.shape[1]):
        is_empty = shares[:, p] == 0
        ray = weights[is_empty] @ moves[is_empty, p]
        moves[is_empty, p] = 0
        if geometry.order == 1 and geometry.compute_costs(ray[None])[0] > LIMIT_TOLERANCE * radius:
            i = int((weights * shares[:, p]).argmax())
            if is_empty.all():
                shares[i] *= 1 - LIMIT_TOLERANCE
                moves[i] *= 1 - LIMIT_TOLERANCE
                shares[i, p], attained = LIMIT_TOLERANCE, False
            moves[i, p] += ray / weights[i]
    return attained
