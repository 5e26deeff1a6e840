"""The two solver queries behind every method: optimise over a system, and test a point in one."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from dro_lp.analysis.backend import ArrayModel, ArraySolution, create_array_model
from dro_lp.analysis.equivalence.cones import InconclusiveError
from dro_lp.analysis.equivalence.system import LinearSystem
from dro_lp.core.arrays import Floats
from dro_lp.core.deadline import Deadline
from dro_lp.core.errors import TerminationStatus

_PRIMAL_SIMPLEX = {"simplex_strategy": 4}
_MILP_COST = 30
_ENTRIES_PER_LP_STEP = 500


@dataclass(frozen=True)
class Tolerance:
    """A bound on the violation of a normalised row whose terms have absolute values that sum to `size`."""

    absolute: float
    relative: float

    def compute_limit[T: (float, Floats)](self, size: T) -> T:
        return self.absolute + self.relative * size


# A proof allows the first, and a counterexample exceeds the second. In between, a check is undecided.
PROOF_TOLERANCE = Tolerance(1e-8, 1e-13)
COUNTEREXAMPLE_TOLERANCE = Tolerance(1e-6, 1e-11)


class EmptySetError(Exception):
    """The system has no feasible point."""


def load_system(system: LinearSystem, options: dict[str, int] | None = None) -> ArrayModel:
    return create_array_model(
        system.matrix, system.row_lower, system.row_upper, system.lower, system.upper, system.integer, options
    )


def estimate_cost(system: LinearSystem) -> float:
    """Return the cost of one solve, in units of a small LP solve."""
    return (1 + system.matrix.nnz / _ENTRIES_PER_LP_STEP) * (_MILP_COST if system.integer.any() else 1)


def require_optimum(solution: ArraySolution) -> ArraySolution:
    if not solution.is_optimal:
        raise InconclusiveError(f"a solve ended with status '{solution.status}'")
    return solution


class Maximizer:
    """Maximises linear functions of the leading columns of a system."""

    def __init__(self, system: LinearSystem, deadline: Deadline) -> None:
        self.system, self.cost, self._deadline = system, estimate_cost(system), deadline
        self._model = load_system(system, None if system.integer.any() else _PRIMAL_SIMPLEX)

    @cached_property
    def feasible_point(self) -> Floats:
        """A point of the system. Raises `EmptySetError` if there is none."""
        solution = load_system(self.system).solve(self._deadline)
        if solution.status is TerminationStatus.INFEASIBLE:
            raise EmptySetError
        return require_optimum(solution).values

    def maximize(self, direction: Floats, *, confirm: bool = True) -> tuple[float, Floats | None]:
        """Return an upper bound on `direction @ x` and a maximiser, or infinity and None.

        Without `confirm`, a problem with very large bounds may be reported as unbounded.
        """
        cost = np.zeros(self.system.column_count)
        cost[: len(direction)] = -direction
        self._model.set_cost(cost)
        solution = self._model.solve(self._deadline, confirm=confirm)
        if solution.is_optimal:
            return -solution.bound, solution.values
        _ = self.feasible_point
        if solution.status in (TerminationStatus.UNBOUNDED, TerminationStatus.INFEASIBLE_OR_UNBOUNDED):
            return np.inf, None
        raise InconclusiveError(f"a solve of a feasible problem ended with status '{solution.status}'")

    def find_point_above(self, direction: Floats, level: float) -> Floats:
        """Return a point with `direction @ x ≥ level`, for a direction in which the system is unbounded."""
        system = self.system.add_rows(direction[None], np.array([level]), np.array([np.inf]))
        return require_optimum(load_system(system).solve(self._deadline)).values


@dataclass(frozen=True, eq=False)
class Completion:
    """Values of all columns for given shared values, and the violations of the rows and then the bounds."""

    values: Floats
    violations: Floats
    sizes: Floats

    def exceeds(self, tolerance: Tolerance) -> bool:
        return bool((self.violations > tolerance.compute_limit(self.sizes)).any())


def measure_violations(system: LinearSystem, values: Floats, activity: Floats | None = None) -> Completion:
    """Compare `values` and the row `activity` (by default `matrix @ values`) with the system's bounds."""
    activity = system.matrix @ values if activity is None else activity
    fraction = np.where(system.integer, abs(values - np.rint(values)), 0)
    violations = (
        np.maximum(system.row_lower - activity, activity - system.row_upper),
        np.maximum.reduce((system.lower - values, values - system.upper, fraction)),
    )
    sizes = np.concatenate((abs(system.matrix) @ abs(values), abs(values)))
    return Completion(values, np.concatenate(violations).clip(0), sizes)


class MembershipTest:
    """Minimises the total violation of a system's rows over its auxiliary columns."""

    def __init__(self, system: LinearSystem, deadline: Deadline) -> None:
        self.system, self._deadline = system, deadline
        self._shared = np.arange(system.shared_count)
        is_auxiliary = np.arange(system.column_count) >= system.shared_count
        identity = sparse.eye_array(len(system.row_lower), format="csr")
        # Crossed bounds are uncrossed here, and count as a violation in `measure_violations`.
        elastic = replace(
            system, upper=np.maximum(system.lower, system.upper), integer=system.integer & is_auxiliary
        )
        elastic = elastic.add_columns(sparse.hstack([identity, -identity], format="csr"), 0, np.inf)
        self.cost, self._model = estimate_cost(elastic), load_system(elastic)

    def complete(self, point: Floats, objective_weight: float = 1) -> Completion:
        """Fix the shared columns at those of `point`. `objective_weight` weighs the objective's row."""
        system, shared = self.system, point[self._shared]
        weights = np.append(np.ones(len(system.row_lower) - 1), objective_weight)
        self._model.set_cost(np.concatenate((np.zeros(system.column_count), weights, weights)))
        self._model.set_column_bounds(self._shared, shared, shared)
        values = require_optimum(self._model.solve(self._deadline)).values[: system.column_count]
        values[self._shared] = shared
        return measure_violations(system, values)
