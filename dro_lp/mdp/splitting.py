"""Random splits of a log's rows that keep dependent rows together."""

from collections.abc import Sequence
from operator import attrgetter

import numpy as np

from dro_lp.core.arrays import Floats, Ints
from dro_lp.core.errors import InputError
from dro_lp.mdp.roles import Role
from dro_lp.mdp.row_batch import RowBatch


def draw_counts(
    batches: Sequence[RowBatch], unit: Role | None, fraction: float, seed: int
) -> tuple[Floats, Floats]:
    """Return each row's count in a random `fraction` of the units, and in the other units.

    `unit` is CLUSTER, EPISODE, or None for single rows.
    """
    rng, units = np.random.default_rng(seed), _rank_units(batches, unit)
    counts = np.concatenate([batch.count for batch in batches])
    if unit is None and (counts != 1).any():
        # A row with a count represents that many independent rows, so the count itself is divided.
        order, selected = np.argsort(units), counts % 1 * fraction
        selected[order] += rng.binomial(counts[order].astype(np.int64), fraction)
    else:
        unit_count = int(units.max()) + 1
        selected_count = min(max(round(fraction * unit_count), 1), unit_count - 1)
        selected = counts * (rng.permutation(unit_count) < selected_count)[units]
    if not (selected.any() and (counts > selected).any()):
        remedy = f"Log more, or read it with {unit}=None." if unit else "Log more."
        raise InputError(f"The log has only one {unit or 'row'}, or too few, so it cannot be split. {remedy}")
    return selected, counts - selected


def _rank_units(batches: Sequence[RowBatch], unit: Role | None) -> Ints:
    """Number each row's unit 0, 1, 2, … in an order that does not depend on the order of the rows."""
    if unit is Role.CLUSTER:
        clusters = np.concatenate([batch.cluster for batch in batches if batch.cluster is not None])
        return np.unique(clusters, return_inverse=True)[1]
    if unit is Role.EPISODE:
        ids = np.concatenate([batch.episode_id for batch in batches])
        sources = np.concatenate([np.full(batch.episode_count, batch.hash_seed) for batch in batches])
        lengths = np.concatenate([np.diff(batch.episode_offsets) for batch in batches])
        return np.repeat(np.argsort(np.lexsort((ids, sources))), lengths)
    keys = map(attrgetter("count", "reward", "terminated", "next_state", "action", "state"), batches)
    columns = zip(*keys, strict=True)
    return np.argsort(np.lexsort([np.concatenate(parts) for parts in columns if parts[0] is not None]))
