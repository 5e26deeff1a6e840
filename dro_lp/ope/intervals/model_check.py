"""The decision rule of the specification tests: a shift must be both significant and material."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dro_lp.core.verification import Check, Verification
from dro_lp.ope.bellman.fixed_point import FixedPoint
from dro_lp.ope.intervals.clusters import compute_normal_quantile
from dro_lp.ope.intervals.errors import IntervalRefusedError
from dro_lp.ope.intervals.estimand import Estimand
from dro_lp.ope.intervals.method import Bounds
from dro_lp.ope.intervals.specification import TestStatistic
from dro_lp.ope.robust_mdp import SIGN

MAX_Z = 3.5
# As a share of the distance from the plug-in value to the bound in the direction of the shift.
# A shift corrects for one cause at a time, so the total bias is often three or four times as large.
MAX_RELATIVE_SHIFT = 0.25


@dataclass(frozen=True)
class TestResult:
    statistic: TestStatistic
    relative_shift: float
    max_z: float

    @property
    def severity(self) -> float:
        """The test rejects if this exceeds 1."""
        return min(abs(self.statistic.z) / self.max_z, self.relative_shift / MAX_RELATIVE_SHIFT)

    def __str__(self) -> str:
        name, z = self.statistic.name, abs(self.statistic.z)
        return f"{name}: z = {z:.1f}, shift = {self.relative_shift:.2g} half-widths"


@dataclass(frozen=True)
class ModelCheck:
    """The results of the specification tests, most severe first."""

    results: Sequence[TestResult] = ()

    @property
    def is_rejected(self) -> bool:
        return bool(self.results) and self.results[0].severity > 1

    def raise_if_rejected(self, subject: str = "the interval") -> None:
        if self.is_rejected:
            worst = self.results[0]
            raise IntervalRefusedError(
                f"The log rejects the Markov model ({worst}), so {subject} would probably miss the true "
                f"value. The cause: {worst.statistic.violation.value}. If the logging probabilities are "
                'known, guarantee="doubly_robust" needs no Markov assumption. assume_markov=True overrides '
                "the test, and check_assumptions() lists all tests."
            )

    def summarize(self) -> str:
        """Return one sentence for a report."""
        if not self.results:
            return "No specification test was run."
        if self.is_rejected:
            return (
                f"WARNING: the log rejects the Markov model ({self.results[0]}). The interval is shown "
                "because of assume_markov=True, and may miss the true value."
            )
        return f"The specification tests pass. The closest to rejection is {self.results[0]}."

    def to_verification(self) -> Verification:
        notes = ["No test applies: the log has only counts, or only the logging policy's one-step value."]
        if self.results:
            rule = f"z > {self.results[0].max_z:.1f} and shift > {MAX_RELATIVE_SHIFT:g} half-widths"
            causes = dict.fromkeys(x.statistic.violation.value for x in self.results if x.severity > 1)
            notes = [f"A test fails if {rule}.", *(f"A likely cause: {cause}." for cause in causes)]
        return Verification([], [Check(str(result), result.severity, 1.0) for result in self.results], notes)


def compute_rounding_error(point: FixedPoint) -> float:
    """Return a size below which an effect on `point.value` may be numerical."""
    return 1e-8 * point.mdp.scale * float(abs(point.values).max()) + 1e-14 * abs(point.value)


def check_model(estimand: Estimand, bounds: Bounds, policy_count: int = 1) -> ModelCheck:
    """Run the tests against the interval `bounds`, as one of `policy_count` intervals."""
    statistics = {x for bound_type in SIGN for x in estimand.analyze_rows(bound_type).tests}
    if not statistics:
        return ModelCheck()
    terms = [term for bound_type in SIGN for term in estimand.solve_terms(bound_type)]
    midpoint = sum(term.sign * term.point.value for term in terms) / 2
    rounding = max(compute_rounding_error(term.point) for term in terms) + math.ulp(0)
    half_width = {-1.0: max(midpoint - bounds.lower, rounding), 1.0: max(bounds.upper - midpoint, rounding)}
    max_z = compute_normal_quantile(math.erfc(MAX_Z / math.sqrt(2)) / policy_count)
    results = [TestResult(x, abs(x.shift) / half_width[math.copysign(1, x.shift)], max_z) for x in statistics]
    results.sort(key=lambda result: (-result.severity, result.statistic.name))
    by_name: dict[str, TestResult] = {}
    for result in results:
        by_name.setdefault(result.statistic.name, result)
    return ModelCheck(list(by_name.values()))
