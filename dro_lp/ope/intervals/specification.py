"""Specification tests of the Markov model.

If the model holds, then for any alternative weights w′ that depend only on the past,

    shift = Σ (w′ − w) δ,        z = shift / sqrt(Σ (w′ − w)² δ²)

is approximately standard normal. Each test uses a w′ that is a more faithful importance weight than w, so
`shift` also estimates the bias of the value. The variance is never taken below its within-pair pooled
estimate, since skewed residuals would otherwise inflate z.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np

from dro_lp.core.arrays import Floats, Ints, divide_or_zero, sum_by_group
from dro_lp.mdp.log import Log
from dro_lp.mdp.row_batch import RowBatch
from dro_lp.ope.inputs.rows import IndexedRows
from dro_lp.ope.inputs.statistics import TransitionStatistics
from dro_lp.ope.intervals.residuals import ResidualModel, RowResiduals

LAGS = (1, 2, 4, 8)
_STRATUM_COUNT = 4
_TRACE_NAME = "earlier actions"
# λ, and the cap that keeps one rare action from dominating the variance.
_TRACE_DECAY, _MAX_TRACE_RATIO = 0.7, 10.0
# The upper quartile of the standard normal distribution.
_QUARTILE = 0.6745


class Violation(Enum):
    """The cause that a test detects, with its remedy."""

    HISTORY = (
        "outcomes depend on earlier steps, so the state omits something that matters. Add it to state=, or "
        "use more bins"
    )
    BINS = "outcomes and logged actions both vary with the raw value within a bin. Use more bins"
    DRIFT = (
        "outcomes and logged actions both change over the log. Name the logged probabilities with "
        "propensity=, or add the period to state=; if the rows are sorted by outcome, restore their order"
    )


@dataclass(frozen=True)
class TestStatistic:
    """`widens_interval` is whether the interval allows for `shift` even if the test does not reject."""

    name: str
    violation: Violation
    shift: float
    variance: float
    widens_interval: bool

    @property
    def z(self) -> float:
        return self.shift / math.sqrt(self.variance) if self.variance > 0 else 0.0


class HistoryTest:
    """At lag m, w′ is γ π / π_b times the previous row's weight at lag m − 1, and w at lag 0.

    Products of ratios are noisy, so a further test uses their damped first-order term: w′ is w times
    1 + γ Σ_m λ^(m − 1) (π / π_b − 1), over the rows m steps earlier.
    """

    def __init__(self, models: Sequence[ResidualModel]) -> None:
        arguments = models[0].data.arguments
        self._models, self._discount = models, 0.0 if arguments.is_one_step else arguments.discount
        self._lags = LAGS if self._discount else LAGS[:1]
        self._names = [f"lag {lag}" for lag in self._lags] + [_TRACE_NAME] * bool(self._discount)
        self._sums = np.zeros((len(self._names), 3))

    def add(self, rows: IndexedRows, residuals: Sequence[RowResiduals], count: Floats | None) -> None:
        """`residuals` are those of the target and of any baseline. `count` is None if it is 1."""
        contrasts = [self._iterate_contrasts(rows, *x) for x in zip(self._models, residuals, strict=True)]
        squares = residuals[0].residual ** 2, residuals[0].deviation ** 2
        for sums, (contrast, *others) in zip(self._sums, zip(*contrasts, strict=True), strict=True):
            if others:
                shift = contrast * residuals[0].residual + others[0] * residuals[1].residual
                deviation = contrast * residuals[0].deviation - others[0] * residuals[1].deviation
                sums += [x.sum() if count is None else count @ x for x in (shift, shift**2, deviation**2)]
            else:
                weighted = contrast if count is None else count * contrast
                sums[0] += weighted @ residuals[0].residual
                weighted *= contrast
                sums[1:] += weighted @ squares[0], weighted @ squares[1]

    def _iterate_contrasts(
        self, rows: IndexedRows, model: ResidualModel, residuals: RowResiduals
    ) -> Iterator[Floats]:
        """Yield w′ − w by row for each test. The caller may overwrite it, and must not keep it."""
        weight, ratio, first_rows = residuals.weight, residuals.importance_ratio, rows.batch.first_rows
        restarts = np.flatnonzero(~rows.batch.follows_previous)
        buffers = np.empty((2, len(weight)))
        # After a gap the history is unknown, so the row keeps w.
        buffers[0, restarts] = weight[restarts]
        buffers[0, first_rows] = ratio[first_rows] * model.start_weight[rows.state[first_rows]]
        restart_weights, factor, previous = buffers[0, restarts], self._discount * ratio[1:], weight
        for lag in range(1, self._lags[-1] + 1):
            lagged = buffers[lag % 2]
            np.multiply(factor, previous[:-1], out=lagged[1:])
            lagged[restarts], previous = restart_weights, lagged
            if lag in self._lags:
                yield np.subtract(lagged, weight, out=buffers[1 - lag % 2])
        if self._discount:
            # Each pass doubles the number of earlier rows in the sum, but never reaches past a restart.
            trace, term = buffers
            np.clip(ratio[:-1], 0, _MAX_TRACE_RATIO, out=trace[1:])
            trace[restarts] = 1
            trace -= 1
            for stride in LAGS[:-1]:
                np.multiply(trace[:-stride], _TRACE_DECAY**stride, out=term[stride:])
                term[(restarts[:, None] + np.arange(stride)).clip(max=len(term) - 1)] = 0
                trace += term
            trace *= self._discount
            yield np.multiply(trace, weight, out=trace)

    def compute_statistics(self) -> Iterator[TestStatistic]:
        for name, (shift, *variances) in zip(self._names, self._sums.tolist(), strict=True):
            widens = name in ("lag 1", _TRACE_NAME)
            yield TestStatistic(f"history, {name}", Violation.HISTORY, shift, max(variances), widens)


class StratifiedTest:
    """w′ is the inverse frequency of the action within each of four strata of the row's state."""

    def __init__(
        self,
        name: str,
        violation: Violation,
        stratify: Callable[[RowBatch], Ints],
        statistics: TransitionStatistics,
    ) -> None:
        self._name, self._violation, self._stratify = name, violation, stratify
        # Index 0 collects the rows that start in a terminal state.
        is_logged = statistics.row_counts > 0
        self._offset = _STRATUM_COUNT * is_logged.cumsum() * is_logged
        self._state = np.flatnonzero(is_logged) // statistics.shape[1]
        self._sums = np.zeros((4, _STRATUM_COUNT * (len(self._state) + 1)))

    def add(self, rows: IndexedRows, influence: Floats, count: Floats | None, weight: Floats | None) -> None:
        """`influence` is w δ for one copy of each row. `weight` is count × the inverse propensity weight."""
        cell, total = self._offset.take(rows.pair), influence if count is None else count * influence
        cell += self._stratify(rows.batch)
        columns = total, total * influence, rows.batch.count, weight
        for sums, column in zip(self._sums, columns, strict=True):
            if column is not None:
                np.add.at(sums, cell, column)

    def compute_statistics(self) -> Iterator[TestStatistic]:
        total, squares, count, weight = self._sums.reshape(4, -1, _STRATUM_COUNT)[:, 1:]
        weight = weight if weight.any() else count
        state_count = int(self._state.max(initial=0)) + 1
        by_state = np.column_stack([sum_by_group(self._state, column, state_count) for column in count.T])
        share, weight_share = _normalize(by_state[self._state] * (count > 0)), _normalize(weight)
        contrast = divide_or_zero(share - weight_share, weight_share)
        pooled = squares.sum(axis=1, keepdims=True) * weight_share
        variance = max(float((contrast**2 * x).sum()) for x in (squares, pooled))
        # A bias needs action frequencies that differ by stratum: Pearson's χ² over 4 standard deviations.
        chi_square = float(
            weight.sum(axis=1) @ divide_or_zero((share - weight_share) ** 2, share).sum(axis=1)
        )
        degrees = np.count_nonzero(count)
        is_confounded = bool(chi_square > degrees + 4 * math.sqrt(2 * degrees))
        shift = float((contrast * total).sum())
        yield TestStatistic(self._name, self._violation, shift, variance, is_confounded)


def _normalize(counts: Floats) -> Floats:
    return divide_or_zero(counts, counts.sum(axis=1, keepdims=True))


def build_stratified_tests(log: Log, statistics: TransitionStatistics) -> list[StratifiedTest]:
    """Return the test for drift, and one for each binned column."""
    tests = [StratifiedTest("drift", Violation.DRIFT, _stratify_by_order, statistics)]
    for column in log.bins:
        stratify = _build_value_strata(log, column)
        tests.append(StratifiedTest(f"bins of {column}", Violation.BINS, stratify, statistics))
    return tests


def _stratify_by_order(batch: RowBatch) -> Ints:
    return (batch.order * np.nextafter(_STRATUM_COUNT, 0)).astype(np.intp)


def _build_value_strata(log: Log, column: str) -> Callable[[RowBatch], Ints]:
    """Return a function that gives the quartile of the raw value in its state, under a normal fit."""
    moments, origin = np.zeros((3, len(log.states))), float(np.mean(log.bins[column] or 0))
    for batch in log.iterate_batches():
        for power, moment in enumerate(moments):
            np.add.at(moment, batch.state, batch.count * (batch.raw_values[column] - origin) ** power)
    mean, mean_square = divide_or_zero(moments[1:], moments[0])
    step = _QUARTILE * np.sqrt((mean_square - mean**2).clip(0))

    def stratify(batch: RowBatch) -> Ints:
        deviation = divide_or_zero(batch.raw_values[column] - origin - mean[batch.state], step[batch.state])
        return (deviation + 2).clip(0, _STRATUM_COUNT - 1).astype(np.intp)

    return stratify
