"""A mixed-integer polyhedron whose leading columns are the coordinates of a projection."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from dro_lp.core.arrays import Bools, Floats, Ints, divide_or_zero, sum_by_group

_SCALING_PASSES = 4
# Above this power of two, the rounding of a value nears the solver's feasibility tolerance.
_MAX_VALUE_EXPONENT = 20


@dataclass(frozen=True, eq=False)
class Inequalities:
    """The system `matrix @ x ≤ rhs`."""

    matrix: sparse.csr_array
    rhs: Floats

    def __len__(self) -> int:
        return len(self.rhs)

    def select_rows(self, rows: Ints | Bools) -> Inequalities:
        return Inequalities(self.matrix[rows], self.rhs[rows])

    def get_row(self, row: int, column_count: int) -> Floats:
        entries = slice(*self.matrix.indptr[row : row + 2])
        return sum_by_group(self.matrix.indices[entries], self.matrix.data[entries], column_count)

    def split_rows(self, shared_count: int) -> tuple[Inequalities, Inequalities]:
        """Return the rows that use only the first `shared_count` columns, and the other rows."""
        is_coupled = np.diff(self.matrix[:, shared_count:].indptr) > 0
        return self.select_rows(~is_coupled), self.select_rows(is_coupled)

    def normalize_rows(self) -> Inequalities:
        scale = compute_row_scale(self.matrix)
        return Inequalities(scale_matrix(self.matrix, scale), scale * self.rhs)


@dataclass(frozen=True, eq=False)
class LinearSystem:
    """The set `row_lower ≤ matrix @ x ≤ row_upper`, `lower ≤ x ≤ upper`, with `x[integer]` integer.

    The first `shared_count` columns are shared with another system, and the last of these is the
    epigraph variable t. The first `definition_count` rows define shared columns in terms of auxiliary
    ones, and the last row is `objective − t ≤ 0`. An original value is `column_unit * x`.
    """

    matrix: sparse.csr_array
    row_lower: Floats
    row_upper: Floats
    lower: Floats
    upper: Floats
    integer: Bools
    shared_count: int
    definition_count: int
    column_unit: Floats
    row_scale: Floats

    @property
    def column_count(self) -> int:
        return len(self.lower)

    @property
    def has_integer_auxiliaries(self) -> bool:
        return bool(self.integer[self.shared_count :].any())

    def relax(self) -> LinearSystem:
        return replace(self, integer=np.zeros_like(self.integer))

    def get_recession_cone(self) -> LinearSystem:
        bounds = {name: getattr(self, name) for name in ("row_lower", "row_upper", "lower", "upper")}
        return replace(self.relax(), **{name: np.where(np.isinf(b), b, 0.0) for name, b in bounds.items()})

    def rescale(self, factor: Floats) -> LinearSystem:
        """Multiply the unit of each column by `factor`, and normalise the rows."""
        matrix = scale_matrix(self.matrix, column_scale=factor)
        scale = compute_row_scale(matrix)
        return replace(
            self,
            matrix=scale_matrix(matrix, scale),
            row_lower=scale * self.row_lower,
            row_upper=scale * self.row_upper,
            lower=self.lower / factor,
            upper=self.upper / factor,
            column_unit=self.column_unit * factor,
            row_scale=self.row_scale * scale,
        )

    def share_columns(self, columns: Ints) -> LinearSystem:
        """Make the auxiliary `columns` shared, after the columns that already are."""
        others = np.setdiff1d(np.arange(self.shared_count, self.column_count), columns)
        order = np.concatenate((np.arange(self.shared_count), columns, others))
        vectors = {name: getattr(self, name)[order] for name in ("lower", "upper", "integer", "column_unit")}
        return replace(
            self, matrix=self.matrix[:, order], shared_count=self.shared_count + len(columns), **vectors
        )

    def add_rows(self, matrix: Floats, row_lower: Floats, row_upper: Floats) -> LinearSystem:
        """Append dense rows, padded with zeros to the number of columns."""
        rows = sparse.csr_array(matrix)
        rows.resize((len(row_lower), self.column_count))
        return replace(
            self,
            matrix=sparse.vstack([self.matrix, rows], format="csr"),
            row_lower=np.concatenate((self.row_lower, row_lower)),
            row_upper=np.concatenate((self.row_upper, row_upper)),
        )

    def add_columns(self, matrix: sparse.sparray, lower: float, upper: float) -> LinearSystem:
        """Append continuous auxiliary columns."""
        count = matrix.shape[1]
        return replace(
            self,
            matrix=sparse.hstack([self.matrix, matrix], format="csr"),
            lower=np.concatenate((self.lower, np.full(count, lower))),
            upper=np.concatenate((self.upper, np.full(count, upper))),
            integer=np.concatenate((self.integer, np.zeros(count, bool))),
        )

    def get_ranged_rows(self) -> tuple[sparse.csr_array, Floats, Floats]:
        """Return the rows followed by one row for the bounds of each column."""
        matrix = sparse.vstack([self.matrix, sparse.eye_array(self.column_count, format="csr")], format="csr")
        return (
            matrix,
            np.concatenate((self.row_lower, self.lower)),
            np.concatenate((self.row_upper, self.upper)),
        )


def build_inequalities(matrix: sparse.csr_array, lower: Floats, upper: Floats) -> Inequalities:
    """Write each finite side of `lower ≤ matrix @ x ≤ upper` as one inequality."""
    rhs = np.concatenate((upper, -lower))
    return Inequalities(sparse.vstack([matrix, -matrix], format="csr"), rhs).select_rows(np.isfinite(rhs))


def get_entry_rows(matrix: sparse.csr_array) -> Ints:
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def scale_matrix(
    matrix: sparse.csr_array, row_scale: Floats | None = None, column_scale: Floats | None = None
) -> sparse.csr_array:
    data = matrix.data if row_scale is None else matrix.data * row_scale[get_entry_rows(matrix)]
    data = data if column_scale is None else data * column_scale[matrix.indices]
    return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape, copy=True)


def compute_row_scale(matrix: sparse.csr_array) -> Floats:
    """Return the powers of two that bring the lower median of each row's magnitudes near 1.

    Dividing by the maximum instead would let one big M hide a violation of the row.
    """
    exponents = np.rint(np.log2(abs(matrix.data)))
    return np.exp2(-_compute_lower_medians(get_entry_rows(matrix), exponents, matrix.shape[0]))


def scale_systems(first: LinearSystem, second: LinearSystem) -> tuple[LinearSystem, LinearSystem]:
    """Choose units, the same for shared columns, that bring typical values between 1 and 2 ** 20."""
    shared_count = first.shared_count
    second_columns = np.arange(second.column_count)
    second_columns[shared_count:] += first.column_count - shared_count
    column_count = first.column_count + second.column_count - shared_count
    (first_matrix, *first_sides), (second_matrix, *second_sides) = (
        first.get_ranged_rows(),
        second.get_ranged_rows(),
    )
    is_integer = np.zeros(column_count, bool)
    is_integer[second_columns] = second.integer
    is_integer[: first.column_count] |= first.integer
    units = _compute_units(
        np.concatenate((get_entry_rows(first_matrix), get_entry_rows(second_matrix) + first_matrix.shape[0])),
        np.concatenate((first_matrix.indices, second_columns[second_matrix.indices])),
        np.log2(abs(np.concatenate((first_matrix.data, second_matrix.data)))),
        np.concatenate((first_sides, second_sides), axis=1),
        is_integer,
    )
    # The unit of t is that of a typical term of the objective.
    costs = [abs(system.matrix[[-1]].toarray()[0]) for system in (first, second)]
    costs[0][shared_count - 1] = costs[1][shared_count - 1] = 0
    terms = np.concatenate((costs[0] * units[: first.column_count], costs[1] * units[second_columns]))
    units[shared_count - 1] = 1 / compute_row_scale(sparse.csr_array(terms[None]))[0]
    return first.rescale(units[: first.column_count]), second.rescale(units[second_columns])


def _compute_units(rows: Ints, columns: Ints, logs: Floats, sides: Floats, is_integer: Bools) -> Floats:
    """Return a power of two for each column, from the base-2 `logs` of the entries and the row `sides`."""
    row_count, column_count = sides.shape[1], len(is_integer)
    # The constants of a row are its finite nonzero sides and the coefficients of its integer columns.
    is_constant, is_side = is_integer[columns], np.isfinite(sides) & (sides != 0)
    constant_rows = np.concatenate((rows[is_constant], np.nonzero(is_side)[1]))
    constant_logs = np.concatenate((logs[is_constant], np.log2(abs(sides[is_side]))))
    rows, columns, logs = rows[~is_constant], columns[~is_constant], logs[~is_constant]

    # Geometric scaling fixes the units up to one factor for each connected component.
    exponent = np.zeros(column_count)
    for _ in range(_SCALING_PASSES):
        row_exponent = _compute_means(rows, logs + exponent[columns], row_count)
        exponent = _compute_means(columns, row_exponent[rows] - logs, column_count)
    row_exponent = _compute_means(rows, logs + exponent[columns], row_count)
    node_count = column_count + row_count
    graph = sparse.coo_array(
        (np.ones(len(rows)), (columns, column_count + rows)), shape=(node_count, node_count)
    )
    component_count, component = connected_components(graph, directed=False)
    offsets = _compute_lower_medians(
        component[column_count + constant_rows], constant_logs - row_exponent[constant_rows], component_count
    )
    exponent += offsets[component[:column_count]]

    # A unit above 1 loosens the tolerance, and typical values may be an offset or an outlier.
    exponent = np.minimum(exponent, np.maximum(exponent - _MAX_VALUE_EXPONENT, 0))
    exponent[is_integer] = 0
    return np.exp2(np.rint(exponent))


def _compute_means(groups: Ints, values: Floats, group_count: int) -> Floats:
    counts = sum_by_group(groups, np.ones(len(groups)), group_count)
    return divide_or_zero(sum_by_group(groups, values, group_count), counts)


def _compute_lower_medians(groups: Ints, values: Floats, group_count: int) -> Floats:
    """Return the lower median of each group, and 0 for an empty group."""
    counts = np.bincount(groups, minlength=group_count)
    middle = np.cumsum(counts) - counts + (counts - 1) // 2
    return np.where(counts > 0, np.append(values[np.lexsort((values, groups))], 0.0)[middle], 0.0)
