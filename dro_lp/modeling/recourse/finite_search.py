"""The worst-case distribution of a second stage on a finite support."""

from collections.abc import Iterator

import numpy as np

from dro_lp.ambiguity.expectation import WorstCaseExpectation
from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.core.arrays import Floats, Ints, sum_by_group
from dro_lp.modeling.losses import Ambiguity
from dro_lp.modeling.recourse.requirements import expand_losses, find_reachable_points
from dro_lp.modeling.recourse.second_stage import to_homogeneous
from dro_lp.modeling.recourse.subproblems import Atoms, ScenarioSolver
from dro_lp.modeling.recourse.transport_plan import Assignment, PlanSearch

# Between exact evaluations, the search reads at most this many pairs of points a call, on average.
_PAIRS_PER_CALL = 100_000
_MAX_STORED_DISTRIBUTIONS, _MAX_STORED_PAIRS = 32, 4_000_000


class FiniteSearch:
    """Finds the distribution on the reachable points that maximises `E max(Q, floor)`."""

    def __init__(self, ambiguity: Ambiguity) -> None:
        assert ambiguity.points is not None
        self._ambiguity, self._size = ambiguity, len(ambiguity.points)
        self._indices = np.flatnonzero(find_reachable_points(ambiguity))
        self._points = self.trial_points = to_homogeneous(ambiguity.points[self._indices])
        # Every member of the set gives a valid cut, so earlier maximisers can stand in for the search.
        self._distributions = np.empty((0, len(self._indices)))
        self._pair_count = 0
        self._plans: PlanSearch[np.integer] | None = None
        if isinstance(ambiguity, WassersteinBall) and ambiguity.cost is not None:
            sources = np.flatnonzero(ambiguity.weights)
            self._pair_count = len(sources) * len(self._indices)
            if self._pair_count <= _MAX_STORED_PAIRS:
                costs = ambiguity.cost.compute_block(sources, self._indices)
                self._costs = costs - costs.min(axis=1)[:, None]
                budget = ambiguity.budget - ambiguity.min_budget
                self._plans = PlanSearch(ambiguity.weights[sources], budget, costs.argmin(axis=1))
        self._pair_credit = self._pair_count

    def approximate(self, solver: ScenarioSolver, floor: float) -> Atoms:
        """Return a member of the set that is good for the pooled minorants, without solving an LP."""
        losses, pieces = solver.evaluate_pool(self._points)
        values = np.maximum(losses, floor)
        self._pair_credit += _PAIRS_PER_CALL
        if self._pair_credit >= self._pair_count:
            masses, self._pair_credit = self._maximize(values), 0
            self._distributions = np.vstack((masses, self._distributions[:_MAX_STORED_DISTRIBUTIONS]))
        else:
            masses = self._distributions[(self._distributions @ values).argmax()]
        used = np.flatnonzero(masses > 0)
        self.trial_points = self._points[used]
        return Atoms(self.trial_points, masses[used], losses[used], pieces[used], self._indices[used], np.nan)

    def iterate_refinements(self, solver: ScenarioSolver, floor: float) -> Iterator[Atoms]:
        """Yield members of increasing expectation. The last is optimal for Q itself."""
        if self._pair_credit:
            yield self._search_now(solver, floor)
        if solver.refine_pool(self.trial_points):
            yield self._search_now(solver, floor)
        if solver.refine_pool(self._points):
            yield self._search_now(solver, floor)

    def compute_losses(self, solver: ScenarioSolver) -> Floats:
        """Return the exact cost at each support point."""
        solver.refine_pool(self._points)
        return expand_losses(solver.evaluate_pool(self._points)[0], self._indices, self._size)

    def find_maximizer(self, piece: Floats) -> Floats:
        """Return the reachable point that maximises `piece`."""
        return self._points[(self._points @ piece).argmax()]

    def _search_now(self, solver: ScenarioSolver, floor: float) -> Atoms:
        self._pair_credit = self._pair_count
        return self.approximate(solver, floor)

    def _maximize(self, values: Floats) -> Floats:
        def evaluate(points: Ints) -> Assignment[np.integer]:
            return Assignment(points, values[points], self._costs[np.arange(len(points)), points])

        if self._plans is not None:
            plan = self._plans.maximize(
                evaluate, lambda multiplier: (values - multiplier * self._costs).argmax(axis=1)
            )
            return sum_by_group(plan.destinations, plan.masses, len(values))
        losses, methods = expand_losses(values, self._indices, self._size), self._ambiguity.create_methods()
        # The final worst case is certified. A moment set's method may stall, so it needs that here too.
        if methods.can_stall:
            return WorstCaseExpectation(losses, self._ambiguity).solve().distribution[self._indices]
        return methods.solve_closed_form(losses).distribution[self._indices]
