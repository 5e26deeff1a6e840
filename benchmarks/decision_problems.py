"""Logs of any size for the evaluation benchmarks. Each gives counts with one row a pair."""

from typing import Any

import numpy as np
from scipy import sparse

import dro_lp as dro

ACTION_COUNT = 4


def _build_counts(successors: np.ndarray, seed: int) -> sparse.csr_array:
    """`successors[state, action, k]`, each seen 1 to 20 times."""
    state_count, _, width = successors.shape
    counts = np.random.default_rng(seed).integers(1, 21, successors.size).astype(float)
    offsets = np.arange(0, successors.size + 1, width, dtype=np.int32)
    matrix = sparse.csr_array(
        (counts, successors.ravel().astype(np.int32), offsets), (state_count * ACTION_COUNT, state_count)
    )
    matrix.sum_duplicates()
    return matrix


def make_random_counts(state_count: int, seed: int = 0) -> sparse.csr_array:
    """Ten successors a pair, anywhere."""
    return _build_counts(
        np.random.default_rng(seed).integers(
            state_count, size=(state_count, ACTION_COUNT, 10), dtype=np.int32
        ),
        seed,
    )


def make_chain_counts(state_count: int) -> sparse.csr_array:
    """A step or two along a line, with a drift."""
    steps = np.array([[-1, 0, 1], [0, 1, 1], [0, 1, 2], [-1, 1, 2]])
    return _build_counts((np.arange(state_count)[:, None, None] + steps).clip(0, state_count - 1), 1)


def make_cycle_counts(state_count: int) -> sparse.csr_array:
    """Always one step round a ring."""
    return _build_counts(
        np.tile((np.arange(state_count)[:, None, None] + 1) % state_count, (1, ACTION_COUNT, 1)), 2
    )


def make_grid_points(state_count: int) -> np.ndarray:
    return np.column_stack(np.divmod(np.arange(state_count), round(state_count**0.5)))


def make_grid_counts(state_count: int) -> sparse.csr_array:
    """A slippery square grid. `state_count` is a square."""
    side, moves = round(state_count**0.5), np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])
    displacements = moves[(np.arange(ACTION_COUNT)[:, None] + [-1, 0, 1]) % ACTION_COUNT]
    return _build_counts(
        (make_grid_points(state_count)[:, None, None] + displacements).clip(0, side - 1) @ [side, 1], 3
    )


def make_arguments(state_count: int, seed: int = 0) -> dict[str, Any]:
    rng = np.random.default_rng(seed + 100)
    return {
        "target": rng.dirichlet(np.ones(ACTION_COUNT), state_count),
        "rewards": rng.random((state_count, ACTION_COUNT)),
        "initial": np.full(state_count, 1 / state_count),
    }


def build_evaluation(
    counts: sparse.csr_array, arguments: dict[str, Any], **changes: Any
) -> dro.OffPolicyEvaluation:
    return dro.OffPolicyEvaluation(dro.Log.from_counts(counts), **arguments | changes)
