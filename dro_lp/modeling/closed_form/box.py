"""The worst case of a convex, piecewise-linear loss over a Wasserstein ball on a box, without a solver.

With `s_i(λ) = max_Δ loss(ξ̂_i + Δ) − λ cost(Δ)`, it is the minimum over λ of `λ θ^order / (1 − β)` plus the
CVaR of s at level β, which is 0 for an expectation. Only the mass in the tail of s moves. At order 1, λ is at
least the slope of the steepest ray, and any budget that is left at that λ is spent along the ray.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dro_lp.core.arrays import Floats, Ints, sum_by_group
from dro_lp.modeling.closed_form.displacements import find_steepest_ray, maximize_loss, select_best
from dro_lp.modeling.geometry import SupportGeometry
from dro_lp.modeling.piecewise import PiecewiseLinear
from dro_lp.modeling.scalar_minimization import Tangent, minimize_convex_scalar
from dro_lp.modeling.worst_case_solution import LIMIT_TOLERANCE, WorstCaseSolution
from dro_lp.solvers.time_limit import get_deadline

# At the slope of a ray itself, a best displacement may be infinite, or so long that its net gain cancels.
RAY_MARGIN = 1 + 1e-11


@dataclass(frozen=True, eq=False)
class BallProblem:
    """The worst mean of the largest `tail_mass` of a loss, which has one numeric function in `losses` for
    each combination of categories. Each must be flattened, or separable if the cost or the support is.
    """

    losses: Sequence[PiecewiseLinear]
    geometry: SupportGeometry
    radius: float
    tail_mass: float

    def evaluate(self, points: Floats) -> Floats:
        if len(self.losses) == 1:
            return self.losses[0].evaluate(points)
        values, combinations = np.empty(len(points)), self.geometry.find_combinations(points)
        for c in np.unique(combinations).tolist():
            values[combinations == c] = self.losses[c].evaluate(points[combinations == c])
        return values

    def select_tail(self, values: Floats, weights: Floats) -> Floats:
        """Return the part of each of `weights` that lies in the upper `tail_mass` of `values`."""
        if self.tail_mass == 1:
            return weights
        order, masses = np.argsort(-values), np.empty(len(values))
        mass_above: Floats = np.cumsum(weights[order]) - weights[order]
        masses[order] = np.clip(self.tail_mass - mass_above, 0, weights[order])
        return masses

    def build_solution(
        self, multiplier: float, sources: Ints, displacements: Floats, masses: Floats
    ) -> WorstCaseSolution:
        """Move each of `masses` from its source sample, and leave the remaining weight at the samples."""
        geometry = self.geometry
        remainder = geometry.weights - sum_by_group(sources, masses, len(geometry.weights))
        staying = np.flatnonzero(remainder > 1e-15 * geometry.weights)
        sources, weights = np.append(staying, sources), np.append(remainder[staying], masses)
        points = geometry.samples.take(sources, axis=0)
        points[len(staying) :] += displacements
        if categorical := geometry.categorical_coordinates:
            points[:, categorical] = geometry.combinations[geometry.find_combinations(points)]
        values = self.evaluate(points)
        value = math.fsum((self.select_tail(values, weights) * values).tolist()) / self.tail_mass
        return WorstCaseSolution(value, multiplier / self.tail_mass, points, weights, values, sources)

    def maximize_in_interior(self) -> WorstCaseSolution | None:
        """At order 1, return the worst risk if it equals that on the whole space without reaching a face.

        That is so if the tail's samples on the steepest piece can move the whole budget along its gradient.
        """
        (loss,), geometry, step = self.losses, self.geometry, self.radius / self.tail_mass
        infinity, values = np.full(len(geometry.scale), np.inf), loss.evaluate(geometry.samples)
        slope, direction = find_steepest_ray(loss, replace(geometry, lower=-infinity, upper=infinity))
        masses = self.select_tail(values, geometry.weights)
        gains = loss.evaluate(geometry.samples + step * direction) - values
        if not len(moving := np.flatnonzero((gains >= (1 - 1e-10) * slope * step) & (masses > 0))):
            return None
        displacement = self.radius / masses[moving].sum() * direction
        if not geometry.contains(geometry.samples[moving] + displacement):
            return None
        return self.build_solution(slope, moving, displacement, masses[moving])

    def maximize_on_box(self) -> WorstCaseSolution:
        geometry, radius = self.geometry, self.radius
        if geometry.order == math.inf:
            steps = find_best_displacements(self.losses, geometry, radius)[1]
            return self.build_solution(math.nan, np.arange(len(steps)), steps, geometry.weights)
        search = _MultiplierSearch(self)
        rays = [find_steepest_ray(loss, geometry) for loss in self.losses]
        slope, direction = rays[combination := int(np.argmax([slope for slope, _ in rays]))]
        tangent = search.compute_tangent(slope if geometry.order == 1 else slope / radius)
        while geometry.order == 2 and slope > 0 and tangent.slope >= 0:
            tangent = search.compute_tangent(tangent.argument / 8)
        if tangent.slope < 0:
            tangent, mixture = minimize_convex_scalar(search.compute_tangent, tangent, search.nominal, 1e-13)
            return self.build_solution(tangent.argument, *search.mix(*(s * m for s, m in mixture)))
        sources = np.flatnonzero(tangent.maximizer)
        moves = sources, search.displacements[False][sources], tangent.maximizer[sources]
        if slope * tangent.slope == 0:
            return self.build_solution(slope, *moves)
        return self._add_recession_mass(*moves, combination, slope, direction, tangent.slope)

    def _add_recession_mass(
        self,
        sources: Ints,
        displacements: Floats,
        masses: Floats,
        combination: int,
        slope: float,
        direction: Floats,
        budget: float,
    ) -> WorstCaseSolution:
        """Spend `budget` on one atom along a ray: on all its mass if that attains the gain, or else on ε."""
        geometry, gain = self.geometry, slope * budget
        samples = geometry.samples[sources]
        starts, values = samples + displacements, self.evaluate(samples + displacements)
        starts[:, geometry.categorical_coordinates] = geometry.combinations[combination]
        extra_costs = geometry.compute_costs(starts - samples) - geometry.compute_costs(displacements)
        rounding = 1e-14 * masses * abs(values)
        for share in 10.0 ** -np.arange(40):
            lengths = budget / (share * masses) - extra_costs
            points = starts + lengths[:, None] * direction
            gains = share * masses * (self.losses[combination].evaluate(points) - values)
            shortfalls = np.where(lengths >= 0, gain - gains, np.inf)
            if shortfalls[i := int(shortfalls.argmin())] <= LIMIT_TOLERANCE * gain + share * rounding[i]:
                break
        split = np.append(masses, share * masses[i])
        split[i] *= 1 - share
        moves = np.append(sources, sources[i]), np.vstack((displacements, points[i] - samples[i])), split
        return replace(
            self.build_solution(slope, *moves),
            value=(math.fsum(masses * values) + gain) / self.tail_mass,
            attained=bool(shortfalls[i] <= 1e-13 * gain + share * rounding[i]),
        )


def find_best_displacements(
    losses: Sequence[PiecewiseLinear], geometry: SupportGeometry, multiplier: float
) -> tuple[Floats, Floats]:
    """Return `s_i(multiplier)` and its maximizer for each sample."""
    responses = [maximize_loss(loss, geometry, multiplier) for loss in losses]
    if categorical := geometry.categorical_coordinates:
        for c, costs in enumerate(geometry.compute_category_costs(geometry.samples).T):
            changes = (geometry.combinations[c] - geometry.samples[:, categorical]).T
            steps = responses[c][1] | dict(zip(categorical, changes, strict=True))
            responses[c] = responses[c][0] - multiplier * costs, steps
    (values, steps), displacements = select_best(responses), np.zeros(geometry.samples.shape[::-1])
    for j, step in steps.items():
        displacements[j] = step
    return values, displacements.T


class _MultiplierSearch:
    """Evaluates the dual function less the nominal risk. The maximizer of a tangent is its tail masses.

    `displacements` and `costs` hold the bracket's endpoints, by whether they exceed the budget. A sample with
    the same cost at both is not evaluated again.
    """

    def __init__(self, problem: BallProblem) -> None:
        self._problem, samples = problem, problem.geometry.samples
        self._budget, self._losses = problem.radius**problem.geometry.order, problem.evaluate(samples)
        masses = problem.select_tail(self._losses, problem.geometry.weights)
        self.nominal, self._offset = Tangent(0.0, 0.0, self._budget, masses), self._losses[masses > 0].min()
        self.displacements, self._costs = {False: np.zeros(samples.shape)}, {False: np.zeros(len(samples))}
        self._active, self._gains = np.arange(len(samples)), np.zeros(len(samples))
        # Chunks that fit the CPU cache, and bound the samples × pieces array.
        self._chunk_size = 1 + min(max(2**15 // samples.shape[1], 256), 2**22 // problem.losses[0].part_count)

    def compute_tangent(self, multiplier: float) -> Tangent[Floats]:
        multiplier *= RAY_MARGIN
        problem, active, geometry = self._problem, self._active, self._problem.geometry
        costs, steps = self._costs[False].copy(), np.empty((len(active), len(geometry.scale)))
        for start in range(0, len(active), self._chunk_size):
            get_deadline().get_remaining_seconds()
            rows = active[chunk := slice(start, start + self._chunk_size)]
            part = replace(geometry, samples=geometry.samples.take(rows, axis=0))
            values, steps[chunk] = find_best_displacements(problem.losses, part, multiplier)
            costs[rows] = cost = geometry.compute_costs(steps[chunk])
            self._gains[rows] = np.where(cost > 0, values - self._losses[rows] + multiplier * cost, 0)
        net_gains, losses = self._gains - multiplier * costs, self._losses - self._offset
        masses = problem.select_tail(losses + net_gains, geometry.weights)
        slope = self._budget - float(masses @ costs)
        self._costs[slope < 0] = costs
        self.displacements.setdefault(slope < 0, np.zeros(geometry.samples.shape))[active] = steps
        if True in self._costs:
            self._active = np.flatnonzero(self._costs[True] != self._costs[False])
        gain = masses @ self._gains + (masses - self.nominal.maximizer) @ losses
        return Tangent(multiplier, float(gain) + multiplier * slope, slope, masses)

    def mix(self, over: Floats, under: Floats) -> tuple[Ints, Floats, Floats]:
        """Return the sources, displacements and masses that move, given the masses at each endpoint."""
        is_shared = self._costs[True] == self._costs[False]
        masses = {True: over * ~is_shared, False: under + over * is_shared}
        rows = {side: np.flatnonzero(masses[side] * self._costs[side]) for side in masses}
        displacements = np.vstack([self.displacements[side][rows[side]] for side in masses])
        moved = np.concatenate([masses[side][rows[side]] for side in masses])
        return np.concatenate(list(rows.values())), displacements, moved
