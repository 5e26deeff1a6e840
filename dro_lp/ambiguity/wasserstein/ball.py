"""The Wasserstein ball: the distributions within a transport budget of the samples."""

import copy
import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from dro_lp.ambiguity.certificate import SetCertificate
from dro_lp.ambiguity.protocol import ExpectationMethods
from dro_lp.ambiguity.samples import RowIndex, select_samples
from dro_lp.ambiguity.supports import Box, Polyhedron
from dro_lp.ambiguity.wasserstein.certificate import certify_plan
from dro_lp.ambiguity.wasserstein.methods import WassersteinMethods
from dro_lp.ambiguity.wasserstein.transport_data import TransportData
from dro_lp.core.arrays import Floats, freeze_arrays
from dro_lp.core.errors import InputError
from dro_lp.core.points import PointLayout, read_points
from dro_lp.core.validation import (
    PandasObject,
    get_row_index,
    validate_choice,
    validate_number,
    validate_probabilities,
)
from dro_lp.transport.certificate import RawCost
from dro_lp.transport.cost import METRICS, Cost, MatrixCost, Metric, PointCost, ThresholdCost, read_scale
from dro_lp.transport.plan import Optimum

# A budget within this relative amount of the minimum budget counts as equal to it.
_ROUNDING = 1e-12


class WassersteinBall:
    """The distributions on `support` within Wasserstein distance `radius` of the samples.

    A unit of mass costs `metric(scale · origin, scale · destination) ** order` to move, and the expected cost
    is at most `radius ** order`. With `order=math.inf`, no mass moves further than `radius`.

    Parameters
    ----------
    samples : array-like or data frame, shape (n_samples, d) or (n_samples,)
    radius : float
    support : array-like or data frame of shape (n_points, d), Box or Polyhedron
        The points that can occur. Finitely many points need not include the samples.
    metric : str or callable, default "cityblock"
        A metric name of `scipy.spatial.distance.cdist`, or a function of two points.
    weights : array-like, shape (n_samples,), optional
        The samples' probabilities; uniform by default. A pandas Series is aligned to the samples' index.
    order : float, default 1
        At least 1, or infinity.
    scale : float, array-like of shape (d,), or dict, optional
        The weight of each coordinate.

    Examples
    --------
    >>> ball = dro.WassersteinBall([0, 1], radius=0.5, support=[0, 1, 2])
    >>> dro.WorstCaseExpectation(lambda z: z**2, ball).solve().value
    2.0
    """

    # A ball from `from_cost` has no coordinates.
    samples: Floats | None = None
    points: Floats | None = None
    support: Floats | Box | Polyhedron | None = None
    layout: PointLayout | None = None
    metric: Metric | None = None
    scale: Floats | None = None
    point_index: RowIndex = None
    order = 1.0
    # On a finite support, the ball is {plan: Σ cost · plan ≤ budget}. The nearest points cost `min_budget`.
    cost: Cost | None = None
    min_budget = 0.0
    # The costs before order infinity applies its threshold, and the certificate's own copy of them.
    _base_cost: Cost | None = None
    _raw_cost: RawCost | None = None
    # The smallest radius at which the ball is not empty.
    min_radius = 0.0

    def __init__(
        self,
        samples: ArrayLike,
        radius: float,
        support: ArrayLike | Box | Polyhedron | None = None,
        *,
        metric: Metric = "cityblock",
        weights: ArrayLike | None = None,
        order: float = 1,
        scale: object = None,
    ) -> None:
        if support is None:
            raise InputError(
                "support is missing, and no default is safe. Pass the points that can occur, "
                "dro.Box(lower, upper), dro.Polyhedron(C, d), or dro.Box() for the whole space."
            )
        self.samples, self.layout = read_points("samples", samples)
        self._sample_index = get_row_index(samples)
        self.weights = validate_probabilities("weights", weights, len(self.samples), self._sample_index)
        self.order = math.inf if order == math.inf else validate_number("order", order, low=1)
        self.scale = read_scale(scale, self.layout)
        self.metric = metric if callable(metric) else validate_choice("metric", metric, METRICS)
        if isinstance(support, Box | Polyhedron):
            self.support = support.bind(self.samples, self.layout)
        else:
            self.support = self.points = self.layout.align("support", support)
            self.point_index = get_row_index(support)
            exponent = 1 if self.order == math.inf else self.order
            self._base_cost = cost = PointCost(
                self.samples, self.points, metric, exponent, self.scale, self.layout
            )
            if cost.table is None:
                self._raw_cost = RawCost.from_points(
                    self.samples, self.points, str(metric), exponent, self.scale
                )
            else:
                self._raw_cost = RawCost.from_table(cost.table.matrix, exponent)
        self._initialize_radius(radius)

    @classmethod
    def from_cost(
        cls, cost: ArrayLike, radius: float, *, weights: ArrayLike | None = None
    ) -> WassersteinBall:
        """Create a ball from a matrix of transport costs.

        Parameters
        ----------
        cost : array-like, shape (n_samples, n_points)
            The cost from each sample to each support point. For a pandas DataFrame, a Series of weights is
            aligned to its index, and a Series of losses to its columns.
        radius : float
            The maximum expected cost.
        weights : array-like, shape (n_samples,), optional

        Returns
        -------
        WassersteinBall

        Examples
        --------
        >>> ball = dro.WassersteinBall.from_cost([[0, 2], [1, 0]], radius=0.5)
        >>> dro.WorstCaseExpectation([0, 1], ball).solve().value
        0.75
        """
        ball = cls.__new__(cls)
        ball._base_cost = matrix_cost = MatrixCost(cost)
        ball._raw_cost, ball._sample_index = RawCost.from_table(matrix_cost.matrix), get_row_index(cost)
        ball.point_index = list(cost.columns) if isinstance(cost, PandasObject) else None
        ball.weights = validate_probabilities("weights", weights, matrix_cost.shape[0], ball._sample_index)
        ball._initialize_radius(radius)
        return ball

    def with_radius(self, radius: float) -> WassersteinBall:
        """Return a copy with another radius, which shares this ball's arrays.

        Parameters
        ----------
        radius : float

        Returns
        -------
        WassersteinBall

        Examples
        --------
        >>> dro.WassersteinBall([0, 1], 0.5, [0, 1, 2]).with_radius(2)
        WassersteinBall(2 samples, radius=2, support=3 points)
        """
        ball = copy.copy(self)
        ball._set_radius(radius)
        return ball

    def with_samples(self, rows: ArrayLike | slice, radius: float | None = None) -> WassersteinBall:
        """Return the ball around a subset of the samples, on the same support.

        Parameters
        ----------
        rows : array-like of int or bool, or slice
            The positions of the samples, or a mask.
        radius : float, optional
            This ball's radius by default.

        Returns
        -------
        WassersteinBall

        Examples
        --------
        >>> dro.WassersteinBall([0, 1, 2], 0.5, [0, 1, 2]).with_samples([0, 2]).weights
        array([0.5, 0.5])
        """
        ball = copy.copy(self)
        positions, ball.weights, ball._sample_index = select_samples(rows, self.weights, self._sample_index)
        ball.samples = None if self.samples is None else self.samples[positions]
        if self._base_cost is not None and self._raw_cost is not None:
            ball._base_cost = self._base_cost.select_origins(positions)
            ball._raw_cost = self._raw_cost.select_origins(positions)
        ball._initialize_radius(self.radius if radius is None else radius)
        return ball

    def _initialize_radius(self, radius: float) -> None:
        if self._base_cost is not None:
            minima = self._base_cost.compute_row_minima()
            if self.order == math.inf:
                self.min_radius = float(minima[self.weights > 0].max())
            else:
                self.min_budget = float(self.weights @ minima)
                self.min_radius = self.min_budget ** (1 / self.order)
        self._set_radius(radius)
        freeze_arrays(self)

    def _set_radius(self, radius: float) -> None:
        self.radius = validate_number("radius", radius, low=0)
        exponent = 1 if self.order == math.inf else self.order
        if self.radius > np.finfo(float).max ** (1 / exponent):
            raise InputError(
                f"radius ** order overflows, with radius={self.radius:g} and order={self.order:g}."
            )
        if self.radius < self.min_radius * (1 - _ROUNDING / exponent):
            raise InputError(
                f"The ball is empty: radius={self.radius:g}, but moving the samples onto the support "
                f"takes {self.min_radius:.15g}. Increase radius, or add the samples to support."
            )
        self.cost, self.budget = self._base_cost, max(self.radius**exponent, self.min_budget)
        if self.order == math.inf and self._base_cost is not None:
            self.cost, self.budget = ThresholdCost(self._base_cost, self.radius), 0.0

    @property
    def size(self) -> int | None:
        """The number of support points; None for a continuous support."""
        return None if self.cost is None else self.cost.shape[1]

    def create_methods(self) -> ExpectationMethods:
        """See `AmbiguitySet.create_methods`."""
        if self.cost is None:
            raise InputError(
                f"Expected a finite support for a loss that is given by its values, got {self.support}. "
                "Pass support=points, or write the loss in Pyomo and use dro.worst_case."
            )
        return WassersteinMethods(
            TransportData(self.cost, self.weights, self.radius, self.order, self.budget)
        )

    def certify_optimum(self, loss: Floats, optimum: Optimum) -> SetCertificate:
        """See `AmbiguitySet.certify_optimum`."""
        assert self._raw_cost is not None
        if self.order == math.inf:
            return certify_plan(
                replace(self._raw_cost, threshold=self.radius), self.weights, 0, loss, optimum
            )
        return certify_plan(self._raw_cost, self.weights, self.radius**self.order, loss, optimum)

    def __repr__(self) -> str:
        support = self.support if self.size is None else f"{self.size:,} points"
        return f"WassersteinBall({len(self.weights):,} samples, radius={self.radius:g}, support={support})"
