"""The sets over which a robust constraint holds."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from dro_lp.ambiguity.divergence.ball import DivergenceBall
from dro_lp.ambiguity.moments.moment_set import MomentSet
from dro_lp.ambiguity.supports import Box, Polyhedron
from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.core.arrays import Floats, freeze_arrays
from dro_lp.core.errors import InputError, SolveError
from dro_lp.core.labels import Label, to_python_label
from dro_lp.core.points import PointLayout, read_points
from dro_lp.core.validation import align_rows, check_unmasked, get_row_index, validate_array, validate_number
from dro_lp.solvers.accuracy import solve_linear_program
from dro_lp.solvers.program import LinearProgram

type AmbiguitySet = WassersteinBall | DivergenceBall | MomentSet
type Vector = ArrayLike | Mapping[Label, float]


class BudgetSet:
    """The points `nominal + deviation * z` with `|z_j| ≤ 1` and `Σ_j |z_j| ≤ budget`.

    Parameters
    ----------
    nominal : array of shape (d,), dict or Series
        The centre. The keys of a dict or a Series name the coordinates.
    deviation : float, array of shape (d,), dict or Series
        The largest absolute deviation of each coordinate.
    budget : float
        The number of coordinates that may deviate fully at once. It need not be an integer.

    Examples
    --------
    >>> dro.BudgetSet(nominal=[10, 20, 30], deviation=2, budget=1.5)
    BudgetSet(3 coordinates, budget=1.5)
    """

    def __init__(self, nominal: Vector, deviation: Vector, budget: float) -> None:
        self.layout = infer_layout(nominal, deviation)
        self.nominal = validate_array("nominal", self.layout.align_vector("nominal", nominal))
        self.deviation = validate_array("deviation", self.layout.align_vector("deviation", deviation), low=0)
        self.budget = validate_number("budget", budget, low=0)
        freeze_arrays(self)

    def __repr__(self) -> str:
        return f"BudgetSet({self.layout.dimension} coordinates, budget={self.budget:g})"


class Ellipsoid:
    """The points `center + matrix @ u` with `‖u‖₂ ≤ 1`.

    For the set `(ξ − μ)ᵀ Σ⁻¹ (ξ − μ) ≤ r²`, pass `matrix=r * np.linalg.cholesky(Σ)`.

    Parameters
    ----------
    center : array of shape (d,), dict or Series
        The keys of a dict or a Series name the coordinates.
    matrix : array or DataFrame of shape (d, k), array or Series of shape (d,), or float
        It need not be square or of full rank. A vector is a diagonal, and a number is a ball's radius.

    Examples
    --------
    >>> dro.Ellipsoid(center=[1, 2], matrix=[[2, 0], [1, 1]])
    Ellipsoid(2 coordinates)
    """

    def __init__(self, center: Vector, matrix: Vector) -> None:
        is_diagonal = isinstance(matrix, Mapping) or validate_array("matrix", matrix, ndim=[0, 1, 2]).ndim < 2
        if is_diagonal:
            self.layout = infer_layout(center, matrix)
            self.matrix = np.diag(validate_array("matrix", self.layout.align_vector("matrix", matrix)))
        else:
            row_index = get_row_index(matrix)
            first_column = np.asarray(matrix)[:, 0] if row_index is None else dict.fromkeys(row_index, 0.0)
            self.layout = infer_layout(center, first_column)
            self.matrix = validate_array("matrix", align_rows("matrix", matrix, self.layout.columns))
        self.center = validate_array("center", self.layout.align_vector("center", center))
        if len(self.matrix) != len(self.center):
            raise InputError(
                f"Expected matrix to have one row for each of the {len(self.center)} coordinates of center, "
                f"got shape {self.matrix.shape}."
            )
        freeze_arrays(self)

    def __repr__(self) -> str:
        return f"Ellipsoid({self.layout.dimension} coordinates)"


# An array is a finite set, with shape (point count, dimension).
type UncertaintySet = Box | Polyhedron | BudgetSet | Ellipsoid | Floats


def infer_layout(*vectors: Vector | None) -> PointLayout:
    """Return the layout that the first labelled vector gives, or else the first that is not a number."""
    for vector in vectors:
        check_unmasked("The uncertainty set", vector)
    for vector in vectors:
        keys = vector if isinstance(vector, Mapping) else get_row_index(vector)
        if keys is not None:
            columns = tuple(map(to_python_label, keys))
            if not columns or len(set(columns)) < len(columns):
                raise InputError(f"Expected at least one coordinate and unique labels, got {list(columns)}.")
            return PointLayout(len(columns), columns)
    shape = next((shape for vector in vectors if (shape := np.array(vector, object).shape)), None)
    if shape == (0,):
        raise InputError("Expected at least one coordinate, got an empty array.")
    return PointLayout(1, scalar=True) if shape is None else PointLayout(shape[-1])


def read_uncertainty_set(value: object) -> tuple[UncertaintySet, PointLayout]:
    """Validate a user's uncertainty set. A Box or a Polyhedron is returned with float arrays."""
    if isinstance(value, BudgetSet | Ellipsoid):
        return value, value.layout
    if isinstance(value, Box):
        layout = infer_layout(value.lower, value.upper)
        return value.bind(np.empty((0, layout.dimension)), layout), layout
    if isinstance(value, Polyhedron):
        normals, layout = read_points("C", value.C)
        _check_nonempty(polyhedron := Polyhedron(normals, value.d))
        return polyhedron, layout
    if not np.array(value, object).ndim:
        raise InputError(
            "Expected uncertainty_set to be a Box, a Polyhedron, a BudgetSet, an Ellipsoid or an array of "
            f"points, got {type(value).__name__}. For an ambiguity set, use ChanceConstraint."
        )
    return read_points("uncertainty_set", value)


def _check_nonempty(polyhedron: Polyhedron) -> None:
    """Every constraint holds on an empty set, which is never what was meant."""
    program = LinearProgram.from_matrix(np.zeros(polyhedron.C.shape[1]), polyhedron.C, -np.inf, polyhedron.d)
    try:
        solve_linear_program(program)
    except SolveError as error:
        if "infeasible" in error.status:
            raise InputError("The Polyhedron is empty: no point has C ξ ≤ d. Check the signs.") from None
        raise
