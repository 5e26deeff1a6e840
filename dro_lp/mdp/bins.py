"""The labels of a binned state column."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Self

# The bin edges of each state column, or None for a column that is not binned.
type StateColumns = Mapping[str, tuple[float, ...] | None]


class Bin(str):
    """The label of the interval [left, right): a string that also has the interval's edges.

    Attributes
    ----------
    left, right : float
        The edges. The first bin's `left` and the last bin's `right` are infinite.
    mid : float
        The midpoint, which is always finite. An unbounded bin counts as wide as its neighbour; if there is
        only one edge, it counts as 1 wide.

    Examples
    --------
    >>> log = dro.read_log({"state": [5, 15, 25], "action": [0, 0, 0]}, bins=[10, 20])
    >>> [(label, label.left, label.mid) for label in log.states]
    [('[-inf, 10)', -inf, 5.0), ('[10, 20)', 10.0, 15.0), ('[20, inf)', 20.0, 25.0)]
    """

    left: float
    right: float
    mid: float

    def __new__(cls, left: float, right: float, mid: float) -> Self:
        left, right = float(left), float(right)
        edges = (int(edge) if edge.is_integer() else edge for edge in (left, right))
        label = super().__new__(cls, "[{}, {})".format(*edges))
        label.left, label.right, label.mid = left, right, mid
        return label

    def __reduce__(self) -> tuple[type[Self], tuple[float, float, float]]:
        return type(self), (self.left, self.right, self.mid)


def make_bin_labels(edges: Sequence[float]) -> list[Bin]:
    """Return the label of each index that `searchsorted(edges, value, "right")` can return."""
    if not edges:
        return [Bin(-math.inf, math.inf, 0.0)]
    widths = [right - left for left, right in pairwise(edges)] or [1.0]
    finite = pairwise([edges[0] - widths[0], *edges, edges[-1] + widths[-1]])
    bounds = pairwise([-math.inf, *edges, math.inf])
    return [Bin(*bound, (left + right) / 2) for bound, (left, right) in zip(bounds, finite, strict=True)]
