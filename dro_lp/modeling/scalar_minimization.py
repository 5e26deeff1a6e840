"""Minimising a convex function of one variable by intersecting its tangents."""

from collections.abc import Callable
from dataclasses import dataclass

from dro_lp.core.errors import SolveError

_MAX_ITERATIONS = 300


@dataclass(frozen=True)
class Tangent[T]:
    """A minorant through `(argument, value)`, and the `maximizer` of the inner problem that defines it."""

    argument: float
    value: float
    slope: float
    maximizer: T

    def evaluate(self, argument: float) -> float:
        return self.value + self.slope * (argument - self.argument)


def minimize_convex_scalar[T](
    compute_tangent: Callable[[float], Tangent[T]], left: Tangent[T], right: Tangent[T], precision: float
) -> tuple[Tangent[T], list[tuple[float, T]]]:
    """Return the tangent at the minimum, and the mixture of two maximizers whose slope is 0.

    Requires `left.slope < 0 ≤ right.slope`. Each iteration evaluates the intersection of the two, which
    terminates finitely for a piecewise-linear function.
    """
    for _ in range(_MAX_ITERATIONS):
        step = (left.value - right.evaluate(left.argument)) / (right.slope - left.slope)
        tangent = compute_tangent(left.argument + max(step, 0))
        lower_bound = right.evaluate(tangent.argument)
        is_repeated = tangent.argument in (left.argument, right.argument)
        left, right = (tangent, right) if tangent.slope < 0 else (left, tangent)
        if is_repeated or tangent.value - lower_bound <= precision * abs(lower_bound):
            shares = right.slope / (right.slope - left.slope), left.slope / (left.slope - right.slope)
            return tangent, [(shares[0], left.maximizer), (shares[1], right.maximizer)]
    raise SolveError("The search for the worst case did not converge. Rescale the loss or the samples.")
