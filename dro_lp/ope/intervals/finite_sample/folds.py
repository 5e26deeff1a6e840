"""The log cut into consecutive folds, in orders that make the rows' errors martingale differences."""

from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from dro_lp.core.arrays import Floats, Ints, divide_or_zero
from dro_lp.mdp.log import Log
from dro_lp.mdp.row_batch import RowBatch
from dro_lp.ope.inputs.evaluation_data import EvaluationData
from dro_lp.ope.inputs.rows import iterate_rows
from dro_lp.ope.intervals.finite_sample.model import RowTypes, ValueModel, compute_row_keys

# The first folds are short because they have no weights yet, and the last because nothing corrects them.
FOLD_BOUNDARIES = (1 - np.cos(np.linspace(0, np.pi, 21))) / 2


class Folds(NamedTuple):
    """By fold and row type: the count, and the sum and sum of squares of the reward less the type's mean."""

    counts: Floats
    sums: Floats
    squares: Floats

    def summarize(self, fold_count: int, rows: RowTypes) -> RowTypes:
        """Return the statistics of the first `fold_count` folds."""
        count, sums, squares = (column[:fold_count].sum(axis=0) for column in self)
        shift = divide_or_zero(sums, count)
        centered: Floats = squares - sums * shift
        return rows._replace(counts=count, mean=rows.mean + shift, squares=centered.clip(0))


def split_into_folds(data: EvaluationData, model: ValueModel) -> list[Folds]:
    """Return the folds of each order. The interval is valid if either order is.

    The pseudorandom order of episodes is valid if they are independent. The logging order, by time or else by
    episode id, is valid under an adaptive logging policy too, which `behavior=` rules out.
    A log of counts has no valid order.
    """
    log, state_count, type_count = data.arguments.log, len(data.space.states), len(model.row_keys)
    if not log.has_rows or any((batch.count != 1).any() for batch in log.iterate_batches()):
        return []
    keys = ["episode_hash"] if "behavior" in data.policies else ["episode_hash", "episode_id"]
    ranks = [_rank_episodes(log, attrgetter(key)) for key in keys]
    totals = np.zeros((len(ranks), 3, (len(FOLD_BOUNDARIES) - 1) * type_count))
    first_episode = 0
    for rows in iterate_rows(log, data.space):
        batch = rows.batch
        starts = batch.first_rows if data.estimates_start else batch.first_rows[:0]
        if data.estimates_start and log.starts is None:
            starts = np.arange(len(batch))
        index = np.append(np.arange(len(batch)), starts)
        row_keys = np.append(
            compute_row_keys(state_count, rows.pair, rows.next_state),
            compute_row_keys(state_count, -1, rows.state[starts]),
        )
        row_type = model.row_keys.searchsorted(row_keys).clip(max=type_count - 1)
        is_used = model.row_keys[row_type] == row_keys
        deviation = np.zeros(len(index))
        if data.rewards.bounds and batch.reward is not None:
            mean: Floats = model.rows.mean[row_type]
            reward: Floats = batch.reward - data.rewards.offset
            deviation[: len(batch)] = reward - mean[: len(batch)]
        # An episode's length may depend on its outcomes if it can terminate, so it then stays in one fold.
        progress = batch.step / np.diff(batch.episode_offsets)[batch.episode] * (not log.can_terminate)
        quantiles = [(rank[first_episode + batch.episode] + progress) / len(rank) for rank in ranks]
        if log.has_timestamps and len(ranks) > 1:
            quantiles[1] = batch.order
        for total, quantile in zip(totals, quantiles, strict=True):
            entry = FOLD_BOUNDARIES[1:-1].searchsorted(quantile[index], "right") * type_count + row_type
            for power, column in enumerate(total):
                np.add.at(column, entry[is_used], deviation[is_used] ** power)
        first_episode += batch.episode_count
    return [Folds(*total.reshape(3, -1, type_count)) for total in totals]


def _rank_episodes(log: Log, get_key: Callable[[RowBatch], Ints]) -> Ints:
    """Rank the episodes by their key, within each of the logs that were added with `+`."""
    batches = list(log.iterate_batches())
    keys = np.concatenate([get_key(batch) for batch in batches])
    source_log = np.concatenate([np.full(batch.episode_count, batch.hash_seed) for batch in batches])
    return np.argsort(np.lexsort((keys, source_log)))
