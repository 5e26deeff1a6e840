"""A robust constraint's part in a solve: its counterpart, its certificate, and why it is infeasible."""

import copy
from collections.abc import Callable

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData

from dro_lp.ambiguity.supports import Box
from dro_lp.core.points import PointLayout
from dro_lp.core.verification import Check, MethodComparison, Verification
from dro_lp.modeling.coefficients import evaluate_coefficient
from dro_lp.modeling.constraints.closed_form.worst_point import RowMaxima, maximize_rows
from dro_lp.modeling.constraints.component import ConstraintSpecification
from dro_lp.modeling.constraints.reformulations.robust_counterpart import add_counterpart
from dro_lp.modeling.constraints.reformulations.rows import TracedRows
from dro_lp.modeling.constraints.relations import Expression, RawRule
from dro_lp.modeling.constraints.uncertainty_sets import BudgetSet, UncertaintySet
from dro_lp.modeling.extension import find_components
from dro_lp.solvers.config import SolverLike
from dro_lp.solvers.cut_generator import find_cut_declarations
from dro_lp.solvers.editing import restore_values, set_active
from dro_lp.solvers.options import Algorithm
from dro_lp.solvers.solution import Solution

_MAX_SIMPLEX_SPLITS = 500


class RobustSpecification(ConstraintSpecification):
    def __init__(self, rule: RawRule, uncertainty_set: UncertaintySet, layout: PointLayout) -> None:
        self.rule, self.uncertainty_set, self.layout = rule, uncertainty_set, layout
        self.equality_indices = {one.index for one in rule.iterate_relations() if one.is_equality}

    def get_current_set(self, block: BlockData) -> UncertaintySet:
        if not isinstance(self.uncertainty_set, BudgetSet):
            return self.uncertainty_set
        budget_set = copy.copy(self.uncertainty_set)
        budget_set.budget = block.budget.value
        return budget_set

    def add_reformulation(self, target: BlockData, block: BlockData, rows: TracedRows) -> list[Expression]:
        budget = block.budget if isinstance(self.uncertainty_set, BudgetSet) else 0.0
        add_counterpart(target, self.get_current_set(block), [row for part in rows for row in part], budget)
        return [budget] if self.equality_indices else []

    def choose_algorithm(self, block: BlockData) -> Algorithm:
        """The free slopes of decision rules make a large box counterpart degenerate for the dual simplex."""
        is_degenerate = isinstance(self.uncertainty_set, Box) and len(block.splits) > _MAX_SIMPLEX_SPLITS
        return Algorithm.INTERIOR if is_degenerate else Algorithm.AUTO

    def maximize(self, block: BlockData) -> RowMaxima:
        return maximize_rows(self.rule, self.get_current_set(block))

    def certify(self, block: BlockData, solution: Solution) -> list[Check]:
        """The rule holds on the set, and no row of the counterpart binds where the rule has slack."""
        maxima = self.maximize(block)
        expected = _reduce_by_relation(maxima)
        # These relations have slack, so none of their rows may have a dual value or, failing duals, bind.
        slack = {index for index, (value, tolerance) in expected.items() if value < -tolerance}
        if solution.has_duals:
            duals = solution.get_duals(block.counterpart)
            slack &= {index for (index, _), dual in zip(block.counterpart, duals, strict=True) if dual}
        # An auxiliary variable above its least value can also make a row bind, so only a solve can tell.
        is_suspect = any(value >= -expected[i][1] for i, value in _evaluate_counterpart(block, slack).items())
        comparisons = self._compare_counterpart(block, "highs", maxima) if is_suspect else []
        return [_check_feasibility(maxima), *comparisons]

    def verify(self, block: BlockData, solver: SolverLike) -> Verification:
        self.rebuild(block)
        maxima = self.maximize(block)
        comparisons = [*self._compare_counterpart(block, solver, maxima), *self._compare_rule(maxima)]
        return Verification(comparisons, [_check_feasibility(maxima)])

    def _compare_counterpart(
        self, block: BlockData, solver: SolverLike, maxima: RowMaxima
    ) -> list[MethodComparison]:
        """Minimise the counterpart's rows over the auxiliary variables, and compare their slacks."""
        expected = _reduce_by_relation(maxima)
        if not len(block.counterpart) or np.isinf(maxima.values.max()):
            return []
        # The rows are independent. Each is weighted by its own scale, so that all are minimised accurately.
        weights = {index: 1 / (tolerance or 1) for index, (_, tolerance) in expected.items()}
        objective = pyo.quicksum(weights[index] * row.body for (index, _), row in block.counterpart.items())
        ignored = [*_get_active_rows(block.counterpart), *_get_active_rows(block.component("equality"))]
        cuts = find_cut_declarations(block)
        ignored += [component for declaration in cuts for component in (declaration, declaration.original)]
        with self.solve_at_decisions(block, solver, objective, ignored) as is_feasible:
            indices = {index for index, _ in block.counterpart}
            actual = _evaluate_counterpart(block, indices) if is_feasible else dict.fromkeys(indices, np.nan)
        comparisons = []
        for index, value in actual.items():
            closed_form, tolerance = expected[index]
            # The rows that were never generated can only reduce the slack.
            value = max(value, closed_form) if cuts else value
            name = f"slack of inequality {index}, by the counterpart's rows"
            comparisons.append(MethodComparison(name, value - closed_form, 2 * tolerance, -value))
        return [next((one for one in comparisons if not one.ok), min(comparisons, key=lambda one: one.value))]

    def _compare_rule(self, maxima: RowMaxima) -> list[MethodComparison]:
        """Evaluate the user's own expression at the worst point, with Pyomo."""
        if not self.rule.relations or np.isinf(maxima.values.max()):
            return []
        p, symbols = int(maxima.values.argmax()), self.rule.symbols
        with restore_values(symbols):
            symbols.xi.set_values(dict(enumerate(maxima.points[p].tolist())))
            own = [one for one in self.rule.relations if one.index == maxima.relation_index[p]]
            value = max(pyo.value(abs(one.expression) if one.is_equality else one.expression) for one in own)
        tolerance, expected = float(maxima.tolerances[p]), float(maxima.values[p])
        return [
            MethodComparison("least slack, by the closed form", 0.0, tolerance, -expected),
            MethodComparison("least slack, by the rule at that point", value - expected, tolerance, -value),
        ]

    def diagnose_infeasibility(
        self, block: BlockData, model: BlockData, is_feasible: Callable[[], bool]
    ) -> str | None:
        """Name the first block whose equalities make an otherwise feasible model infeasible."""
        if not self.equality_indices:
            return None
        owners = [pair for pair in find_components(model, RobustSpecification) if pair[1].equality_indices]
        if owners[0][0] is not block:
            return None
        rows = [specification._get_equality_rows(owner) for owner, specification in owners]
        for count in range(len(owners) + 1):
            with set_active([row for own in rows[count:] for row in own], False):
                if not is_feasible():
                    break
        if not count:
            return None
        return (
            f"The model is infeasible: an equality of {owners[count - 1][0].name} cannot hold for every "
            "outcome. Use an inequality, or a DecisionRule that observes the coordinates in the equality."
        )

    def _get_equality_rows(self, block: BlockData) -> list[object]:
        rows = [row for (index, _), row in block.counterpart.items() if index in self.equality_indices]
        return [*rows, *_get_active_rows(block.component("equality"))]


def _get_active_rows(constraint: pyo.Constraint | None) -> list[object]:
    return [] if constraint is None else [row for row in constraint.values() if row.active]


def _check_feasibility(maxima: RowMaxima) -> Check:
    if not len(maxima.values):
        return Check("the rule holds on the whole set", 0.0, 0.0)
    p = int((maxima.values - maxima.tolerances).argmax())
    name = f"inequality {maxima.relation_index[p]} holds on the whole set"
    return Check(name, float(np.maximum(maxima.values[p], 0)), float(maxima.tolerances[p]))


def _reduce_by_relation(maxima: RowMaxima) -> dict[int, tuple[float, float]]:
    """Return the largest value of each relation, and its tolerance."""
    order = np.argsort(maxima.values)
    pairs = zip(maxima.values[order].tolist(), maxima.tolerances[order].tolist(), strict=True)
    return dict(zip(maxima.relation_index[order].tolist(), pairs, strict=True))


def _evaluate_counterpart(block: BlockData, indices: set[int]) -> dict[int, float]:
    """Return the largest row of each of the relations `indices`, at the current values."""
    values: dict[int, float] = {}
    for (index, _), row in block.counterpart.items():
        if index in indices:
            values[index] = max(values.get(index, -np.inf), evaluate_coefficient(row.expr.args[0]))
    return values
