"""Both bounds at many radii. Each solve is warm-started from the previous ones."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.core.parallel import parallel_map
from dro_lp.core.report import Records
from dro_lp.core.validation import validate_array
from dro_lp.ope.bellman.fixed_point import FixedPoint
from dro_lp.ope.evaluator import Evaluator
from dro_lp.ope.robust_mdp import SIGN

# Radii are solved in batches of this size, so that the results do not depend on the number of workers.
_BATCH_SIZE = 32


def sweep_radii(evaluator: Evaluator, radii: Iterable[float], workers: int | None) -> Records:
    given = validate_array("radii", list(radii), ndim=[1], low=0)
    distinct, index = np.unique(given, return_inverse=True)
    starts = range(0, len(distinct), _BATCH_SIZE)
    batches = [(bound_type, distinct[start : start + _BATCH_SIZE]) for bound_type in SIGN for start in starts]
    solve_batch = partial(_solve_batch, evaluator, 1.0 * (evaluator.data.sample_counts > 0))
    results = parallel_map(solve_batch, batches, workers, "Sweeping the radius")
    lower, upper = np.reshape([value for batch in results for value in batch], (2, -1))
    return Records.from_columns(radius=given, lower=lower[index], upper=upper[index])


def _solve_batch(evaluator: Evaluator, unit_budget: Floats, batch: tuple[str, Floats]) -> list[float]:
    return sweep_bound(evaluator, batch[0], unit_budget, batch[1].tolist())


def sweep_bound(
    evaluator: Evaluator, bound_type: str, unit_budget: Floats, multiples: Sequence[float]
) -> list[float]:
    """Return one certified bound at each of the increasing, distinct `multiples` of `unit_budget`."""

    def iterate_points() -> Iterator[FixedPoint]:
        history: list[tuple[float, Floats]] = []
        point: FixedPoint | None = None
        for multiple in multiples:
            warm_start = point and replace(point, values=_extrapolate_values(history, multiple))
            point = evaluator.solve(bound_type, multiple * unit_budget, warm_start)
            history = [*history[-2:], (multiple, point.values)]
            yield point.release_memory()

    return [certificate.value for certificate in evaluator.certify_all(bound_type, iterate_points())]


def _extrapolate_values(history: Sequence[tuple[float, Floats]], multiple: float) -> Floats:
    """Evaluate the polynomial through the last solutions, unless `multiple` is far outside their range."""
    if multiple - history[-1][0] > 2 * (history[-1][0] - history[0][0]):
        return history[-1][1]
    weights = [math.prod((multiple - y) / (x - y) for y, _ in history if y != x) for x, _ in history]
    return np.array(weights) @ [values for _, values in history]
