"""A relaxation of the order-1 Wasserstein dual of `max_p a_p·ξ + b_p`, tightened constraint by constraint.

    bound ≥ λθ + Σ_i w_i (base(ξ̂_i) + excess_i),    excess_i ≥ 0,    where base is the flattest piece

Each generated constraint is implied by `base(ξ̂_i) + excess_i ≥ sup_ξ (a_p·ξ + b_p − λ ‖ξ − ξ̂_i‖)`:

    bound prices       the form of a box under the 1-norm for the pair (p, i), which is exact
    a ray              ±a_pj ≤ λ scale_j,   towards an infinite bound under the 1-norm
    an inscribed ball  a_p·ξ̂_i + b_p + ρ_i surplus_p in place of the supremum,   with ‖a_p‖_* ≤ λ + surplus_p
    a cube             Σ_j a⁺_pj min(r, slack⁺_ij) + a⁻_pj min(r, slack⁻_ij) − λr as the gain, for the ∞-norm
    face duals         the textbook form for the pair (p, i), which is exact

ρ_i is the distance from sample i to the boundary. The first two suffice under the 1-norm on a box. Otherwise
the inscribed balls, with one norm for each piece, are exact unless the worst case reaches the boundary.
In a box, the cubes whose half-width r is a slack are then exact for the ∞-norm.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData
from pyomo.core.expr import InequalityExpression

from dro_lp.core.arrays import Floats, Ints
from dro_lp.modeling.coefficients import Coefficient, build_sum, build_terms
from dro_lp.modeling.geometry import DUAL_NORM, SupportGeometry
from dro_lp.modeling.piecewise import PiecewiseLinear
from dro_lp.modeling.reformulations.epigraph import CANCELLATION_RATIO, Epigraph
from dro_lp.modeling.reformulations.norms import add_norm_bounds
from dro_lp.modeling.reformulations.piece_matrix import PieceMatrix
from dro_lp.modeling.reformulations.polyhedron import add_face_duals
from dro_lp.solvers.expressions import declare_constraint, dot


class Relaxation:
    """Adds the constraints to `block`, which holds `radius`, `multiplier` and `bound`.

    A piece is active once its slopes are bounded. A direction is a piece, a side (+, −) and a coordinate.
    """

    def __init__(
        self, block: BlockData, pieces: Sequence[PiecewiseLinear], geometry: SupportGeometry
    ) -> None:
        self.pieces, self.geometry, self.matrix = pieces, geometry, PieceMatrix(pieces)
        self.base, self.is_active = self._select_base(), np.zeros(len(pieces), bool)
        self.differences, coordinates = self.matrix.subtract_piece(self.base), self.matrix.coordinates
        self._points = np.insert(geometry.samples[:, coordinates], 0, 1, axis=1)
        # By sample: the slack on each side of each coordinate, and the slack that a piece's prices multiply.
        slacks = geometry.upper - geometry.samples, geometry.samples - geometry.lower
        self._sides = np.hstack([slack[:, coordinates] for slack in slacks])
        self._side_scale = np.tile(geometry.scale[coordinates], 2)
        self._slack = self._sides if geometry.is_separable else geometry.compute_boundary_distances()[:, None]
        self._representatives, self._bounded_directions = self._find_representatives(), set[int]()
        self._parts: dict[int, list[VarData]] = {}
        # By piece: the columns of `_slack`, and the variable that multiplies each.
        self._prices: dict[int, tuple[list[int], list[VarData]]] = {}

        block.excess = pyo.Var(
            pyo.Any, within=pyo.NonNegativeReals, dense=False, doc="By sample: its supremum less the base"
        )
        self.excess: dict[int, VarData] = {}
        block.mean_excess = pyo.Var(within=pyo.NonNegativeReals, doc="Σ_i w_i excess_i")
        block.averages_excess = pyo.ConstraintList(
            doc="Σ_i w_i excess_i ≤ mean_excess, over the samples so far"
        )
        self._mean = geometry.weights[None] @ self._points
        base_mean = build_sum(self.matrix.build_terms(np.array([self.base]), self._mean)[0])
        block.covers_mean = pyo.Constraint(
            expr=block.radius * block.multiplier + base_mean + block.mean_excess <= block.bound,
            doc="λθ + Σ_i w_i base(ξ̂_i) + mean_excess ≤ bound",
        )
        block.excess_covers_piece = pyo.ConstraintList(doc="A piece at one sample is at most its excess")
        block.slope_is_paid = pyo.ConstraintList(doc="A slope, less its bound price, is at most λ")
        block.generated = pyo.Block(pyo.NonNegativeIntegers, doc="The norms and face duals of one round")
        block.bound_price = pyo.Var(
            pyo.Any, within=pyo.NonNegativeReals, dense=False, doc="By piece, coordinate and side"
        )

    def _select_base(self) -> int:
        """Return the flattest piece, among those that are not so large that the differences would cancel."""
        magnitudes = self.matrix.evaluate(np.ones(len(self.matrix.symbols)), absolute=True)
        sizes = magnitudes.evaluate(abs(self.geometry.samples).mean(axis=0, keepdims=True))[0]
        is_large = sizes > CANCELLATION_RATIO * sizes.min(where=sizes > 0, initial=np.inf)
        return int(np.where(is_large, np.inf, magnitudes.slopes.sum(axis=1)).argmin())

    def _find_representatives(self) -> Ints:
        """By direction, return the one whose constraint implies its own; −1 if the slope is never positive.

        Among the rays whose slopes differ only by a constant, the largest implies the others.
        """
        matrix, count = self.matrix, len(self.matrix.symbols)
        sides = np.array([[1], [-1]]) / self.geometry.scale[matrix.coordinates]
        constants = (matrix.evaluate(np.zeros(count)).slopes[:, None] * sides).ravel()
        # Distinct linear forms have distinct values at a random point.
        random_values = 1 + np.random.default_rng(0).random(count)
        keys = (matrix.evaluate(random_values, 0).slopes[:, None] * sides).ravel()
        representatives = np.where((keys != 0) | (constants > 0), np.arange(len(keys)), -1)
        rays = np.flatnonzero(np.tile(np.isinf(self._sides[0]), len(self.pieces)) & (representatives >= 0))
        rays = rays[np.argsort(-constants[rays], kind="stable")]
        _, first, groups = np.unique(keys[rays], True, True)
        representatives[rays] = rays[first[groups]]
        return representatives.reshape(len(self.pieces), -1)

    def activate_pieces(self, block: BlockData, pieces: Ints) -> None:
        if len(new := np.unique(pieces[~self.is_active[pieces]])):
            self.is_active[new] = True
            bound_slopes = self._add_slope_cuts if self.geometry.is_separable else self._add_piece_norms
            bound_slopes(block, new.tolist())

    def _add_slope_cuts(self, block: BlockData, new: list[int]) -> None:
        coordinates, scale = self.matrix.coordinates, self.geometry.scale.tolist()
        directions = sorted({*self._representatives[new].ravel().tolist()} - self._bounded_directions - {-1})
        self._bounded_directions.update(directions)
        self._prices |= {p: ([], []) for p in new}
        pieces, faces = np.divmod(np.array(directions, np.intp), 2 * len(coordinates))
        normals = np.kron([[1], [-1]], np.eye(len(coordinates), 1 + len(coordinates), 1))[faces]
        rows = zip(pieces.tolist(), faces.tolist(), self.matrix.build_terms(pieces, normals), strict=True)
        for p, face, terms in rows:
            j, price = coordinates[face % len(coordinates)], 0
            if self._slack[0, face] < np.inf:
                price = block.bound_price[p, j, 1 if face < len(coordinates) else -1]
                self._prices[p][0].append(face)
                self._prices[p][1].append(price)
            block.slope_is_paid.add(build_sum(terms + build_terms([-scale[j]], [block.multiplier])) <= price)

    def _add_piece_norms(self, block: BlockData, new: list[int]) -> None:
        cuts, geometry = block.generated[len(block.generated)], self.geometry
        scale = geometry.scale.tolist()
        cuts.pieces = pyo.Set(initialize=new, doc="The pieces whose norm is bounded")
        cuts.steepness = pyo.Var(cuts.pieces, within=pyo.NonNegativeReals, doc="‖a_p‖_*")
        upper = 0 if geometry.is_whole_space else None
        cuts.surplus = pyo.Var(cuts.pieces, bounds=(0, upper), doc="max(‖a_p‖_* − λ, 0)")

        @declare_constraint(cuts, cuts.pieces, doc="‖a_p‖_* ≤ λ + surplus_p")
        def surplus_covers_steepness(cuts: BlockData, p: int) -> InequalityExpression:
            return cuts.steepness[p] <= block.multiplier + cuts.surplus[p]

        norms = [([a / scale[j] for j, a in self.pieces[p].slopes.items()], cuts.steepness[p]) for p in new]
        add_norm_bounds(cuts, DUAL_NORM[geometry.norm], norms)
        self._prices |= {p: ([], []) if geometry.is_whole_space else ([0], [cuts.surplus[p]]) for p in new}

    def add_mean_cuts(self, block: BlockData, pieces: Ints) -> None:
        """Bound the mean excess by Jensen's inequality, which keeps the first relaxation bounded."""
        for terms in self.differences.build_terms(pieces, self._mean.repeat(len(pieces), axis=0)):
            block.excess_covers_piece.add(build_sum(terms) <= block.mean_excess)

    def add_sample_cuts(self, block: BlockData, samples: Ints, pieces: Ints) -> None:
        """Add the constraint with bound prices, or else that of the inscribed ball, for each pair."""
        self.activate_pieces(block, pieces)
        pairs = zip(self._slack[samples].tolist(), [self._prices[p] for p in pieces.tolist()], strict=True)
        gains = [build_terms([slack[face] for face in faces], prices) for slack, (faces, prices) in pairs]
        self._add_rows(block, samples, pieces, gains)

    def add_cube_cuts(self, block: BlockData, samples: Ints, pieces: Ints, half_widths: Floats) -> None:
        """Add the constraint that moves each sample within its cube, intersected with the box."""
        for p in {*pieces.tolist()} - self._parts.keys():
            self._parts[p] = self._add_slope_parts(block, p)
        steps = np.minimum(self._sides[samples], half_widths[:, None] / self._side_scale)
        rows = zip(np.column_stack((steps, -half_widths)).tolist(), pieces.tolist(), strict=True)
        gains = [build_terms(factors, [*self._parts[p], block.multiplier]) for factors, p in rows]
        self._add_rows(block, samples, pieces, gains)

    def _add_slope_parts(self, block: BlockData, p: int) -> list[VarData]:
        """Return a⁺ and a⁻ of piece p. They bound its recession slope by λ."""
        cuts, slopes = block.generated[len(block.generated)], self.pieces[p].slopes
        cuts.directions = pyo.Set(initialize=product((1, -1), self.matrix.coordinates), doc="(side, j)")
        cuts.part = pyo.Var(cuts.directions, within=pyo.NonNegativeReals, doc="max(side · a_j, 0)")

        @declare_constraint(cuts, cuts.directions, doc="side · a_j ≤ part")
        def part_covers_slope(cuts: BlockData, side: int, j: int) -> InequalityExpression:
            return side * slopes.get(j, 0.0) <= cuts.part[side, j]

        ray_slope = dot(np.isinf(self._sides[0]) / self._side_scale, cuts.part.values())
        cuts.multiplier_covers_ray = pyo.Constraint(
            expr=ray_slope <= block.multiplier, doc="recession slope ≤ λ"
        )
        return list(cuts.part.values())

    def add_face_dual_cuts(self, block: BlockData, samples: Ints, pieces: Ints) -> None:
        epigraph = Epigraph(block.generated[len(block.generated)], self.geometry.samples)
        parts = {p: (self.pieces[p], samples[pieces == p]) for p in np.unique(pieces).tolist()}
        columns = add_face_duals(epigraph, parts, self.geometry, block.multiplier, block.radius)
        epigraph.declare_constraints()
        for p, (_, indices) in parts.items():
            terms = [column.build_terms(np.arange(len(indices))) for column in columns[p]]
            gains = [[column[k] for column in terms] for k in range(len(indices))]
            self._add_rows(block, indices, np.full(len(indices), p), gains)

    def _add_rows(
        self, block: BlockData, samples: Ints, pieces: Ints, gains: list[list[Coefficient]]
    ) -> None:
        if new := sorted({*samples.tolist()} - self.excess.keys()):
            self.excess |= {i: block.excess[self.geometry.sample_indices[i]] for i in new}
            total = dot(self.geometry.weights[list(self.excess)], self.excess.values())
            block.averages_excess.add(total <= block.mean_excess)
        values = self.differences.build_terms(pieces, self._points[samples])
        for i, terms, gain in zip(samples.tolist(), values, gains, strict=True):
            block.excess_covers_piece.add(build_sum(terms + gain) <= self.excess[i])
