"""A chance constraint's part in a solve: the choice of reformulation, and the certificate."""

from dataclasses import replace

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData

from dro_lp.ambiguity.moments.moment_set import MomentSet
from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.core.errors import InputError
from dro_lp.core.verification import TOLERANCE, Check, MethodComparison, Verification
from dro_lp.modeling.constraints.closed_form.evaluation import evaluate_at_points
from dro_lp.modeling.constraints.closed_form.violation_probability import (
    compute_violation_probability,
    get_points,
)
from dro_lp.modeling.constraints.component import ConstraintSpecification
from dro_lp.modeling.constraints.reformulations.big_m import SampledRow, sample_rows_by_point
from dro_lp.modeling.constraints.reformulations.finite_support import add_finite_rows
from dro_lp.modeling.constraints.reformulations.rows import (
    AffineRow,
    TracedRows,
    build_row,
    is_certain,
    trace_rule,
)
from dro_lp.modeling.constraints.reformulations.wasserstein import add_wasserstein_rows
from dro_lp.modeling.constraints.relations import Expression, RawRule
from dro_lp.modeling.constraints.uncertainty_sets import AmbiguitySet
from dro_lp.solvers.config import SolverLike
from dro_lp.solvers.expressions import declare_constraint
from dro_lp.solvers.options import Algorithm
from dro_lp.solvers.solution import Solution

# A probe of the reformulation changes the risk by this share, and each row by this many tolerances.
_PROBE_STEP, _PROBE_TOLERANCES = 1e-3, 1000


class ChanceSpecification(ConstraintSpecification):
    """`risk` is ε, the largest violation probability."""

    def __init__(self, rule: RawRule, ambiguity: AmbiguitySet, risk: float, is_exact: bool) -> None:
        self.rule, self.ambiguity, self.risk, self.is_exact = rule, ambiguity, risk, is_exact

    def get_current_set(self, block: BlockData, radius: float | None = None) -> AmbiguitySet:
        if not isinstance(self.ambiguity, MomentSet):
            return self.ambiguity.with_radius(block.radius.value if radius is None else radius)
        if radius is not None:
            raise InputError(f"Expected no radius for {block.name}, which has a MomentSet, got {radius!r}.")
        return self.ambiguity

    def add_reformulation(
        self, target: BlockData, block: BlockData, rows: TracedRows, risk: float | None = None
    ) -> list[Expression]:
        certain = [row.intercept for row in rows[0] if is_certain(row, self.rule)]
        if certain:

            @declare_constraint(target, range(len(certain)), doc="An inequality without ξ must hold outright")
            def holds_surely(block: BlockData, p: int) -> object:
                return build_row(block, [(1.0, certain[p])]) <= 0

        uncertain = [row for part in rows for row in part if not is_certain(row, self.rule)]
        if not self.is_exact or not uncertain:
            return []
        ambiguity, risk = self.get_current_set(block), self.risk if risk is None else risk
        if self.rule.relations_by_point is not None:
            add_finite_rows(target, ambiguity, sample_rows_by_point(rows), risk)
        elif ambiguity.size is not None:
            sampled = [SampledRow.from_row(row, get_points(ambiguity)) for row in uncertain]
            add_finite_rows(target, ambiguity, sampled, risk)
        else:
            assert isinstance(ambiguity, WassersteinBall)
            add_wasserstein_rows(target, ambiguity, uncertain, risk)
        # An intercept stays symbolic, and enters a big M only where the slopes are not constant.
        copied = [slope for row in uncertain for slope in row.slopes.values()]
        copied += [row.intercept for row in uncertain if not _has_constant_slopes(row)]
        return copied if isinstance(ambiguity, MomentSet) else [*copied, block.radius]

    def choose_algorithm(self, block: BlockData) -> Algorithm:
        """The relaxation is nearly exact, so heuristics only repay their cost on other integer variables."""
        if not block.component("is_violated"):
            return Algorithm.AUTO
        variables = block.model().component_data_objects(pyo.Var)
        owners = (variable.parent_block() for variable in variables if variable.is_integer())
        is_alone = all(owner.parent_component() is block.parent_component() for owner in owners)
        return Algorithm.BRANCHING if is_alone else Algorithm.AUTO

    def certify(self, block: BlockData, solution: Solution) -> list[Check]:
        """The rule holds with the required probability, and the reformulation is no stricter than that."""
        checks = [self._check_feasibility(block)]
        # Where the constraint binds, the reformulation has already accepted the decisions at this risk.
        if self.is_exact and (risk := self._compute_probe_risk(block, is_accepted=True)) < self.risk:
            checks.append(self._probe(block, "highs", risk, is_accepted=True))
        return checks

    def verify(self, block: BlockData, solver: SolverLike) -> Verification:
        """Bracket the closed form's probability by two solves of an exact reformulation."""
        checks = [self._check_feasibility(block)]
        for is_accepted in (True, False) if self.is_exact else ():
            if 0 < (risk := self._compute_probe_risk(block, is_accepted=is_accepted)) < 1:
                checks.append(self._probe(block, solver, risk, is_accepted=is_accepted))
        value = compute_violation_probability(self.rule, self.get_current_set(block))
        name = "violation probability, by the closed form"
        return Verification([MethodComparison(name, 0.0, TOLERANCE * self.risk, value)], checks)

    def _check_feasibility(self, block: BlockData) -> Check:
        probability = compute_violation_probability(self.rule, self.get_current_set(block), 1)
        excess = max(probability - self.risk, 0.0)
        return Check(f"the violation probability is at most {self.risk:.6g}", excess, TOLERANCE * self.risk)

    def _compute_probe_risk(self, block: BlockData, *, is_accepted: bool) -> float:
        """Return a risk just above, or just below, the violation probability of the current decisions."""
        sign, ambiguity = 1 if is_accepted else -1, self.get_current_set(block)
        probability = compute_violation_probability(self.rule, ambiguity, -sign * _PROBE_TOLERANCES)
        return probability + sign * _PROBE_STEP * (probability + self.risk)

    def _probe(self, block: BlockData, solver: SolverLike, risk: float, *, is_accepted: bool) -> Check:
        """Check whether the reformulation at `risk` accepts the current decisions.

        It minimises a relaxation of all rows, in units of the probe's tolerance. That reaches its lower
        bound if the decisions are accepted with slack, and is at least 1 if they are rejected.
        """
        _, tolerances, indices = evaluate_at_points(self.rule, get_points(self.get_current_set(block)))
        units = np.full(indices.max(initial=0) + 1, np.inf)
        np.minimum.at(units, indices[tolerances > 0], _PROBE_TOLERANCES * tolerances[tolerances > 0])
        if self.rule.relations_by_point is not None:
            units[:] = units.min()  # Rows of different relations may be paired.
        probe, rows = pyo.ConcreteModel(), trace_rule(self.rule)
        probe.relaxation = pyo.Var(bounds=(-0.5, None))
        shifts = [unit * probe.relaxation for unit in np.nan_to_num(units, posinf=1.0).tolist()]
        for part in rows:
            part[:] = [replace(row, intercept=row.intercept - shifts[row.relation.index]) for row in part]
        self.add_reformulation(probe, block, rows, risk)
        with self.solve_at_decisions(probe, solver, probe.relaxation) as is_feasible:
            relaxation = probe.relaxation.value if is_feasible else np.nan
        verdict = "accepts" if is_accepted else "rejects"
        name = f"the reformulation {verdict} the decisions at a risk of {risk:.6g}"
        return Check(name, float(not (relaxation < -0.25 if is_accepted else relaxation > 0.5)), 0.0)


def _has_constant_slopes(row: AffineRow) -> bool:
    return bool(row.slopes) and all(map(pyo.is_fixed, row.slopes.values()))
