"""Balls with the radius that the user gave. They make no coverage claim."""

import numpy as np

from dro_lp.core import validation
from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError
from dro_lp.core.labels import Labels, format_labels
from dro_lp.ope.inputs.coercion import TabularInput, format_source
from dro_lp.ope.inputs.evaluation_data import resolve_state_values
from dro_lp.ope.intervals.estimand import Estimand
from dro_lp.ope.intervals.method import IntervalMethod, IntervalPlan
from dro_lp.ope.robust_mdp import SIGN


class GivenRadiusMethod(IntervalMethod):
    def plan_interval(self, value: Estimand, alpha: float) -> IntervalPlan:
        data = value.evaluator.data
        assert data.arguments.radius is not None
        budget = resolve_budget(data.arguments.radius, data.space.named, data.sample_counts)
        return IntervalPlan(dict.fromkeys(SIGN, budget))


def resolve_budget(radius: TabularInput, states: Labels, sample_counts: Floats) -> Floats:
    """Return each ball's budget. A state without data has none, and an estimated start gets the largest."""
    has_data = sample_counts > 0
    if isinstance(radius, np.ndarray) and radius.ndim == 0:
        return validation.validate_number("radius", radius, low=0) * has_data
    radii = resolve_state_values("radius", radius, states, np.nan)
    missing = np.flatnonzero(np.isnan(radii) & has_data[: len(states)])
    if len(missing):
        source = format_source("radius", radius)
        raise InputError(f"{source} has no entry for the state(s) {format_labels(states.take(missing))}.")
    radii = np.nan_to_num(radii)
    return np.append(radii, np.full(len(has_data) - len(states), radii.max())) * has_data
