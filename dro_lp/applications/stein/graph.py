"""The data of a graph Stein discrepancy, and the solution for one coordinate of the test function."""

from dataclasses import dataclass
from typing import NamedTuple

from dro_lp.core.arrays import Floats, Ints, freeze_arrays


@dataclass(frozen=True, eq=False)
class SteinGraph:
    """Distinct points with their weights and scores, the box that contains them, and the edges.

    `factors` are c₁, c₂ and c₃, which bound the test function, its gradient, and the gradient's Lipschitz
    constant.
    """

    points: Floats
    weights: Floats
    scores: Floats
    lower: Floats
    upper: Floats
    edges: Ints
    factors: tuple[float, float, float]

    def __post_init__(self) -> None:
        freeze_arrays(self)


class Multipliers(NamedTuple):
    """Lagrange multipliers of one coordinate's constraints on an edge (a, b), and on a face at distance t.

    `difference[edge]` is the total multiplier of g_a − g_b. It is kept as a total because its three parts
    are large and cancel on a short edge. `taylor[edge, e]` is the part from g_a − g_b − G_e · (x_a − x_b),
    `gradient[edge, k]` multiplies G_ak − G_bk, and `face[point, finite face]` multiplies g_i − G_ij t.
    """

    difference: Floats
    taylor: Floats
    gradient: Floats
    face: Floats


class CoordinateSolution(NamedTuple):
    """One coordinate's optimum, its test function at each point, and the multipliers that prove it."""

    value: float
    g: Floats
    gradient: Floats
    multipliers: Multipliers
