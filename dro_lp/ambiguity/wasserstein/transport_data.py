"""The input of the methods for a Wasserstein ball on a finite support."""

from dataclasses import dataclass

from dro_lp.core.arrays import Floats
from dro_lp.transport.cost import Cost


@dataclass(frozen=True, eq=False)
class TransportData:
    """The plans with row sums `weights` and `Σ cost · plan ≤ budget`.

    `budget` is `radius ** order`. For order infinity it is 0, and `cost` is a `ThresholdCost`.
    """

    cost: Cost
    weights: Floats
    radius: float
    order: float
    budget: float
