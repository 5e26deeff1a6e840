"""Array types, and the index arithmetic of arrays that are cut into consecutive groups."""

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.integer]
type Bools = NDArray[np.bool_]


def freeze_arrays(instance: object) -> None:
    """Make the arrays that `instance` holds read-only. They must be its own, never the user's."""
    for value in vars(instance).values():
        if isinstance(value, np.ndarray):
            value.flags.writeable = False


def compute_offsets(sizes: Ints) -> Ints:
    """Return the start index of each group, followed by the total size."""
    return np.concatenate(([0], np.cumsum(sizes, dtype=np.intp)))


def expand_ranges(starts: Ints, sizes: Ints) -> tuple[Ints, Ints]:
    """Concatenate the ranges `start … start + size`. Returns each entry's range index, and the entries."""
    range_index = np.repeat(np.arange(len(sizes)), sizes)
    return range_index, np.arange(len(range_index)) + (starts - compute_offsets(sizes)[:-1])[range_index]


def find_run_starts(keys: Ints) -> Ints:
    """Return the start index of each run of equal keys."""
    return np.flatnonzero(np.concatenate(([len(keys) > 0], keys[1:] != keys[:-1])))


def sum_by_group(group: Ints, values: Floats, size: int) -> Floats:
    """The sum of `values` in each of `size` groups."""
    return np.bincount(group, values, size).astype(float, copy=False)


def divide_or_zero(numerator: Floats, denominator: Floats) -> Floats:
    """Return the quotient, and 0 where the denominator is 0."""
    return np.divide(
        numerator,
        denominator,
        out=np.zeros(np.broadcast(numerator, denominator).shape),
        where=denominator != 0,
    )
