"""The quantity that an interval bounds: a policy's value, or its difference from a baseline's."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from dro_lp.core.arrays import Floats
from dro_lp.ope.bellman.fixed_point import FixedPoint
from dro_lp.ope.evaluator import OPPOSITE_BOUND_TYPE, Evaluator
from dro_lp.ope.intervals.bias import SplitSampleBias
from dro_lp.ope.intervals.influence import Term
from dro_lp.ope.intervals.row_analysis import RowAnalysis, analyze_rows


@dataclass(frozen=True, eq=False)
class Estimand:
    """The value of `evaluator`'s policy, minus `baseline` if there is one.

    With a `budget`, the value is the worst case over those balls, and otherwise the nominal one.
    """

    evaluator: Evaluator
    bias: SplitSampleBias
    baseline: Estimand | None = None
    budget: Floats | None = None
    _robust_points: dict[str, FixedPoint] = field(default_factory=dict, init=False)
    _row_analyses: dict[tuple[FixedPoint, ...], RowAnalysis] = field(default_factory=dict, init=False)

    @classmethod
    def from_evaluator(cls, evaluator: Evaluator) -> Estimand:
        return cls(evaluator, SplitSampleBias(evaluator))

    def subtract(self, baseline: Estimand) -> Estimand:
        return replace(self, baseline=baseline)

    @cached_property
    def operands(self) -> tuple[Estimand, Estimand]:
        """The target's value and the baseline's."""
        assert self.baseline is not None
        return replace(self, baseline=None), self.baseline

    def solve_terms(self, bound_type: str) -> list[Term]:
        """Return the target at `bound_type`, followed by any baseline at the opposite one."""
        if self.budget is None:
            point = self.evaluator.solve_nominal(bound_type)
        elif bound_type in self._robust_points:
            point = self._robust_points[bound_type]
        else:
            point = self._robust_points[bound_type] = self.evaluator.solve(bound_type, self.budget)
        others = self.baseline.solve_terms(OPPOSITE_BOUND_TYPE[bound_type]) if self.baseline else []
        return [Term(self.evaluator, point), *(replace(term, sign=-1.0) for term in others)]

    def compute_value(self, bound_type: str) -> float:
        """Return the certified plug-in value, with pairs that lack data at their extreme for `bound_type`."""
        terms = self.solve_terms(bound_type)
        for term in terms:
            term.evaluator.certify(term.point)
        # The reward offset cancels in a difference.
        return sum(x.sign * x.point.centered_value for x in terms) if self.baseline else terms[0].point.value

    def analyze_rows(self, bound_type: str) -> RowAnalysis:
        terms = self.solve_terms(bound_type)
        key = tuple(term.point for term in terms)
        if key not in self._row_analyses:
            self._row_analyses[key] = analyze_rows(terms)
        return self._row_analyses[key]
