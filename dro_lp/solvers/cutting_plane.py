"""A supporting plane of a convex function of some of a model's variables."""

from typing import NamedTuple

from dro_lp.core.arrays import Floats


class CuttingPlane(NamedTuple):
    """The cut `bound ≥ (fixed + θ · per_radius) · (1, variables)`, valid at every radius θ.

    A violation of at most `tolerance` counts as satisfied. A feasibility cut has 0 in place of `bound`.
    """

    fixed: Floats
    per_radius: Floats
    tolerance: float = 0.0
    is_feasibility_cut: bool = False

    def compute_coefficients(self, radius: float) -> Floats:
        return self.fixed + radius * self.per_radius
