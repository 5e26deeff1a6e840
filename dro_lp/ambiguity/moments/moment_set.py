"""Moment sets: the distributions with a given, or approximately that, mean and covariance."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from dro_lp.ambiguity.certificate import SetCertificate
from dro_lp.ambiguity.moments.certificate import certify_moments
from dro_lp.ambiguity.moments.methods import MomentMethods
from dro_lp.ambiguity.moments.standardization import StandardMoments
from dro_lp.ambiguity.protocol import ExpectationMethods
from dro_lp.ambiguity.supports import Box, Polyhedron
from dro_lp.core.arrays import Floats, freeze_arrays
from dro_lp.core.errors import InputError
from dro_lp.core.points import PointLayout, read_points
from dro_lp.core.validation import (
    align_rows,
    check_limit,
    check_unmasked,
    get_row_index,
    validate_array,
    validate_number,
)
from dro_lp.transport.plan import Optimum

# A covariance adds one condition for each pair of coordinates.
MAX_COVARIANCE_DIMENSION = 50
_ROUNDING = 1e-10


class MomentSet:
    """The distributions on `support` with a given mean and, optionally, covariance.

    With `gamma_1` or `gamma_2` it is the set of Delage and Ye instead:

        (E ξ − mean)ᵀ covariance⁻¹ (E ξ − mean) ≤ gamma_1,    E (ξ − mean)(ξ − mean)ᵀ ⪯ gamma_2 · covariance

    Parameters
    ----------
    support : array-like or data frame of shape (n_points, d) or (n_points,), or Box
        A `Box` works only in `dro.worst_case`.
    mean : float, array-like of shape (d,), or dict by column name
    covariance : array-like or data frame, shape (d, d), optional
    gamma_1, gamma_2 : float, optional
        If one is given, the other defaults to 0 and 1 respectively.

    Examples
    --------
    >>> moments = dro.MomentSet([0, 1, 2, 3, 4], mean=1)
    >>> round(dro.WorstCaseExpectation(lambda z: z >= 4, moments).solve().value, 6)  # Markov's bound
    0.25
    """

    radius = None

    def __init__(
        self,
        support: ArrayLike | Box,
        mean: ArrayLike | Mapping[Hashable, float],
        covariance: ArrayLike | None = None,
        *,
        gamma_1: float | None = None,
        gamma_2: float | None = None,
    ) -> None:
        if isinstance(support, Polyhedron) or (isinstance(support, Box) and support.categories):
            raise InputError(f"Expected support to be points or a Box without categories, got {support}.")
        check_unmasked("mean", mean)
        labels = list(mean) if isinstance(mean, Mapping) else get_row_index(mean)
        mean_columns = None if labels is None else tuple(labels)
        self.points: Floats | None = None
        if isinstance(support, Box):
            shape = np.shape(np.asarray(mean)) if mean_columns is None else (len(mean_columns),)
            self.layout = PointLayout(shape[-1] if shape else 1, mean_columns, not shape)
        else:
            self.points, self.layout = read_points("support", support)
        self.point_index, self.size = (
            get_row_index(support),
            None if self.points is None else len(self.points),
        )
        self.mean = validate_array("mean", self.layout.align_vector("mean", mean))
        self.support = (
            support.bind(self.mean[None], self.layout, "mean") if isinstance(support, Box) else self.points
        )
        self.is_exact = gamma_1 is None and gamma_2 is None
        self.gamma_1 = 0.0 if gamma_1 is None else validate_number("gamma_1", gamma_1, low=0)
        self.gamma_2 = 1.0 if gamma_2 is None else validate_number("gamma_2", gamma_2, low=0)
        if covariance is None and not self.is_exact:
            raise InputError("gamma_1 and gamma_2 are relative to a covariance. Pass covariance too.")
        # Where the support has no column names, a labelled covariance is matched to a Series of means.
        columns = self.layout.columns or (None if isinstance(mean, Mapping) else mean_columns)
        self.covariance = (
            None
            if covariance is None
            else self._read_covariance(covariance, replace(self.layout, columns=columns))
        )
        self._gammas = None if self.is_exact else (self.gamma_1, self.gamma_2)
        if self.points is not None:
            self._moments = StandardMoments(self.points, self.mean, self.covariance, self._gammas)
        freeze_arrays(self)

    def _read_covariance(self, value: ArrayLike, layout: PointLayout) -> Floats:
        dimension, hint = layout.dimension, "Use a WassersteinBall or a DivergenceBall."
        check_limit("The dimension of covariance", dimension, MAX_COVARIANCE_DIMENSION, hint)
        matrix = np.atleast_2d(validate_array("covariance", value))
        if matrix.shape != (dimension, dimension):
            raise InputError(
                f"Expected covariance to have shape {(dimension, dimension)}, got shape {matrix.shape}."
            )
        if np.ndim(value) == 2 and (columns := read_points("covariance", value)[1].columns) is not None:
            # Rows with a default index are in the order of the columns.
            index = list(get_row_index(value)) if get_row_index(value) is not None else None  # type: ignore[arg-type]
            if index is not None and (index != list(range(dimension)) or set(index) == set(columns)):
                matrix = validate_array("covariance", align_rows("covariance", value, columns))
            order = layout.find_column_order("covariance", list(columns))
            matrix = matrix[order][:, order]
        deviation = np.abs(matrix.diagonal()) ** 0.5
        is_constant = deviation <= 1e-14 * np.abs(self.mean)
        unit = np.where(is_constant, np.abs(self.mean) + (self.mean == 0), deviation)
        correlation = matrix / np.outer(unit, unit)
        if np.abs(correlation - correlation.T).max() > _ROUNDING:
            raise InputError("covariance is not symmetric. Check its entries.")
        min_eigenvalue = np.linalg.eigvalsh(correlation)[0]
        if min_eigenvalue < -_ROUNDING:
            raise InputError(
                "covariance is not positive semidefinite: some direction has a negative variance."
            )
        if min_eigenvalue <= _ROUNDING and not self.is_exact:
            raise InputError(
                "covariance is singular, but gamma_1 needs its inverse. Drop a redundant coordinate."
            )
        return matrix

    @property
    def standard(self) -> Floats:
        """The support points in the standard coordinates z that the LPs use, of shape (n_points, d)."""
        return self._get_standard_moments().points

    def _get_standard_moments(self) -> StandardMoments:
        if self.points is None:
            raise InputError(
                f"Expected a finite support for a loss that is given by its values, got {self.support}. "
                "Pass the support points, or write the loss in Pyomo and use dro.worst_case."
            )
        return self._moments

    def create_methods(self) -> ExpectationMethods:
        """See `AmbiguitySet.create_methods`."""
        return MomentMethods(self._get_standard_moments())

    def certify_optimum(self, loss: Floats, optimum: Optimum) -> SetCertificate:
        """See `AmbiguitySet.certify_optimum`."""
        assert self.points is not None
        return certify_moments(self.points, self.mean, self.covariance, self._gammas, loss, optimum)

    def __repr__(self) -> str:
        support = self.support if self.size is None else f"{self.size:,} points"
        conditions = (
            "exact moments" if self.is_exact else f"gamma_1={self.gamma_1:g}, gamma_2={self.gamma_2:g}"
        )
        return f"MomentSet({support}, {conditions})"
