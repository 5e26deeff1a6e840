"""Attribute the width of the interval to the state-action pairs.

The difference g between the two bounds' values satisfies g = local + P g, where P is the nominal kernel,
which stops at an unobserved pair. So the width is exactly Σ occupancy · local over the pairs, and an
unobserved pair accounts for everything that follows it.
"""

from dataclasses import dataclass

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.ope.bellman.fixed_point import compute_occupancies
from dro_lp.ope.bellman.kernel import NO_FLOWS, Kernel
from dro_lp.ope.methods import BoundProblem


@dataclass(frozen=True)
class Attribution:
    """The width due to each state-action index, and to an estimated start."""

    pairs: Floats
    start: float


def attribute_width(lower: BoundProblem, upper: BoundProblem) -> Attribution:
    low, high, mdp = lower.solve_fixed_point(), upper.solve_fixed_point(), lower.evaluator.mdp
    nominal = Kernel(mdp, "upper", NO_FLOWS)
    width, start = np.zeros((mdp.state_count, len(mdp.actions))), 0.0
    for step, occupancy in enumerate(compute_occupancies([nominal] * len(low.kernels), low.solver)):
        low_values, high_values = low.next_values[step], high.next_values[step]
        low_kernel, high_kernel = low.kernels[step], high.kernels[step]
        difference = high_kernel.apply_by_pair(high_values) - low_kernel.apply_by_pair(low_values)
        propagated = nominal.apply_by_pair(high_values) - nominal.apply_by_pair(low_values)
        width += occupancy[:, None] * (difference - propagated)
        if mdp.estimates_start:
            difference = high_kernel.apply(high_values) - low_kernel.apply(low_values)
            start += occupancy[-1] * (difference - nominal.build_matrix() @ (high_values - low_values))[-1]
    return Attribution(width[: len(lower.evaluator.policy)].ravel(), float(start))
