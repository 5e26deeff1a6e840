"""Dense codes for the distinct values of an array."""

import numpy as np

from dro_lp.core.arrays import Ints

# A lookup table replaces the sort while it has at most this many entries for each key.
_MAX_TABLE_RATIO = 16


def sort_integers(keys: Ints) -> tuple[Ints, Ints]:
    """Return the order that sorts `keys`, and the sorted keys."""
    low, index_bits = int(keys.min()), len(keys).bit_length()
    if (int(keys.max()) - low).bit_length() + index_bits >= 64:
        return (order := np.argsort(keys)), keys.take(order)
    # Sorting keys that carry their index in their low bits is several times faster than argsort.
    keys, order = keys - np.int64(low), np.arange(len(keys))
    keys <<= index_bits
    keys |= order
    keys.sort()
    np.bitwise_and(keys, (1 << index_bits) - 1, out=order)
    keys >>= index_bits
    keys += low
    return order, keys


def group_integers(keys: Ints) -> tuple[Ints | slice, Ints, Ints]:
    """Return an order of the keys, each ordered key's rank among the distinct keys, and the distinct keys.

    The order is the identity if the keys are dense enough for a lookup table. Otherwise it sorts them.
    """
    low, high = (int(keys.min()), int(keys.max())) if len(keys) else (0, 0)
    keys = keys.astype(np.int64, copy=False)
    if high - low <= _MAX_TABLE_RATIO * len(keys):
        low = 0 if 0 <= low <= len(keys) else low  # This saves a copy.
        offsets = keys - low if low else keys
        is_present = np.zeros(high - low + 1, bool)
        is_present[offsets] = True
        if len(distinct := np.flatnonzero(is_present)) < len(is_present):
            table = np.empty(len(is_present), np.min_scalar_type(len(distinct)))
            table[distinct] = np.arange(len(distinct))
            offsets = table.take(offsets).astype(np.intp)
        return slice(None), offsets, distinct + low
    order, keys = sort_integers(keys)
    is_first = np.append(True, keys[1:] != keys[:-1])
    distinct_keys = keys.compress(is_first)
    is_first[0] = False  # Ranks start at 0.
    return order, np.cumsum(is_first, out=keys), distinct_keys


def factorize_integers(keys: Ints) -> tuple[Ints, Ints]:
    """Return each key's rank among the distinct keys, and the distinct keys in increasing order."""
    order, ranks, distinct = group_integers(keys)
    if not isinstance(order, slice):
        ranks[order] = ranks.copy()
    return ranks, distinct


def factorize_columns(columns: list[Ints]) -> Ints:
    """Return the lexicographic rank of each row among the distinct rows. `columns` hold nonnegative codes."""
    ranks = columns[0]
    for column in columns[1:]:
        ranks, _ = factorize_integers(ranks.astype(np.int64) * (int(column.max(initial=0)) + 1) + column)
    return ranks


def find_representatives(ranks: Ints) -> Ints:
    """Return one index into `ranks` for each of the ranks 0, 1, 2, …"""
    indices = np.empty(int(ranks.max()) + 1 if len(ranks) else 0, np.intp)
    indices[ranks] = np.arange(len(ranks))
    return indices


def narrow_integers(values: Ints) -> Ints:
    """Return a copy of `values` in the smallest signed type that also holds their differences."""
    bound = max(-int(values.min(initial=0)), int(values.max(initial=0)))
    return values.astype(np.min_scalar_type(max(-2 * bound - 1, -(2**63))))


def map_codes(indices: Ints, codes: Ints) -> Ints:
    """Return the entry of `indices` for each code, and −1 for −1. The identity returns `codes` itself."""
    if len(indices) <= len(codes) and (indices == np.arange(len(indices))).all():
        return codes
    mapped = indices.take(codes)
    mapped[codes < 0] = -1
    return mapped
