"""Subsets of weighted samples."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from dro_lp.core.arrays import Floats, Ints
from dro_lp.core.errors import InputError
from dro_lp.core.validation import align_rows, check_unmasked

type RowIndex = Sequence[Hashable] | None


def select_samples(
    rows: ArrayLike | slice, weights: Floats, index: RowIndex
) -> tuple[Ints, Floats, RowIndex]:
    """Return the positions that `rows` selects, their normalised weights, and their pandas labels."""
    check_unmasked("rows", rows)
    selector = rows if isinstance(rows, slice) else np.asarray(rows)
    if isinstance(selector, np.ndarray) and selector.dtype == bool:
        selector = np.asarray(align_rows("rows", rows, index))
    positions = np.arange(len(weights))[selector] if np.size(np.asarray(selector)) else np.empty(0, np.intp)
    labels = None if index is None else [index[position] for position in positions.tolist()]
    return positions, normalize_subset_weights(weights, positions), labels


def normalize_subset_weights(weights: Floats, rows: Ints) -> Floats:
    """Return `weights[rows]`, rescaled to sum to 1."""
    if not weights[rows].any():
        raise InputError("Expected rows to select a sample with positive weight, got a total weight of 0.")
    return weights[rows] / weights[rows].sum()
