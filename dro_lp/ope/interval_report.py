"""What all intervals report: the bounds, the estimate, their units and the assumptions."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from dro_lp.core.errors import InputError, SolveError
from dro_lp.core.report import Records, Report
from dro_lp.core.verification import compute_tolerance
from dro_lp.ope.assumptions import format_claim, list_model_assumptions, list_weighting_assumptions
from dro_lp.ope.estimate import PointEstimate
from dro_lp.ope.inputs.evaluation_data import EvaluationData
from dro_lp.ope.intervals.method import Bounds

type Json = str | float | bool | Sequence[Json] | Mapping[str, Json] | None


class Interval(NamedTuple):
    lower: float
    estimate: float
    upper: float


class IntervalReport(Report):
    """The base class of evaluation results."""

    def __init__(
        self, data: EvaluationData, bounds: Bounds, estimate: Callable[[], PointEstimate], *, is_tabular: bool
    ) -> None:
        """`estimate` is called on first use, since it solves further linear systems."""
        (lower, upper), self._compute_estimate, self._is_tabular = bounds, estimate, is_tabular
        self._data, self.confidence = data, data.arguments.confidence
        self.guarantee = data.arguments.guarantee.value
        low, high = data.rewards.compute_range(data.required_pair_mask)
        offset = data.rewards.offset and data.rewards.offset * data.scale * data.total_weight
        spread = min(abs(lower), abs(lower - offset)) + 1e-3 * data.scale * (high - low)
        self._tolerance = compute_tolerance(spread, lower)
        self.lower, self.upper = self._check_order("lower bound", lower, "upper bound", upper)

    def _check_order(
        self, first_name: str, first: float, second_name: str, second: float
    ) -> tuple[float, float]:
        """Return both values. They may be out of order only by a solver's tolerance, and are then swapped."""
        if not first <= second + self._tolerance:
            raise SolveError(
                f"The {first_name} {first!r} exceeds the {second_name} {second!r}. Run verify()."
            )
        return float(min(first, second)) + 0.0, float(max(first, second)) + 0.0

    @cached_property
    def _point_estimate(self) -> PointEstimate:
        return self._compute_estimate()

    @property
    def assumptions(self) -> list[str]:
        """What the interval takes for granted, as sentences.

        Examples
        --------
        >>> log = dro.read_log({"action": [0, 1] * 100, "reward": [0, 1, 0, 0] * 50})
        >>> "Rows are independent of each other." in dro.OffPolicyEvaluation(log, [1], 0).solve().assumptions
        True
        """
        return (list_model_assumptions if self._is_tabular else list_weighting_assumptions)(self._data)

    @property
    def estimate(self) -> float:
        """The point estimate. Outcomes that the log lacks are imputed; see `imputed_share`.

        Examples
        --------
        >>> log = dro.read_log({"action": [0, 1] * 100, "reward": [0, 1, 0, 0] * 50})
        >>> dro.OffPolicyEvaluation(log, [1], 0).solve().estimate
        0.5
        """
        value = self._point_estimate.value
        if self.guarantee == "finite_sample":
            # A proved bound is not centered on the estimate, and may exclude it.
            return value
        _, value = self._check_order("lower bound", self.lower, "estimate", value)
        return self._check_order("estimate", value, "upper bound", self.upper)[0]

    @property
    def imputed_share(self) -> float:
        """The share of the policy's discounted steps whose outcome `estimate` imputes.

        Examples
        --------
        >>> log = dro.read_log({"action": [0, 1] * 100, "reward": [0, 1, 0, 0] * 50})
        >>> dro.OffPolicyEvaluation(log, [[0, 0.75, 0.25]], 0).solve().imputed_share
        0.25
        """
        return self._point_estimate.imputed_share

    def _scale(self, factor: float) -> Interval:
        return Interval(self.lower * factor, self.estimate * factor, self.upper * factor)

    @property
    def per_step(self) -> Interval:
        """(lower, estimate, upper) of the discounted return divided by Σ γ^t.

        Examples
        --------
        >>> log = dro.Log.from_counts([[[9, 1]], [[5, 5]]])
        >>> problem = dro.OffPolicyEvaluation(log, [0, 0], 0.5, rewards=[1, 0], initial=[1, 0], radius=0.1)
        >>> round(problem.solve().per_step.lower, 3)
        0.875
        """
        if self._data.arguments.is_undiscounted:
            raise InputError("discount=1 without a horizon has no value per step. Use discounted_return.")
        return self._scale(1 if self._data.arguments.normalize else 1 / self._data.total_weight)

    @property
    def discounted_return(self) -> Interval:
        """(lower, estimate, upper) of the discounted return.

        Examples
        --------
        >>> log = dro.Log.from_counts([[[9, 1]], [[5, 5]]])
        >>> problem = dro.OffPolicyEvaluation(log, [0, 0], 0.5, rewards=[1, 0], initial=[1, 0], radius=0.1)
        >>> round(problem.solve().discounted_return.lower, 3)
        1.75
        """
        return self._scale(1 / self._data.scale)

    def list_units(self) -> list[tuple[str, Interval]]:
        """Return the interval in each unit that differs. The first is the natural one for this problem.

        Examples
        --------
        >>> log = dro.Log.from_counts([[[9, 1]], [[5, 5]]])
        >>> problem = dro.OffPolicyEvaluation(log, [0, 0], 0.5, rewards=[1, 0], initial=[1, 0], radius=0.1)
        >>> [unit for unit, _ in problem.solve().list_units()]
        ['reward per step', 'discounted return']
        """
        arguments = self._data.arguments
        if arguments.is_one_step:
            return [(f"{arguments.quantity} per step", self.per_step)]
        noun = "return" if arguments.quantity == "reward" else "total cost"
        units = [(noun if arguments.discount == 1 else f"discounted {noun}", self.discounted_return)]
        if not arguments.is_undiscounted:
            leads_with_return = self._data.space.terminal.any() or not arguments.normalize
            units.insert(int(leads_with_return), (f"{arguments.quantity} per step", self.per_step))
        return units

    def _format_summary(self, subject: str) -> Sequence[str | Records]:
        arguments = self._data.arguments
        horizon = f", horizon {arguments.horizon:,}" if arguments.horizon else ""
        rows = [(unit, *format_interval(interval)) for unit, interval in self.list_units()]
        heading = f"{subject} at {format_claim(arguments)}; discount {arguments.discount:.12g}{horizon}"
        return heading, Records(("", *Interval._fields), rows)

    def _format_assumptions(self) -> str:
        return "\n- ".join(["Assumed:", *self.assumptions])

    def to_dict(self) -> dict[str, Json]:
        """Return the summary as plain values, ready for JSON."""
        arguments = self._data.arguments
        return {
            **self._scale(1)._asdict(),
            "imputed_share": self.imputed_share,
            "quantity": arguments.quantity,
            "normalized": arguments.normalize,
            "per_step": None if arguments.is_undiscounted else self.per_step._asdict(),
            "discounted_return": self.discounted_return._asdict(),
            "confidence": self.confidence,
            "guarantee": self.guarantee,
            "assumptions": list(self.assumptions),
        }


def format_interval(interval: Interval) -> list[str]:
    """Format the three numbers to about 1% of the width, and each to at least two significant digits."""
    width, magnitude = interval.upper - interval.lower, max(map(abs, interval))
    if not width > 1e-8 * magnitude:
        return [f"{value:.8g}" for value in interval]
    decimals = max(2 - math.floor(math.log10(width)), 0 if magnitude < 1e9 else -math.inf)

    def format_value(value: float) -> str:
        if abs(value) < 1e-9 * width:
            return "0"
        digits = max(2, math.floor(math.log10(abs(value))) + 1 + int(decimals))
        return f"{value:#.{digits}g}".removesuffix(".")

    return [format_value(value) for value in interval]


def to_json_rows(records: Records) -> Json:
    return [{column: _to_json(cell) for column, cell in row.items()} for row in records]


def _to_json(cell: object) -> Json:
    if isinstance(cell, tuple):
        return list(map(_to_json, cell))
    return cell if isinstance(cell, int | float) else str(cell)
