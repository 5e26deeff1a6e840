"""Generating the sample × piece constraints of a Wasserstein block as they become violated."""

import math
from dataclasses import replace

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData

from dro_lp.core.arrays import Floats, Ints
from dro_lp.modeling.closed_form.box import RAY_MARGIN
from dro_lp.modeling.closed_form.displacements import (
    compute_displacements,
    compute_dual_norms,
    compute_net_gains,
    restrict_to_recession,
)
from dro_lp.modeling.piecewise import AffineBatch
from dro_lp.modeling.reformulations.relaxation import Relaxation
from dro_lp.solvers.cut_generator import CutContext, CutGenerator
from dro_lp.solvers.expressions import get_values

# Up to this many pieces, each starts with a batch of samples.
_FEW_PIECES = 4
# Rows with this many nonzeros cost less than another round, without and with integer variables.
_FIRST_SIZE, _MAX_INTEGER_SIZE = 1_500, 30_000
_MAX_PIECES_PER_ROUND = 200
_GOLDEN_RATIO = (1 + 5**0.5) / 2
# The relative violation at which a constraint is generated. A norm is only as accurate as its conic solve.
_TOLERANCE, _NORM_TOLERANCE = 1e-11, 1e-7


class PieceGenerator(CutGenerator):
    """Tightens a `Relaxation`. No constraint is generated twice, so the cuts terminate."""

    def __init__(self, block: BlockData, relaxation: Relaxation, level: float | None) -> None:
        self._relaxation, geometry = relaxation, relaxation.geometry
        shape = sample_count, piece_count = len(geometry.samples), len(relaxation.pieces)
        # Only the samples in the tail of a CVaR need constraints.
        self._batch_size = math.ceil(1.5 * (1 - (level or 0)) * sample_count) + 5
        self._rank_count = 0 if level is None else max(int(math.log(self._batch_size)) - 1, 1)
        self._has_cut, self._has_face_duals = np.zeros(shape, bool), np.zeros(shape, bool)
        self._cubes: set[tuple[int, int, float]] = set()
        # The pieces where every decision is 1, as a guess of each piece's order of the samples.
        self._guess = relaxation.matrix.evaluate(np.ones(len(relaxation.matrix.symbols)))
        steeper = np.delete(np.arange(piece_count), relaxation.base)
        relaxation.add_mean_cuts(block, steeper[:_FEW_PIECES])
        if piece_count <= _FEW_PIECES:
            values = self._guess.evaluate(geometry.samples)
            count = max(min(self._batch_size, sample_count // 5), _FIRST_SIZE // (2 + geometry.scale.size))
            samples = np.argsort(values[:, [relaxation.base]] - values[:, steeper], axis=0)[:count]
            self._add_sample_cuts(block, samples.ravel(), np.tile(steeper, len(samples)))

    def prepare(self, block: BlockData) -> None:
        """With integer variables a round costs a whole search, so a small block gets all its rows at once."""
        relaxation, points = self._relaxation, self._relaxation.geometry.samples
        is_small = len(relaxation.pieces) <= _FEW_PIECES and points.size <= _MAX_INTEGER_SIZE
        variables = block.model().component_data_objects(pyo.Var)
        if is_small and any(variable.is_integer() and not variable.fixed for variable in variables):
            is_steeper = np.arange(len(relaxation.pieces)) != relaxation.base
            samples, pieces = np.argwhere(~self._has_cut & is_steeper).T
            self._add_sample_cuts(block, samples, pieces)

    def add_cuts(self, block: BlockData, context: CutContext) -> int:
        context.deadline.get_remaining_seconds()
        relaxation, geometry = self._relaxation, self._relaxation.geometry
        (batch, violations), multiplier = self._evaluate_pieces(), block.multiplier.value or 0.0
        if geometry.is_separable and not geometry.is_whole_space:
            violations += compute_net_gains(batch, geometry, multiplier)
        is_open = ~(self._has_cut | self._has_face_duals) & (violations > 0).any(axis=0)
        samples, pieces = self._select_pairs(np.where(is_open, violations, -np.inf))
        limit = multiplier * (RAY_MARGIN if geometry.is_separable else 1 + _NORM_TOLERANCE)
        unpriced = restrict_to_recession(batch, geometry) if geometry.is_separable else batch
        surplus = compute_dual_norms(unpriced, geometry) - limit
        steep = _find_largest(np.where(relaxation.is_active, 0, surplus), _MAX_PIECES_PER_ROUND)
        relaxation.activate_pieces(block, steep)
        if geometry.is_separable:
            return len(steep) + self._add_sample_cuts(block, samples, pieces)
        has_batch = self._has_cut.sum(axis=0) >= self._batch_size
        # A surplus has no cost before the piece's first inscribed ball.
        samples, pieces = np.append(samples, violations[:, steep].argmax(axis=0)), np.append(pieces, steep)
        count = len(steep) + self._add_sample_cuts(block, samples, pieces)
        # A surplus that a whole batch of inscribed balls leaves shows that the worst case reaches a face.
        is_open = (surplus > 0) & (has_batch | (count == 0)) & ~self._has_face_duals
        if geometry.is_whole_space or not is_open.any():
            return count
        return count + self._add_boundary_cuts(block, batch, np.where(is_open, violations, -np.inf), limit)

    def _evaluate_pieces(self) -> tuple[AffineBatch, Floats]:
        """Return the numeric pieces, and by sample and piece how far each exceeds `base + excess`."""
        relaxation, differences = self._relaxation, self._relaxation.differences
        values = np.array([symbol(exception=False) or 0.0 for symbol in differences.symbols])
        errors = differences.evaluate(_TOLERANCE * abs(values), _TOLERANCE, absolute=True)
        violations = differences.evaluate(values).evaluate(relaxation.geometry.samples)
        violations -= errors.evaluate(abs(relaxation.geometry.samples))
        violations[list(relaxation.excess)] -= get_values(relaxation.excess.values())[:, None]
        return relaxation.matrix.evaluate(values), violations

    def _add_boundary_cuts(
        self, block: BlockData, batch: AffineBatch, violations: Floats, limit: float
    ) -> int:
        """`violations` is −∞ for the pairs that need no cut, and omits the gain from a displacement."""
        geometry, is_open = self._relaxation.geometry, np.isfinite(violations)
        samples: Ints
        pieces: Ints
        samples, pieces = np.nonzero(is_open)
        if geometry.is_box:
            ray_slopes = compute_dual_norms(restrict_to_recession(batch, geometry), geometry)
            multiplier = max(limit, ray_slopes.max() * RAY_MARGIN)
            violations += compute_net_gains(batch, geometry, multiplier)
            # The cut of any one sample bounds the recession slope of a piece.
            for p in np.flatnonzero((ray_slopes > limit) & is_open.all(axis=0)):
                violations[violations[:, p].argmax(), p] = np.inf
            samples, pieces = self._select_pairs(violations)
            if geometry.norm == math.inf:
                return self._add_cube_cuts(block, batch, multiplier, samples, pieces)
        if len(samples):
            self._has_face_duals[samples, pieces] = True
            self._relaxation.add_face_dual_cuts(block, samples, pieces)
        return len(samples)

    def _add_cube_cuts(
        self, block: BlockData, batch: AffineBatch, multiplier: float, samples: Ints, pieces: Ints
    ) -> int:
        geometry = replace(self._relaxation.geometry, samples=self._relaxation.geometry.samples[samples])
        steps = compute_displacements(batch, geometry, multiplier, batch.slopes[pieces])
        half_widths = abs(steps * geometry.scale[batch.coordinates]).max(axis=1)
        triples = zip(samples.tolist(), pieces.tolist(), half_widths.tolist(), strict=True)
        if cubes := sorted({*triples} - self._cubes):
            self._cubes.update(cubes)
            self._relaxation.add_cube_cuts(block, *map(np.array, zip(*cubes, strict=True)))
        return len(cubes)

    def _add_sample_cuts(self, block: BlockData, samples: Ints, pieces: Ints) -> int:
        pairs = np.unique(np.ravel_multi_index((samples, pieces), self._has_cut.shape))
        if len(pairs := pairs[~self._has_cut.flat[pairs]]):
            self._has_cut.flat[pairs] = True
            self._relaxation.add_sample_cuts(block, *np.unravel_index(pairs, self._has_cut.shape))
        return len(pairs)

    def _select_pairs(self, violations: Floats) -> tuple[Ints, Ints]:
        """Return each piece's most violated sample, and to fill the batch, each sample's most violated piece.

        For a CVaR, a piece also takes samples from further down its tail, at ranks that differ by piece. If
        all pieces had the same few samples, the next solution would only raise the excess of those.
        """
        pieces = _find_largest(largest := violations.max(axis=0), _MAX_PIECES_PER_ROUND)
        guess = self._guess.slopes[pieces] @ self._relaxation.geometry.samples.T[self._guess.coordinates]
        tie_breaks = 1e-9 * largest[pieces, None].clip(max=1e100) * guess / (abs(guess).max(initial=0) or 1)
        fractions = (np.arange(self._rank_count) + pieces[:, None] * _GOLDEN_RATIO % 1) / self._rank_count
        ranks = np.insert((min(self._batch_size, len(violations)) * fractions**2).astype(int), 0, 0, axis=1)
        ranked = np.take_along_axis(np.argsort(-violations.T[pieces] - tie_breaks), ranks, axis=1)
        ranked, pieces = ranked.ravel(), np.repeat(pieces, ranks.shape[1])
        is_violated, by_sample = violations[ranked, pieces] > 0, violations.max(axis=1)
        # Including some nearly violated samples often saves a round.
        count = min(math.ceil(1.3 * np.count_nonzero(by_sample > 0)), np.isfinite(by_sample).sum())
        worst = np.argsort(-by_sample)[: min(count, max(self._batch_size - len(ranked), 0))]
        worst_pieces = violations[worst].argmax(axis=1)
        return np.append(ranked[is_violated], worst), np.append(pieces[is_violated], worst_pieces)


def _find_largest(values: Floats, count: int) -> Ints:
    """Return the indices of up to `count` of the largest positive `values`."""
    return np.argsort(-values)[: min(np.count_nonzero(values > 0), count)]
