"""Divergence balls: the reweightings of the samples that are close to the nominal weights."""

import copy

import numpy as np
from numpy.typing import ArrayLike

from dro_lp.ambiguity.certificate import SetCertificate
from dro_lp.ambiguity.divergence.certificate import certify_distribution
from dro_lp.ambiguity.divergence.methods import DivergenceMethods
from dro_lp.ambiguity.divergence.phi import DivergenceData
from dro_lp.ambiguity.protocol import ExpectationMethods
from dro_lp.ambiguity.samples import select_samples
from dro_lp.core.arrays import Floats, freeze_arrays
from dro_lp.core.points import read_points
from dro_lp.core.validation import get_row_index, validate_choice, validate_number, validate_probabilities
from dro_lp.transport.plan import Optimum

DIVERGENCES = ("kl", "chi2", "total_variation")


class DivergenceBall(DivergenceData):
    """The distributions p on the samples whose divergence from the weights w is at most `radius`.

    Parameters
    ----------
    samples : array-like or data frame, shape (n_samples, d) or (n_samples,)
    radius : float
    divergence : {"kl", "chi2", "total_variation"}, default "kl"
        `Σ p ln(p / w)`, `Σ (p − w)² / w` or `Σ |p − w| / 2`. Only total variation can give probability to a
        sample of weight 0.
    weights : array-like, shape (n_samples,), optional
        Uniform by default. A pandas Series is aligned to the samples' index.

    Examples
    --------
    >>> ball = dro.DivergenceBall([0, 1], radius=0.25, divergence="total_variation")
    >>> dro.WorstCaseExpectation([0, 1], ball).solve().value
    0.75
    """

    def __init__(
        self, samples: ArrayLike, radius: float, divergence: str = "kl", *, weights: ArrayLike | None = None
    ) -> None:
        self.samples, self.layout = read_points("samples", samples)
        self.point_index = get_row_index(samples)
        self.radius = validate_number("radius", radius, low=0)
        self.divergence = validate_choice("divergence", divergence, DIVERGENCES)
        self._set_weights(validate_probabilities("weights", weights, len(self.samples), self.point_index))

    def _set_weights(self, weights: Floats) -> None:
        self.weights = weights
        self.support_indices = np.flatnonzero(weights) if self.is_smooth else np.arange(len(weights))
        freeze_arrays(self)

    def with_radius(self, radius: float) -> DivergenceBall:
        """Return a copy with another radius, which shares this ball's arrays.

        Parameters
        ----------
        radius : float

        Returns
        -------
        DivergenceBall

        Examples
        --------
        >>> dro.DivergenceBall([0, 1], 0.1).with_radius(0.2)
        DivergenceBall(2 samples, radius=0.2, divergence='kl')
        """
        ball = copy.copy(self)
        ball.radius = validate_number("radius", radius, low=0)
        return ball

    def with_samples(self, rows: ArrayLike | slice, radius: float | None = None) -> DivergenceBall:
        """Return the ball around a subset of the samples.

        Parameters
        ----------
        rows : array-like of int or bool, or slice
            The positions of the samples, or a mask.
        radius : float, optional
            This ball's radius by default.

        Returns
        -------
        DivergenceBall

        Examples
        --------
        >>> dro.DivergenceBall([0, 1, 2], 0.1).with_samples([0, 2]).weights
        array([0.5, 0.5])
        """
        ball = self.with_radius(self.radius if radius is None else radius)
        positions, weights, ball.point_index = select_samples(rows, self.weights, self.point_index)
        ball.samples = self.samples[positions]
        ball._set_weights(weights)
        return ball

    @property
    def points(self) -> Floats:
        """The support points, which are the samples."""
        return self.samples

    @property
    def size(self) -> int:
        """The number of support points."""
        return len(self.samples)

    def create_methods(self) -> ExpectationMethods:
        """See `AmbiguitySet.create_methods`."""
        return DivergenceMethods(self)

    def certify_optimum(self, loss: Floats, optimum: Optimum) -> SetCertificate:
        """See `AmbiguitySet.certify_optimum`."""
        return certify_distribution(self.divergence, self.weights, self.radius, loss, optimum)

    def __repr__(self) -> str:
        return (
            f"DivergenceBall({self.size:,} samples, radius={self.radius:g}, divergence={self.divergence!r})"
        )
