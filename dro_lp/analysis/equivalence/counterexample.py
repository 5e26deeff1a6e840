"""Rechecking a candidate counterexample on the user's own Pyomo expressions."""

from dataclasses import dataclass, replace

import numpy as np

from dro_lp.analysis.equivalence.containment import Projection
from dro_lp.analysis.equivalence.oracles import (
    COUNTEREXAMPLE_TOLERANCE,
    PROOF_TOLERANCE,
    Completion,
    load_system,
    measure_violations,
)
from dro_lp.analysis.equivalence.pairing import PairedModel
from dro_lp.analysis.equivalence.result import Counterexample
from dro_lp.core.arrays import Floats
from dro_lp.core.errors import TerminationStatus
from dro_lp.core.report import Records

# With this weight on the objective's row, the least violation shows the constraints that bound it.
_OBJECTIVE_WEIGHT = 1e4


@dataclass(frozen=True, eq=False)
class Side:
    """One model of a comparison. The objective is `sign * (offset + t)` for the unscaled t."""

    model: PairedModel
    projection: Projection
    sign: float
    offset: float

    def recheck(self, values: Floats) -> tuple[Completion, float]:
        """Return the scaled violations and the objective that Pyomo computes at the scaled `values`."""
        system = self.projection.system
        original = values * system.column_unit
        errors, violations, objective = self.model.evaluate_expressions(original)
        excess = self.sign * objective - self.offset - original[system.shared_count - 1]
        completion = measure_violations(system, values)
        rows = np.concatenate((errors, violations, [excess])) * system.row_scale
        completion.violations[: len(rows)] = rows.clip(0)
        completion.sizes[len(rows) - 1] += abs(self.offset) * system.row_scale[-1] * 1e-2
        return completion, objective

    def minimize_objective(self, values: Floats) -> tuple[Floats | None, float | None]:
        """Fix the shared variables, and return the best values and objective. None means infeasible."""
        system = self.projection.system
        columns = np.arange(system.column_count)
        is_fixed = columns < system.shared_count - 1
        fixed = np.resize(values[: system.shared_count], system.column_count)
        lower, upper = (np.where(is_fixed, fixed, bound) for bound in (system.lower, system.upper))
        model = load_system(replace(system, lower=lower, upper=upper, integer=system.integer & ~is_fixed))
        model.set_cost((columns == system.shared_count - 1).astype(float))
        solution = model.solve(self.projection.deadline)
        if solution.is_optimal:
            return solution.values, self.recheck(solution.values)[1]
        is_unbounded = solution.status in (
            TerminationStatus.UNBOUNDED,
            TerminationStatus.INFEASIBLE_OR_UNBOUNDED,
        )
        return None, -self.sign * np.inf if is_unbounded else None


def confirm_counterexample(
    inner: Side, outer: Side, point: Floats, names: list[str]
) -> Counterexample | None:
    """Return a counterexample if `inner` accepts the scaled `point` and `outer` clearly does not."""
    system, membership = inner.projection.system, outer.projection.membership
    point = np.where(system.integer, np.rint(point), point).clip(system.lower, system.upper)
    if not membership.complete(point).exceeds(COUNTEREXAMPLE_TOLERANCE):
        return None
    best_point, best_objective = inner.minimize_objective(point)
    point = point if best_point is None else np.where(system.integer, np.rint(best_point), best_point)
    accepted, objective = inner.recheck(point)
    if accepted.exceeds(PROOF_TOLERANCE):
        return None

    rejected = outer.recheck(membership.complete(point, objective_weight=0).values)[0]
    rejected.violations[len(outer.projection.system.row_lower) - 1] = 0
    other_objective = None
    if not rejected.exceeds(COUNTEREXAMPLE_TOLERANCE):
        if not outer.recheck(membership.complete(point).values)[0].exceeds(COUNTEREXAMPLE_TOLERANCE):
            return None
        other_objective = outer.minimize_objective(point)[1]
        rejected = outer.recheck(membership.complete(point, _OBJECTIVE_WEIGHT).values)[0]
    values = (point * system.column_unit)[: len(names)] + 0.0
    return Counterexample(
        dict(zip(names, values.tolist(), strict=True)),
        inner.model.role,
        _tabulate_violations(outer, rejected),
        {
            inner.model.role: objective if best_objective is None else best_objective,
            outer.model.role: other_objective,
        },
    )


def _tabulate_violations(side: Side, completion: Completion) -> Records:
    system, names = side.projection.system, side.model.get_row_names()
    violations = completion.violations * np.concatenate((1 / system.row_scale, system.column_unit))
    rows = np.flatnonzero(completion.violations > PROOF_TOLERANCE.compute_limit(completion.sizes))
    rows = rows[np.argsort(-violations[rows], kind="stable")]
    return Records(("constraint", "violation"), [(names[row], float(violations[row])) for row in rows])
