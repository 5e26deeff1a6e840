"""Subgradient oracles: a block's worst case as a convex function of a few variables."""

from abc import ABC, abstractmethod

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData

from dro_lp.ambiguity.divergence.ball import DivergenceBall
from dro_lp.ambiguity.divergence.closed_form import maximize_expectation
from dro_lp.core.arrays import Floats
from dro_lp.modeling.closed_form.box import RAY_MARGIN, find_best_displacements
from dro_lp.modeling.closed_form.displacements import find_steepest_ray
from dro_lp.modeling.closed_form.sampled_loss import SampledLoss, Subgradient
from dro_lp.modeling.coefficients import Coefficient, decompose_coefficient
from dro_lp.modeling.expansion import fold_weights
from dro_lp.modeling.geometry import SupportGeometry
from dro_lp.modeling.piecewise import PiecewiseLinear
from dro_lp.modeling.reformulations.cutting_planes import DualBuilder, add_bound, add_plane_constraint
from dro_lp.modeling.reformulations.epigraph import Epigraph
from dro_lp.solvers.cut_generator import CutContext, CutGenerator, declare_cuts
from dro_lp.solvers.cutting_plane import CuttingPlane
from dro_lp.solvers.expressions import get_values

# Beyond these, planes in the decisions are too many, or each is too expensive.
MAX_DECISIONS, MAX_PARTS = 60, 100
# Planes stop when the rest would change the bound by this fraction of the losses' deviation.
_ACCURACY = 1e-9
# Smaller probabilities are rounding errors, which would spoil the scaling of a constraint.
_MIN_PROBABILITY = 1e-15


def count_decisions(function: PiecewiseLinear) -> float:
    """Return the number of symbols in the coefficients; infinity if they or the parts are too many."""
    if function.part_count > MAX_PARTS:
        return np.inf
    symbols: set[int] = set()
    for part in function.iterate_parts():
        symbols.update(*map(decompose_coefficient, (part.intercept, *part.slopes.values())))
    return count if (count := len(symbols - {0})) <= MAX_DECISIONS else np.inf


def build_sampled_loss(
    block: BlockData, function: PiecewiseLinear, samples: Floats
) -> tuple[list[VarData], SampledLoss]:
    """Return the variables of which each coefficient is a multiple, and the loss in terms of 1 and them."""
    epigraph, indices = Epigraph(block, samples), {id(None): 0}
    variables: list[VarData] = []

    def locate(coefficient: Coefficient) -> tuple[float, int]:
        factor, variable = epigraph.convert_to_monomial(coefficient)
        if indices.setdefault(id(variable), len(indices)) > len(variables):
            variables.append(variable)
        return factor, indices[id(variable)]

    loss = SampledLoss(fold_weights(function), samples, locate)
    epigraph.declare_constraints()
    return variables, loss


class IdentityLoss:
    """Takes the place of a `SampledLoss` where each sample's loss is a variable of its own."""

    def evaluate(self, values: Floats) -> tuple[Floats, Subgradient]:
        return values[1:], lambda weights: np.append(0, weights)

    def compute_initial_subgradients(self, weights: Floats) -> list[Floats]:
        return [np.append(0, weights)]


class PlaneOracle(CutGenerator, ABC):
    """A `SubgradientOracle` and its `CutGenerator`. An array `values` holds 1 and then `variables`.

    For a ball, the multiplier becomes the last variable. The `initial` subgradients give the first planes.
    """

    def __init__(
        self, block: BlockData, variables: list[VarData], initial: list[Floats], add_dual: DualBuilder | None
    ) -> None:
        self.bound, exact = add_bound(block, add_dual)
        block.above_plane = self.constraints = pyo.ConstraintList(doc="A supporting plane ≤ bound")
        self._radius, self._planes = block.component("radius"), list[CuttingPlane]()
        self.variables = variables if self._radius is None else [*variables, block.multiplier]
        self._multiplier = 1.0 * (np.arange(1 + len(self.variables)) > len(variables))
        for subgradient in initial:
            fixed = np.pad(subgradient, (0, len(self._multiplier) - len(subgradient)))
            self.add_plane(CuttingPlane(fixed, self._multiplier))
        declare_cuts(block, self, original=exact, oracle=self)

    @property
    def radius(self) -> float:
        return 0.0 if self._radius is None else float(self._radius.value)

    @abstractmethod
    def compute_plane(self, values: Floats) -> CuttingPlane:
        """Return a valid plane whose value at `values` is at least the worst case."""

    def add_plane(self, plane: CuttingPlane) -> None:
        add_plane_constraint(self.bound.parent_block(), self.variables, plane)
        self._planes.append(plane)

    def add_cuts(self, block: BlockData, context: CutContext) -> int:
        values, radius = np.append(1, get_values(self.variables)), self.radius
        plane = self.compute_plane(values)
        # An inexact solver may leave `bound` below the existing planes, which another plane cannot correct.
        heights = [other.compute_coefficients(radius) @ values for other in self._planes]
        if plane.compute_coefficients(radius) @ values - max(block.bound.value, *heights) <= plane.tolerance:
            return 0
        self.add_plane(plane)
        return 1


def compute_plane_tolerance(weights: Floats, losses: Floats, subgradient: Floats, values: Floats) -> float:
    # The deviation is capped by the mean or a typical loss, so that an outlier does not inflate it.
    mean, subsample = weights @ losses, sorted(abs(losses[:: 1 + len(losses) // 16]).tolist())
    size = min(weights @ abs(losses - mean), 100 * max(abs(mean), subsample[len(subsample) // 2]))
    return float(_ACCURACY * size + 1e-13 * (abs(subgradient) @ abs(values)))


class DivergenceOracle(PlaneOracle):
    """For a KL or χ² ball. `loss` is at the samples with positive weight."""

    def __init__(
        self,
        block: BlockData,
        ball: DivergenceBall,
        variables: list[VarData],
        loss: SampledLoss | IdentityLoss,
        add_dual: DualBuilder | None,
    ) -> None:
        self._ball, self._loss = ball.with_samples(ball.support_indices), loss
        super().__init__(block, variables, loss.compute_initial_subgradients(self._ball.weights), add_dual)

    def compute_plane(self, values: Floats) -> CuttingPlane:
        if self._ball.radius != (radius := self.radius):
            self._ball = self._ball.with_radius(radius)
        losses, compute_subgradient = self._loss.evaluate(values[:-1])
        optimum = maximize_expectation(self._ball, losses)
        weights = optimum.distribution * (optimum.distribution > _MIN_PROBABILITY)
        subgradient = compute_subgradient(weights / weights.sum())
        divergence = radius if optimum.multipliers[0] else min(radius, self._ball.compute_divergence(weights))
        tolerance = compute_plane_tolerance(weights, losses, subgradient, values[:-1])
        return CuttingPlane(np.append(subgradient, -divergence), self._multiplier, tolerance)


class WassersteinOracle(PlaneOracle):
    """For order 1 on a box, which may have infinite bounds."""

    def __init__(
        self, block: BlockData, geometry: SupportGeometry, loss: PiecewiseLinear, add_dual: DualBuilder | None
    ) -> None:
        variables, self._loss = build_sampled_loss(block, loss, geometry.samples)
        self._geometry, initial = geometry, self._loss.compute_initial_subgradients(geometry.weights)
        super().__init__(block, variables, initial, add_dual)

    def compute_plane(self, values: Floats) -> CuttingPlane:
        geometry, decisions, multiplier = self._geometry, values[:-1], values[-1]
        function = self._loss.build_function(decisions)
        slope, direction = find_steepest_ray(function, geometry)
        slope_subgradient = np.append(self._loss.differentiate_ray_slope(decisions, direction), 0)
        if geometry.is_whole_space:
            displacements, cost, per_radius = None, 0.0, slope_subgradient
        else:
            # A multiplier below the recession slope is reflected, with a penalty of twice the difference.
            reflected = RAY_MARGIN * slope + abs(multiplier - slope)
            displacements = find_best_displacements([function], geometry, reflected)[1]
            cost = float(geometry.weights @ geometry.compute_costs(displacements))
            per_radius = self._multiplier if multiplier >= slope else 2 * slope_subgradient - self._multiplier
        losses, compute_subgradient = self._loss.evaluate(decisions, displacements)
        subgradient = compute_subgradient(geometry.weights)
        tolerance = compute_plane_tolerance(geometry.weights, losses, subgradient, decisions)
        tolerance += _ACCURACY * self.radius * float(per_radius @ values)
        return CuttingPlane(np.append(subgradient, -cost), per_radius, tolerance)
