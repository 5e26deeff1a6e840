"""A worst case at fixed decisions, and the worst CVaR from worst expectations."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

import numpy as np

from dro_lp.core.arrays import Floats, Ints
from dro_lp.core.report import Records, Report
from dro_lp.modeling.scalar_minimization import Tangent, minimize_convex_scalar

# The fraction of the gain that a distribution may miss where the supremum is not attained.
LIMIT_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class WorstCaseSolution:
    """The largest risk of the signed loss, which is `losses` at `points`, with a primal and a dual witness.

    The primal witness is `weights`; on a continuous support, point k came from sample `sources[k]`. The dual
    witness is `multiplier` (None without a radius, NaN if unknown), the `threshold` of a CVaR, and any other
    `duals`. `magnitudes` holds the sum of the absolute terms of each loss, if that exceeds the loss.
    """

    value: float
    multiplier: float | None
    points: Floats
    weights: Floats
    losses: Floats
    sources: Ints | None = None
    attained: bool = True
    threshold: float | None = None
    duals: tuple[Floats, ...] = ()
    magnitudes: Floats | None = None


# The threshold and the level of a CVaR, or None for an expectation.
type Tail = tuple[float, float] | None


def apply_tail(losses: Floats, tail: Tail) -> Floats:
    """Return the Rockafellar-Uryasev function of `losses`."""
    return losses if tail is None else tail[0] + np.maximum(losses - tail[0], 0) / (1 - tail[1])


def maximize_risk(
    maximize: Callable[[Tail], WorstCaseSolution], level: float | None, precision: float = 1e-11
) -> WorstCaseSolution:
    """Return the worst expectation, or with `level` the worst CVaR.

    `maximize(tail)` maximizes the expectation of `apply_tail(loss, tail)`, and returns the plain `losses`.
    The worst CVaR is its minimum over the threshold, attained by mixing the distributions on both sides.
    """
    expectation = maximize(None)
    if level is None:
        return expectation

    def compute_tangent(threshold: float) -> Tangent[WorstCaseSolution]:
        solution = replace(maximize((threshold, level)), threshold=threshold)
        in_tail = solution.losses > threshold
        excess = solution.weights[in_tail] @ (solution.losses[in_tail] - threshold) / (1 - level)
        slope = 1 - solution.weights[in_tail].sum() / (1 - level)
        return Tangent(threshold, float(threshold - start + excess), float(slope), solution)

    order = np.argsort(expectation.losses)
    quantiles = np.searchsorted(np.cumsum(expectation.weights[order]), [level, 0.25, 0.75])
    start, low, high = expectation.losses[order[np.minimum(quantiles, len(order) - 1)]].tolist()
    step = high - low or abs(expectation.value - start) or abs(start) or 1.0
    tangent = compute_tangent(start)
    bracket, step = {tangent.slope < 0: tangent}, step if tangent.slope < 0 else -step
    while len(bracket) < 2:
        tangent, step = compute_tangent(start + step), 4 * step
        bracket[tangent.slope < 0] = tangent
    best, mixture = minimize_convex_scalar(compute_tangent, bracket[True], bracket[False], precision)
    (left_share, left), (right_share, right) = mixture
    if left.sources is None or right.sources is None:
        return replace(best.maximizer, weights=left_share * left.weights + right_share * right.weights)
    return replace(
        best.maximizer,
        points=np.vstack((left.points, right.points)),
        weights=np.concatenate((left_share * left.weights, right_share * right.weights)),
        losses=np.concatenate((left.losses, right.losses)),
        sources=np.concatenate((left.sources, right.sources)),
        attained=(left.attained or left_share == 0) and right.attained,
    )


@dataclass(frozen=True, eq=False, repr=False)
class Distribution(Report):
    """A worst-case distribution, as returned by a block's `distribution()`.

    Attributes
    ----------
    points : ndarray of shape (n,) or (n, d)
        The atoms. On a finite support they are the support points, in order.
    weights, losses : ndarray of shape (n,)
        The probability of each atom, and the user's function there.
    attained : bool
        False if the supremum is a limit, which this distribution approaches with a small mass far away.
    columns : tuple
        The names of the coordinates.

    Examples
    --------
    >>> block = dro.worst_case(dro.WassersteinBall([1, 3], 0.5, dro.Box(0, 4)), lambda xi: abs(xi - 1))
    >>> distribution = block.distribution()
    >>> float(distribution.weights @ distribution.losses)
    1.5
    """

    points: Floats
    weights: Floats
    losses: Floats
    attained: bool
    columns: tuple[Hashable, ...]

    def records(self) -> Records:
        """Return a table of the atoms with positive weight.

        Examples
        --------
        >>> block = dro.worst_case(dro.WassersteinBall([1], 9, dro.Box(0, 4)), lambda xi: 2 * xi)
        >>> block.distribution().records()[0]["loss"]
        8.0
        """
        table = np.column_stack((self.points, self.weights, self.losses))[self.weights > 0]
        return Records((*self.columns, "weight", "loss"), table.tolist())  # type: ignore[arg-type]

    def sections(self) -> list[str | Records]:
        records = self.records()
        heading = f"A worst-case distribution on {len(records):,} point(s)."
        if not self.attained:
            heading += (
                " The supremum is a limit, which it approaches with a small mass on a recession direction."
            )
        return [heading, records.head(), *([f"... and {len(records) - 10:,} more"] * (len(records) > 10))]
