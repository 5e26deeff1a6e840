"""The one pass over the rows: cluster-robust variance, the skewness and the specification tests."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from dro_lp.mdp.roles import Role
from dro_lp.ope.inputs.rows import IndexedRows, iterate_rows
from dro_lp.ope.intervals.clusters import ClusterSums, ClusterVariance
from dro_lp.ope.intervals.influence import Term
from dro_lp.ope.intervals.residuals import ResidualModel, RowResiduals
from dro_lp.ope.intervals.specification import (
    HistoryTest,
    StratifiedTest,
    TestStatistic,
    build_stratified_tests,
)

# A smaller log is about one batch, so a second thread has nothing to overlap with.
_MAX_SERIAL_ROWS = 100_000


class RowAnalysis(NamedTuple):
    """`cluster_variance` is zero where the counts alone determine the variance.

    `skew` is the third cumulant of the estimate divided by its variance.
    """

    cluster_variance: ClusterVariance = ClusterVariance(0.0, 1.0)
    tests: Sequence[TestStatistic] = ()
    skew: float = 0.0


def analyze_rows(terms: Sequence[Term]) -> RowAnalysis:
    """Analyze the sum of `terms`. A log without rows gives an empty analysis."""
    data = terms[0].evaluator.data
    log, propensities = data.arguments.log, data.propensity_weights
    if not log.has_rows:
        return RowAnalysis()
    models = [ResidualModel(term) for term in terms]
    has_episodes = log.starts is not None and log.starts.sum() < log.rows
    history = [HistoryTest(models)] if has_episodes else []
    # The logging policy's value needs no adjustment for how actions were chosen.
    adjusted = [index for index, term in enumerate(terms) if not term.evaluator.is_logged]
    stratified = build_stratified_tests(log, data.statistics) if adjusted else []
    clusters, second_moment, third_moment = ClusterSums(log, 1), 0.0, 0.0

    for rows, residuals in _iterate_residuals(models, history):
        batch = rows.batch
        count = batch.count if Role.COUNT in log.roles else None
        influences = [x.weight * x.residual for x in residuals]
        for test in stratified:
            weight = batch.count * propensities.compute_row_weights(batch) if propensities else None
            test.add(rows, reduce(np.add, (influences[index] for index in adjusted)), count, weight)
        influence = reduce(np.add, influences)
        leverage = reduce(np.add, (x.weight * x.deviation for x in residuals))
        first_rows = slice(None) if log.starts is None else batch.first_rows
        for start_influence in (x.start_influence for x in models if x.start_influence is not None):
            influence[first_rows] += start_influence[rows.state[first_rows]]
            leverage[first_rows] += np.abs(start_influence[rows.state[first_rows]])
        total = influence if count is None else count * influence
        second_moment += float(total @ influence)
        third_moment += float((total * influence) @ influence)
        if has_episodes or log.cluster_count or propensities:
            clusters.add(batch, [total], leverage if count is None else count * leverage)

    variance = clusters.compute_variance([1.0])
    tests: list[HistoryTest | StratifiedTest] = [*history, *stratified]
    statistics = [statistic for test in tests for statistic in test.compute_statistics()]
    if log.cluster_count and variance.variance > second_moment > 0:
        design_effect = variance.variance / second_moment
        statistics = [replace(x, variance=x.variance * design_effect) for x in statistics]
    return RowAnalysis(variance, statistics, third_moment / (second_moment or 1))


def _iterate_residuals(
    models: Sequence[ResidualModel], history: Sequence[HistoryTest]
) -> Iterator[tuple[IndexedRows, list[RowResiduals]]]:
    """Yield each batch once it is added to `history`. On a large log a second thread adds the next one."""
    log, space = models[0].data.arguments.log, models[0].data.space

    def add_history(rows: IndexedRows) -> tuple[IndexedRows, list[RowResiduals]]:
        residuals = [model.compute_residuals(rows) for model in models]
        for test in history:
            test.add(rows, residuals, rows.batch.count if Role.COUNT in log.roles else None)
        return rows, residuals

    with ThreadPoolExecutor(1) as executor:
        batches = iterate_rows(log, space)
        is_large = log.rows > _MAX_SERIAL_ROWS
        yield from executor.map(add_history, batches, buffersize=2) if is_large else map(add_history, batches)
