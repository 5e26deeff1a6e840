"""Guessing y = α w + (an affine function of known columns) for each auxiliary column y of `outer`.

Two formulations often have the same auxiliary variables up to order, scale and such a shift, as in
s ≥ f(x), s ≥ g(x) and w ≥ 0, w ≥ g(x) − f(x). The difference of two bounds on one variable does not depend
on the shift, so equal differences vote for a pairing. Paired columns become known, which gives bounds on
further columns. The guess is then proved like any other rows.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dro_lp.analysis.equivalence.cones import InconclusiveError, Steps, eliminate_columns
from dro_lp.analysis.equivalence.containment import Containment
from dro_lp.analysis.equivalence.system import Inequalities, scale_matrix
from dro_lp.core.arrays import Bools, Floats, Ints

_CANCELLATION, _MIN_RELATIVE_DIFFERENCE = 1e-12, 1e-9
# Each bound is compared with this many successors, in the order of their values at a random point.
_NEIGHBOR_COUNT = 3
_MAX_BUCKET_SIZE = 30
_ENTRIES_PER_STEP = 100


class _Bound(NamedTuple):
    """A row with one unknown column, and the values of its bound on that column at two random points."""

    value: float
    second_value: float
    column: int
    row: int
    is_upper: bool


@dataclass
class _Rows:
    """Rows `matrix @ (w, 1, y) ≤ 0`, for the columns w of `inner` and the auxiliary columns y of `outer`."""

    matrix: sparse.csr_array
    is_unknown: Bools

    def find_differences(self, points: Floats) -> dict[float, list[tuple[_Bound, _Bound]]]:
        """Return pairs of bounds on one column, by a hash of the direction of their difference."""
        unknown = scale_matrix(self.matrix, column_scale=1.0 * self.is_unknown)
        unknown.eliminate_zeros()
        rows = np.flatnonzero(np.diff(unknown.indptr) == 1)
        columns, pivots = unknown.indices[unknown.indptr[rows]], unknown.data[unknown.indptr[rows]]
        values = -(self.matrix[rows] @ (points * ~self.is_unknown[:, None])) / pivots[:, None]
        bounds = list(
            map(
                _Bound,
                *values.T.tolist(),
                columns.tolist(),
                rows.tolist(),
                (pivots > 0).tolist(),
                strict=True,
            )
        )
        bounds.sort(key=lambda bound: (bound.column, bound.value))
        pairs = defaultdict(list)
        for index, first in enumerate(bounds):
            for second in bounds[index + 1 : index + 1 + _NEIGHBOR_COUNT]:
                difference = second.value - first.value
                if first.column == second.column and difference > _MIN_RELATIVE_DIFFERENCE * abs(first.value):
                    pairs[_round((second.second_value - first.second_value) / difference)].append(
                        (first, second)
                    )
        return pairs

    def get_bound(self, bound: _Bound) -> Floats:
        coefficients = self.matrix[[bound.row]].toarray()[0]
        return -coefficients * ~self.is_unknown / coefficients[bound.column]

    def count_entries(self) -> Ints:
        return np.bincount(self.matrix.indices, minlength=len(self.is_unknown)) * self.is_unknown

    def substitute(self, expressions: dict[int, sparse.csr_array]) -> None:
        size, columns = len(self.is_unknown), list(expressions)
        self.is_unknown[columns] = False
        selection = sparse.eye_array(size, format="csr")[:, columns]
        identity = sparse.diags_array(1.0 * ~np.isin(np.arange(size), columns))
        transformation = (identity + selection @ sparse.vstack(list(expressions.values()))).tocsr()
        product = self.matrix @ transformation
        is_significant = abs(product) > _CANCELLATION * (abs(self.matrix) @ abs(transformation))
        self.matrix = product.multiply(is_significant).tocsr()
        self.matrix.eliminate_zeros()


def _round(number: float) -> float:
    return float(f"{number:.6e}")


def prove_by_substitution(containment: Containment) -> Steps[str | None]:
    """Substitute the guesses into `outer`, eliminate the unpaired columns, and check each row on `inner`."""
    inner, outer, shared_count = containment.inner.system, containment.outer.system, containment.shared_count
    if outer.has_integer_auxiliaries or shared_count in (inner.column_count, outer.column_count):
        return None
    constant = inner.column_count
    outer_columns = np.append(
        np.arange(shared_count), constant + 1 + np.arange(outer.column_count - shared_count)
    )
    size = int(outer_columns[-1]) + 1
    is_outer = np.arange(size) > constant
    known = _Rows(
        _embed(containment.inner.normal_form, np.arange(constant), constant, size),
        np.isin(np.arange(size), range(shared_count, constant)),
    )
    rows = _Rows(_embed(containment.outer.normal_form, outer_columns, constant, size), is_outer.copy())
    # The cost of a unit of each auxiliary column, which a pairing should preserve.
    costs, units = np.zeros(size), np.ones(size)
    for system, columns in (inner, np.arange(constant)), (outer, outer_columns):
        objective = system.matrix[[-1]].toarray()[0]
        costs[columns], units[columns] = -objective / objective[shared_count - 1], system.column_unit
    points = np.random.default_rng(0).uniform(1, 2, (size, 2))

    is_paired = False
    while known.count_entries().any() and rows.count_entries().any():
        yield (known.matrix.nnz + rows.matrix.nnz) / _ENTRIES_PER_STEP
        pairing = _pair_by_votes(known, rows, points, costs)
        if not pairing:
            # A multiplier that is in most rows has no bounds of its own.
            source, target = int(known.count_entries().argmax()), int(rows.count_entries().argmax())
            scale = (
                costs[source] / costs[target]
                if costs[source] and costs[target]
                else units[source] / units[target]
            )
            pairing = {target: (source, sparse.csr_array(([scale], ([0], [source])), (1, size)))}
        rows.substitute({target: expression for target, (_, expression) in pairing.items()})
        known.is_unknown[[source for source, _ in pairing.values()]] = False
        is_paired = True
    if not is_paired:
        return None

    def give_up(point: Floats) -> None:
        containment.refute(point)
        raise InconclusiveError("the guessed substitution violates a row")

    rhs = -rows.matrix[:, [constant]].toarray()[:, 0]
    matrix = scale_matrix(rows.matrix, column_scale=1.0 * (np.arange(size) != constant))
    matrix.eliminate_zeros()
    projected = yield from eliminate_columns(Inequalities(matrix, rhs), is_outer)
    yield from Containment(containment.inner, containment.outer, give_up).check_rows(projected)
    yield from containment.check_integrality()
    return "substitution"


def _embed(inequalities: Inequalities, columns: Ints, constant: int, size: int) -> sparse.csr_array:
    """Move the columns to the indices `columns`, and the negated right-hand side to `constant`."""
    matrix = sparse.hstack([inequalities.matrix, sparse.csr_array(-inequalities.rhs[:, None])], format="csr")
    return sparse.csr_array(
        (matrix.data, np.append(columns, constant)[matrix.indices], matrix.indptr), (len(inequalities), size)
    )


def _pair_by_votes(
    known: _Rows, rows: _Rows, points: Floats, costs: Floats
) -> dict[int, tuple[int, sparse.csr_array]]:
    """Return the source column and the expression of each column of `rows` that has a vote."""
    votes: Counter[tuple[bool, int, int, float, float]] = Counter()
    evidence, sources = {}, known.find_differences(points)
    for key, pairs in rows.find_differences(points).items():
        candidates = sources.get(key, [])
        for first, second in pairs if len(candidates) <= _MAX_BUCKET_SIZE else ():
            for low, high in (*candidates, *(pair[::-1] for pair in candidates)):
                scale = (second.value - first.value) / (high.value - low.value)
                if first.is_upper == (low.is_upper == (scale > 0)) and second.is_upper == (
                    high.is_upper == (scale > 0)
                ):
                    keeps_cost = _round(scale * costs[first.column]) == _round(costs[low.column])
                    vote = (
                        keeps_cost,
                        first.column,
                        low.column,
                        _round(scale),
                        round(first.value - scale * low.value, 6),
                    )
                    votes[vote] += 1
                    evidence[vote] = first, second, low, high
    pairing: dict[int, tuple[int, sparse.csr_array]] = {}
    used_sources = set()
    for vote in sorted(votes, key=lambda vote: (not vote[0], -votes[vote])):
        first, second, low, high = evidence[vote]
        if first.column in pairing or low.column in used_sources:
            continue
        bound, source_bound = rows.get_bound(first), known.get_bound(low)
        difference, source_difference = rows.get_bound(second) - bound, known.get_bound(high) - source_bound
        largest = abs(source_difference).argmax()
        scale = difference[largest] / source_difference[largest]
        expression = bound - scale * source_bound
        expression[abs(expression) <= _CANCELLATION * abs(bound)] = 0
        expression[low.column] = scale
        pairing[first.column] = low.column, sparse.csr_array(expression[None])
        used_sources.add(low.column)
    return pairing
