"""The double description method, for Fourier–Motzkin elimination and for convex hulls.

Both keep the extreme rays of a cone while it is cut by one hyperplane after another. The support of
a ray is the set of inequalities of the cone that it satisfies strictly.
"""

from collections.abc import Generator

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dro_lp.analysis.equivalence.normal_form import add_with_cancellation
from dro_lp.analysis.equivalence.system import Inequalities, get_entry_rows
from dro_lp.core.arrays import Bools, Floats, Ints

# A generator that yields the estimated cost of its next step, in units of one small LP solve.
type Steps[T] = Generator[float, None, T]

MAX_CONE_ENTRIES = 20_000_000
_BATCH_ENTRIES = 2_000_000
# The number of array entries that take as long to process as one small LP takes to solve.
ENTRIES_PER_STEP = 100_000
_ZERO_TOLERANCE = 1e-10


class InconclusiveError(Exception):
    """A method cannot decide. The message is the reason."""


def find_adjacent_pairs(support: Bools, signs: Floats, max_support: int) -> Steps[tuple[Ints, Ints]]:
    """Return the adjacent pairs of a ray with a positive and a ray with a negative sign.

    Two rays are adjacent if no other ray's support lies in the union of theirs. The rank condition
    limits that union to `max_support` elements, which rules out most pairs at once.
    """
    positive, negative = np.flatnonzero(signs > 0), np.flatnonzero(signs < 0)
    is_tight = (~support).astype(np.float32)
    indicator, pairs = 1 - is_tight, [np.zeros((0, 2), int)]
    batch_size, pair_count = max(1, _BATCH_ENTRIES // max(1, *support.shape)), 0
    for start in range(0, len(positive), batch_size):
        batch = positive[start : start + batch_size]
        yield len(batch) * len(negative) / ENTRIES_PER_STEP
        first, second = np.nonzero(is_tight[batch] @ is_tight[negative].T >= support.shape[1] - max_support)
        candidates = np.column_stack((batch[first], negative[second]))
        for offset in range(0, len(candidates), batch_size):
            chunk = candidates[offset : offset + batch_size]
            yield len(chunk) * len(support) / ENTRIES_PER_STEP
            is_contained = (is_tight[chunk[:, 0]] * is_tight[chunk[:, 1]]) @ indicator.T == 0
            pairs.append(chunk[is_contained.sum(axis=1) == 2])
            pair_count += len(pairs[-1])
            _check_size(pair_count * support.shape[1])
    return tuple(np.concatenate(pairs).T)  # type: ignore[return-value]


def _check_size(entry_count: int) -> None:
    if entry_count > MAX_CONE_ENTRIES:
        raise InconclusiveError(f"it needs over {MAX_CONE_ENTRIES:,} array entries")


def _combine_rays(rays: Floats, signs: Floats, positive: Ints, negative: Ints) -> Floats:
    """Return the positive combination of each pair whose sign is zero."""
    _check_size(len(positive) * rays.shape[1])
    return add_with_cancellation(
        rays[positive] / signs[positive, None], rays[negative] / -signs[negative, None]
    )


def eliminate_columns(inequalities: Inequalities, is_eliminated: Bools) -> Steps[Inequalities]:
    """Project out the columns in `is_eliminated`. Groups of rows that share none are independent."""
    matrix, row_count = inequalities.matrix, len(inequalities)
    is_link = is_eliminated[matrix.indices]
    edges = get_entry_rows(matrix)[is_link], row_count + matrix.indices[is_link]
    graph = sparse.coo_array((np.ones(is_link.sum()), edges), shape=(sum(matrix.shape),) * 2)
    groups = connected_components(graph, directed=False)[1][:row_count]
    parts = [inequalities.select_rows(~np.isin(np.arange(row_count), edges[0]))]
    for group in np.unique(groups[edges[0]]):
        parts.append((yield from _eliminate_group(inequalities.select_rows(groups == group), is_eliminated)))
    return Inequalities(
        sparse.vstack([part.matrix for part in parts], format="csr"),
        np.concatenate([part.rhs for part in parts]),
    ).normalize_rows()


def _eliminate_group(inequalities: Inequalities, is_eliminated: Bools) -> Steps[Inequalities]:
    """Enumerate the extreme rays of {λ ≥ 0 : λ · (eliminated columns) = 0}, as combined rows."""
    columns = np.unique(inequalities.matrix.indices)
    _check_size(len(inequalities) * (len(inequalities) + len(columns)))
    rows = np.column_stack((inequalities.matrix[:, columns].toarray(), inequalities.rhs))
    support, remaining = np.eye(len(rows), dtype=bool), np.flatnonzero(is_eliminated[columns])
    for eliminated_count in range(len(remaining)):
        yield 1 + rows.size / ENTRIES_PER_STEP
        positive_count, negative_count = (
            (rows[:, remaining] > 0).sum(axis=0),
            (rows[:, remaining] < 0).sum(axis=0),
        )
        column = remaining[np.argmin(positive_count * negative_count - positive_count - negative_count)]
        remaining, signs = remaining[remaining != column], rows[:, column]
        positive, negative = yield from find_adjacent_pairs(support, signs, eliminated_count + 2)
        rows = np.vstack((rows[signs == 0], _combine_rays(rows, signs, positive, negative)))
        support = np.vstack((support[signs == 0], support[positive] | support[negative]))
    result = sparse.csr_array(rows[:, :-1])
    shape = len(rows), len(is_eliminated)
    return Inequalities(
        sparse.csr_array((result.data, columns[result.indices], result.indptr), shape), rows[:, -1]
    )


class ConvexHull:
    """The cone that homogeneous points (x, 1) and rays (r, 0) generate, with its facets h · g ≤ 0.

    `equations` spans the h that are orthogonal to every generator. `is_confirmed` marks the facets
    that the caller has shown to be valid for the whole set.
    """

    def __init__(self, dimension: int) -> None:
        self.equations = np.eye(dimension)
        self.facets = np.zeros((0, dimension))
        self.is_confirmed = np.zeros(0, bool)
        self._support = np.zeros((0, 0), bool)

    def add_generator(self, generator: Floats) -> Steps[None]:
        products, signs = _multiply(self.equations, generator), _multiply(self.facets, generator)
        if products.any():
            # The dimension grows: one equation becomes a facet, and all else is made tight at the generator.
            index = abs(products).argmax()
            pivot = self.equations[index] / products[index]
            others = add_with_cancellation(self.equations, -np.outer(products, pivot))
            self.equations = np.delete(others, index, axis=0)
            facets = np.vstack((add_with_cancellation(self.facets, -np.outer(signs, pivot)), -pivot))
            self._support = np.pad(self._support, (0, 1))
            self._support[-1, -1] = True
            self.is_confirmed = np.append(self.is_confirmed & (signs == 0), False)
        else:
            rank = len(generator) - len(self.equations)
            support, is_kept = self._support, signs <= 0
            positive, negative = yield from find_adjacent_pairs(support, signs, support.shape[1] - rank + 2)
            facets = np.vstack((self.facets[is_kept], _combine_rays(self.facets, signs, positive, negative)))
            is_strict = np.append(signs[is_kept] < 0, np.zeros(len(positive), bool))
            support = np.vstack((support[is_kept], support[positive] | support[negative]))
            self._support = np.column_stack((support, is_strict))
            self.is_confirmed = np.append(self.is_confirmed[is_kept], np.zeros(len(positive), bool))
            _check_size(self._support.size)
        self.facets = facets / abs(facets).max(axis=1, keepdims=True)


def _multiply(rays: Floats, generator: Floats) -> Floats:
    products = rays @ generator
    tolerance = _ZERO_TOLERANCE * abs(rays).max(axis=1) + 1e-3 * _ZERO_TOLERANCE * (
        abs(rays) @ abs(generator)
    )
    return np.where(abs(products) > tolerance, products, 0.0)
