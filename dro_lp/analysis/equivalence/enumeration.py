"""Methods that test points of `inner` in `outer`: all vertices, all integer points, or a local search.

A method returns the name of its proof, or None if it does not apply.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from dro_lp.analysis.backend import create_array_model
from dro_lp.analysis.equivalence.cones import ENTRIES_PER_STEP, ConvexHull, InconclusiveError, Steps
from dro_lp.analysis.equivalence.containment import NEAR_MISS, Containment, satisfies_row
from dro_lp.analysis.equivalence.oracles import (
    PROOF_TOLERANCE,
    Maximizer,
    MembershipTest,
    estimate_cost,
    load_system,
    require_optimum,
)
from dro_lp.core.arrays import Floats
from dro_lp.core.errors import TerminationStatus

MAX_HULL_DIMENSION = 60
_SEARCH_STARTS, _SEARCH_ITERATIONS = 300, 10
# The search cannot prove anything, so it gets a smaller share of the work.
_SEARCH_COST_FACTOR = 4


def prove_by_vertices(containment: Containment) -> Steps[str | None]:
    """Grow the convex hull of points and rays of `inner` until its facets are valid for all of `inner`."""
    if containment.outer.system.has_integer_auxiliaries or containment.shared_count > MAX_HULL_DIMENSION:
        return None
    oracle, hull = _GeneratorOracle(containment), ConvexHull(containment.shared_count + 1)
    yield estimate_cost(containment.inner.system)
    generator: Floats | None = oracle.check_vertex(containment.inner.maximizer.feasible_point)
    while generator is not None:
        yield 2 + hull.facets.size / ENTRIES_PER_STEP
        yield from hull.add_generator(generator)
        generator = None
        inequalities = [*hull.equations, *-hull.equations]
        while generator is None and (inequalities or not hull.is_confirmed.all()):
            yield containment.inner.maximizer.cost
            if inequalities:
                generator = oracle.find_violator(inequalities.pop())
            else:
                facet = hull.is_confirmed.argmin()
                generator = oracle.find_violator(hull.facets[facet])
                hull.is_confirmed[facet] = generator is None
    yield from containment.check_integrality()
    return "vertex enumeration"


class _GeneratorOracle:
    """Finds homogeneous points (x, 1) and rays (r, 0) of `inner`, and checks each in `outer`."""

    def __init__(self, containment: Containment) -> None:
        self._containment, self._shared = containment, slice(containment.shared_count)

    @cached_property
    def _ray_maximizer(self) -> Maximizer:
        cone = self._containment.inner.system.get_recession_cone()
        cone.lower[self._shared], cone.upper[self._shared] = (
            b[self._shared].clip(-1, 1) for b in (cone.lower, cone.upper)
        )
        return Maximizer(cone, self._containment.deadline)

    @cached_property
    def _ray_membership(self) -> MembershipTest:
        return MembershipTest(self._containment.outer.system.get_recession_cone(), self._containment.deadline)

    def check_vertex(self, point: Floats) -> Floats:
        self._containment.check_point(point)
        return np.append(point[self._shared], 1)

    def find_violator(self, inequality: Floats) -> Floats | None:
        """Return a generator g with `inequality @ g > 0`, or None if there is none."""
        inequality = inequality / (abs(inequality[:-1]).max() or 1)
        direction, rhs = inequality[:-1], -inequality[-1]
        for confirm in False, True:
            bound, point = self._containment.inner.maximizer.maximize(direction, confirm=confirm)
            if point is not None:
                return None if satisfies_row(direction, rhs, bound, point) else self.check_vertex(point)
            slope, ray = self._ray_maximizer.maximize(direction)
            if ray is not None and slope > PROOF_TOLERANCE.absolute:
                if self._ray_membership.complete(ray).exceeds(PROOF_TOLERANCE):
                    self._refute_ray(ray[self._shared])
                return np.append(ray[self._shared], 0)
        raise InconclusiveError("the ray of an unbounded problem was not found")

    def _refute_ray(self, ray: Floats) -> None:
        """Offer points of `inner` that lie far along a ray which leaves `outer`."""
        containment = self._containment
        inner, start = containment.inner.system, containment.inner.maximizer.feasible_point[self._shared]
        # Integer columns may be up to one unit from the ray.
        width = float(inner.integer.any())
        for length in np.logspace(0, 6, 4) * max(1, abs(start).max()):
            center = start + length * ray
            box = inner.add_rows(np.eye(len(ray)), center - width, center + width)
            solution = load_system(box).solve(containment.deadline)
            if solution.is_optimal:
                containment.refute(solution.values)
        raise InconclusiveError(NEAR_MISS)


def prove_by_integer_enumeration(containment: Containment) -> Steps[str | None]:
    """List the values of bounded integer shared variables by depth-first search on the LP relaxation."""
    inner, count = containment.inner.system, containment.shared_count - 1
    if not (inner.integer[:count] & np.isfinite(inner.upper[:count] - inner.lower[:count])).all():
        return None
    yield 1
    leaf_system = inner if inner.has_integer_auxiliaries else inner.relax()
    columns, relaxation, exact = np.arange(count), load_system(inner.relax()), load_system(leaf_system)
    exact.set_cost((np.arange(inner.column_count) == count).astype(float))
    boxes = [(inner.lower[:count], inner.upper[:count])]
    while boxes:
        lower, upper = boxes.pop()
        is_leaf = np.array_equal(lower, upper)
        yield estimate_cost(leaf_system if is_leaf else inner.relax())
        model = exact if is_leaf else relaxation
        model.set_column_bounds(columns, lower, upper)
        solution = model.solve(containment.deadline, confirm=is_leaf)
        if solution.status is TerminationStatus.INFEASIBLE:
            continue
        if is_leaf:
            yield containment.outer.membership.cost
            containment.check_point(require_optimum(solution).values)
            continue
        column = (lower < upper).argmax()
        middle, is_branched = np.floor((lower[column] + upper[column]) / 2), columns == column
        boxes += [
            (lower, np.where(is_branched, middle, upper)),
            (np.where(is_branched, middle + 1, lower), upper),
        ]
    return "integer enumeration"


def search_counterexample(containment: Containment) -> Steps[str | None]:
    """Alternate between maximising over `inner` and finding the row of `outer` nearest to that point.

    The row is the combination of the rows G x + H y ≤ h by the duals of min {s : G x + H y − s ≤ h}.
    """
    shared_count, outer = containment.shared_count, containment.outer.system
    if outer.column_count == shared_count:
        return None
    yield 1
    rows = containment.outer.normal_form.split_rows(shared_count)[1]
    if not len(rows):
        return None
    matrix = sparse.hstack([rows.matrix, sparse.csr_array(-np.ones((len(rows), 1)))], format="csr")
    free, shared_part = np.full(outer.column_count + 1, np.inf), rows.matrix[:, :shared_count].T
    depth_model = create_array_model(matrix, np.full(len(rows), -np.inf), rows.rhs, -free, free)
    depth_model.set_cost(np.append(np.zeros(outer.column_count), 1))
    generator, cost = np.random.default_rng(0), _SEARCH_COST_FACTOR * estimate_cost(containment.inner.system)
    for start in range(_SEARCH_STARTS):
        # The first start is the model's own objective.
        direction = np.append(
            generator.standard_normal(shared_count - 1) * (start > 0), -generator.exponential()
        )
        rhs, previous_depth = None, -np.inf
        for _ in range(_SEARCH_ITERATIONS):
            yield cost
            point = containment.inner.maximizer.maximize(direction, confirm=False)[1]
            if point is None and rhs is not None:
                containment.refute_row(direction, rhs, None)
                break
            if point is None:
                offset = direction @ containment.inner.maximizer.feasible_point[:shared_count]
                point = containment.inner.maximizer.find_point_above(
                    direction, offset + 10 ** generator.uniform(0, 3)
                )
            depth_model.set_column_bounds(np.arange(shared_count), point[:shared_count], point[:shared_count])
            solution = depth_model.solve(containment.deadline, confirm=False)
            if outer.has_integer_auxiliaries or solution.objective > PROOF_TOLERANCE.absolute:
                yield containment.outer.membership.cost
                containment.refute(point)
            if not solution.is_optimal or solution.objective <= previous_depth + PROOF_TOLERANCE.absolute:
                break
            direction, rhs, previous_depth = (
                shared_part @ -solution.duals,
                rows.rhs @ -solution.duals,
                solution.objective,
            )
    raise InconclusiveError(f"no counterexample from {_SEARCH_STARTS} random starts")
