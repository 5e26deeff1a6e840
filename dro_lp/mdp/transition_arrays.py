"""Arrays indexed [state, action, next_state], dense or sparse."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from dro_lp.core import validation
from dro_lp.core.arrays import Floats, Ints
from dro_lp.core.errors import InputError
from dro_lp.core.limits import MAX_PAIRS

if TYPE_CHECKING:
    from scipy.sparse import sparray

type TransitionArray = ArrayLike | sparray | Sequence[sparray]


def check_state_action_count(state_count: int, action_count: int) -> None:
    validation.check_limit(
        f"The number of state-action pairs ({state_count:,} states × {action_count:,} actions)",
        state_count * action_count,
        MAX_PAIRS,
        "Group the states or the actions, for example with bins=.",
    )


def find_positive_entries(
    name: str, array: TransitionArray
) -> tuple[tuple[int, int], Sequence[Ints], Floats]:
    """Return (state_count, action_count), the coordinates of the positive entries, and their values.

    `Log.from_counts` describes the sparse forms. They are recognised without importing SciPy.
    """
    if isinstance(array, list | tuple) and array and all(hasattr(matrix, "tocoo") for matrix in array):
        array = _stack_action_matrices(name, array)
    if hasattr(array, "tocoo"):
        entries = array.tocoo()
        shape, coordinates = entries.shape, entries.coords
        values = validation.validate_array(f"{name}.data", entries.data, low=0)
        if len(shape) == 2 and shape[1] and shape[0] % shape[1] == 0:
            shape = (shape[1], shape[0] // shape[1], shape[1])
            coordinates = (*np.divmod(coordinates[0], shape[1] or 1), coordinates[1])
    else:
        dense = validation.validate_array(name, array, ndim=[3], low=0)
        shape, coordinates = dense.shape, np.nonzero(dense)
        values = dense[coordinates]
    if len(shape) != 3 or shape[0] != shape[2] or 0 in shape:
        raise InputError(f"Expected {name} of shape (state_count, action_count, state_count), got {shape}.")
    check_state_action_count(shape[0], shape[1])
    positive = slice(None) if values.all() else values > 0
    return shape[:2], [axis[positive].astype(np.int32) for axis in coordinates], values[positive]


def _stack_action_matrices(name: str, matrices: Sequence[sparray]) -> sparray:
    from scipy.sparse import hstack

    size = matrices[0].shape[0]
    if (shapes := {matrix.shape for matrix in matrices}) != {(size, size)}:
        raise InputError(f"Expected square matrices of one size in the list {name}, got shapes {shapes}.")
    return hstack(matrices, format="csr").reshape(size * len(matrices), size)
