"""Rewriting a system without changing its projection, and matching rows up to scale and order."""

from collections import defaultdict
from dataclasses import dataclass
from math import inf

import numpy as np
from scipy import sparse

from dro_lp.analysis.equivalence.system import Inequalities, LinearSystem, build_inequalities, get_entry_rows
from dro_lp.core.arrays import Bools, Floats, compute_offsets, sum_by_group
from dro_lp.core.deadline import Deadline

# Two numbers within this relative distance differ only by rounding.
ROUNDING = 1e-13
# A pivot is at least this fraction of the largest eligible coefficient in its row.
_PIVOT_THRESHOLD = 0.01
# Substitution stops when it has created this many entries for each entry of the system, plus a minimum.
_MAX_FILL_RATIO, _MIN_FILL = 10, 100_000


def add_with_cancellation(first: Floats, second: Floats) -> Floats:
    """Return `first + second`, with exact zeros where the terms cancel up to rounding."""
    total = first + second
    total[abs(total) <= ROUNDING * abs(first)] = 0
    return total


@dataclass(slots=True)
class _Row:
    terms: dict[int, float]
    lower: float
    upper: float

    def subtract(self, factor: float, equation: _Row) -> None:
        for column, coefficient in equation.terms.items():
            self.terms[column] = _subtract(self.terms.get(column, 0.0), factor * coefficient)
            if not self.terms[column]:
                del self.terms[column]
        self.lower, self.upper = (
            _subtract(side, factor * equation.upper) for side in (self.lower, self.upper)
        )


def _subtract(first: float, second: float) -> float:
    return 0.0 if abs(first - second) <= ROUNDING * abs(second) else first - second


def compute_normal_form(system: LinearSystem, deadline: Deadline) -> Inequalities:
    """Substitute auxiliary columns out of the equations, and write the rest as inequalities.

    This removes slack variables and changes of variables. Columns keep their indices.
    """
    matrix, lower, upper = system.get_ranged_rows()
    has_auxiliary = np.diff(matrix[:, system.shared_count :].indptr) > 0
    if not (has_auxiliary & (lower == upper)).any():
        return build_inequalities(matrix, lower, upper).normalize_rows()
    columns, coefficients, offsets = matrix.indices.tolist(), matrix.data.tolist(), matrix.indptr.tolist()
    rows = [
        _Row(dict(zip(columns[start:end], coefficients[start:end], strict=True)), low, high)
        for start, end, low, high in zip(offsets, offsets[1:], lower.tolist(), upper.tolist(), strict=False)
    ]
    _substitute_equations(rows, system, deadline)
    reduced = sparse.csr_array(
        (
            np.array([coefficient for row in rows for coefficient in row.terms.values()], float),
            np.array([column for row in rows for column in row.terms], int),
            compute_offsets(np.array([len(row.terms) for row in rows])),
        ),
        shape=matrix.shape,
    )
    return build_inequalities(reduced, *np.array([(row.lower, row.upper) for row in rows]).T).normalize_rows()


def _substitute_equations(rows: list[_Row], system: LinearSystem, deadline: Deadline) -> None:
    shared_count, is_integer = system.shared_count, system.integer.tolist()
    rows_by_column: defaultdict[int, set[int]] = defaultdict(set)
    for index, row in enumerate(rows):
        for column in row.terms:
            rows_by_column[column].add(index)

    def is_eliminable(equation: _Row, column: int) -> bool:
        """An integer column can go only if the equation makes it integer."""
        return not is_integer[column] or (
            (equation.upper / equation.terms[column]).is_integer()
            and all(
                is_integer[j] and (a / equation.terms[column]).is_integer() for j, a in equation.terms.items()
            )
        )

    remaining_fill = _MAX_FILL_RATIO * system.matrix.nnz + _MIN_FILL
    equations = [index for index, row in enumerate(rows) if row.lower == row.upper]
    # Definitions go first, so that a rescaled copy of a model reduces to the rows of the original.
    for index in sorted(equations, key=lambda i: (i >= system.definition_count, len(rows[i].terms))):
        deadline.get_remaining_seconds()
        equation = rows[index]
        sizes = {
            j: abs(a) for j, a in equation.terms.items() if j >= shared_count and is_eliminable(equation, j)
        }
        if not sizes:
            continue
        threshold = _PIVOT_THRESHOLD * max(sizes.values())
        pivot = min((j for j in sizes if sizes[j] >= threshold), key=lambda j: len(rows_by_column[j]))
        targets = [i for i in rows_by_column[pivot] if i != index and pivot in rows[i].terms]
        fill = len(targets) * (len(equation.terms) - 2)
        if fill > remaining_fill:
            continue
        remaining_fill -= fill
        for target in targets:
            rows[target].subtract(rows[target].terms[pivot] / equation.terms[pivot], equation)
        for column in equation.terms:
            rows_by_column[column].update(targets)
        rows[index] = _Row({}, -inf, inf)


class RowIndex:
    """Inequalities that are known to hold, for look-up by their direction."""

    def __init__(self, inequalities: Inequalities) -> None:
        self._rows: defaultdict[tuple[bytes, float], list[tuple[Floats, float]]] = defaultdict(list)
        for key, direction, rhs in _get_directions(inequalities):
            self._rows[key].append((direction, rhs))

    def find_implied(self, inequalities: Inequalities) -> Bools:
        """Return which rows are trivial, or positive multiples of a known row with a bound as tight."""
        return np.array([self._is_implied(*row) for row in _get_directions(inequalities)], bool)

    def _is_implied(self, key: tuple[bytes, float], direction: Floats, rhs: float) -> bool:
        if not len(direction):
            return rhs >= 0
        return any(
            known_rhs <= rhs + ROUNDING * abs(rhs)
            and (len(direction) == 1 or (abs(known - direction) <= ROUNDING * abs(direction)).all())
            for known, known_rhs in self._rows.get(key, ())
        )


def _get_directions(inequalities: Inequalities) -> list[tuple[tuple[bytes, float], Floats, float]]:
    """Return each row's hash key, its coefficients with a 1-norm of 1, and its right-hand side."""
    matrix = inequalities.matrix.sorted_indices()
    rows, columns, offsets = get_entry_rows(matrix), matrix.indices.astype(np.int64), matrix.indptr.tolist()
    norms = sum_by_group(rows, abs(matrix.data), len(inequalities))
    norms[norms == 0] = 1
    data = matrix.data / norms[rows]
    # Equal rows whose hashes round differently are not matched, which costs only an LP.
    hashes = sum_by_group(rows, data * np.cos(columns), len(inequalities)).round(6).tolist()
    return [
        ((columns[start:end].tobytes(), row_hash), data[start:end], rhs)
        for start, end, row_hash, rhs in zip(
            offsets, offsets[1:], hashes, (inequalities.rhs / norms).tolist(), strict=False
        )
    ]
