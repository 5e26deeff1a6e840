"""The interval. With W_t the product of π / π_b up to step t, and any function V, an episode's

    Y = Σ_t γ^t (W_t r_t + (W_{t−1} − W_t) V_t(s_t))

has the target's return as its mean, whatever the state omits. Each bound is the tighter of two:

- V is the fitted value. The margin adds the effect of an unseen episode with the largest logged weight and
  an extreme return. This bound is dropped if the weights average significantly less than 1.
- V is the extreme possible return, which imposes E[W] = 1. Y is then bounded on that side, so unseen large
  weights, and target actions that the logging policy never takes, can only make the bound conservative. The
  bound is by empirical likelihood, which a single very large weight barely moves.

The return after an episode is cut off is at its extreme in both.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.core.verification import Check
from dro_lp.mdp.transition_counts import NO_SUCCESSOR
from dro_lp.ope.estimate import PointEstimate
from dro_lp.ope.inputs.arguments import Guarantee
from dro_lp.ope.inputs.evaluation_data import EvaluationData
from dro_lp.ope.inputs.policies import PolicySource
from dro_lp.ope.intervals.anytime import compute_pointwise_alpha
from dro_lp.ope.intervals.clusters import ClusterSums
from dro_lp.ope.intervals.doubly_robust.empirical_likelihood import Histogram
from dro_lp.ope.intervals.doubly_robust.episodes import Episodes, Steps
from dro_lp.ope.intervals.doubly_robust.value_model import ValueModel
from dro_lp.ope.intervals.errors import IntervalRefusedError
from dro_lp.ope.intervals.method import Bounds
from dro_lp.ope.intervals.reward_range import check_inferred_range

# The significance levels at which the mean weight differs from 1.
_DEFICIT_ALPHA, _EXCESS_ALPHA = 0.003, 0.0005
# Propensities that were rounded for saving can cause this much excess.
_EXCESS_TOLERANCE = 0.02


class _Column(IntEnum):
    """The sums that are accumulated for each policy."""

    ESTIMATE = 0
    FITTED_LOWER = 1
    FITTED_UPPER = 2
    EXTREME_LOWER = 3
    EXTREME_UPPER = 4
    EXCESS_WEIGHT = 5
    CUT_OFF_WEIGHT = 6


_FITTED = {-1.0: _Column.FITTED_LOWER, 1.0: _Column.FITTED_UPPER}
_EXTREME = {-1.0: _Column.EXTREME_LOWER, 1.0: _Column.EXTREME_UPPER}
# Σ sign × return, as (policy index, sign) pairs.
type _SignedSum = tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class WeightDiagnostics:
    """`missing_weight` is 1 − the mean weight if that is significant, and otherwise 0."""

    mean_weight: float
    missing_weight: float
    cut_off_weight: float
    max_weight: float
    checks: Sequence[Check]


class DoublyRobustEstimator:
    """Estimates the value of `policies[0]`, minus that of `policies[1]` if there are two."""

    def __init__(self, data: EvaluationData, policies: Sequence[Floats | PolicySource]) -> None:
        check_inferred_range(data)
        self.data, self._episodes = data, Episodes(data)
        self._return_range = {sign: float(self._episodes.bound_returns(sign, 1)[0]) for sign in (-1.0, 1.0)}
        self._signs = (1.0, -1.0)[: len(policies)]
        models = [ValueModel(self._episodes, policy) for policy in policies]
        # The last column counts episodes.
        self._totals = np.zeros(len(policies) * len(_Column) + 1)
        self._sums = ClusterSums(data.arguments.log, len(self._totals))
        # The range of γ^t W_t for each policy, and then for their difference.
        self._weight_range = np.zeros((len(policies) + 1, 2))
        # For each bound that is needed, the distance of each episode's Y from its extreme.
        sums: list[_SignedSum] = [((index, sign),) for index in range(len(policies)) for sign in (-1.0, 1.0)]
        sums += [((0, sign), (1, -sign)) for sign in (-1.0, 1.0) if len(policies) > 1]
        self._shortfalls: dict[_SignedSum, Histogram] = {signed: Histogram() for signed in sums}
        for steps in self._episodes.iterate_steps():
            batch = steps.rows.batch
            parts = [self._compute_columns(steps, *pair) for pair in zip(policies, models, strict=True)]
            weights = [weight for _, weight in parts]
            for extent, weight in zip(self._weight_range, (*weights, weights[0] - weights[-1]), strict=True):
                extent[:] = min(extent[0], weight.min()), max(extent[1], weight.max())
            first_rows = np.flatnonzero(steps.step == 0)
            for signed, histogram in self._shortfalls.items():
                summand = sum(sign * parts[index][0][_EXTREME[sign]] for index, sign in signed)
                shortfall = self._get_maximum(signed) - np.add.reduceat(summand, first_rows)
                histogram.add(shortfall, batch.count[first_rows])
            columns = np.array([*(x for part, _ in parts for x in part), steps.step == 0]) * batch.count
            self._totals += columns.sum(axis=1)
            self._sums.add(batch, list(columns), columns[-1])
        self.diagnostics = [self._diagnose_weights(index) for index in range(len(policies))]

    def _compute_columns(
        self, steps: Steps, policy: Floats | PolicySource, model: ValueModel
    ) -> tuple[list[Floats], Floats]:
        """Return each row's summand of every `_Column`, and its discounted weight."""
        episodes, rows, step = self._episodes, steps.rows, steps.step
        step_count = int(step.max()) + 2
        discounts = (episodes.discount ** np.arange(step_count))[step]
        previous, weight = (
            discounts * x for x in steps.compute_weights(episodes.compute_ratios(policy, rows))
        )
        reward, decrement = weight * steps.reward, previous - weight
        cut_off = episodes.discount * weight * steps.is_cut_off
        fitted = reward + decrement * model.predict(steps, rows.state, step)
        next_state = np.where(rows.next_state == NO_SUCCESSOR, rows.state, rows.next_state)
        extremes = [episodes.bound_returns(sign, step_count) for sign in (-1.0, 1.0)]
        remaining = episodes.sum_discounts(episodes.count_remaining_steps(step_count))
        remaining /= remaining[0]
        columns = [
            fitted + cut_off * model.predict(steps, next_state, step + 1),
            *(fitted + cut_off * extreme[step + 1] for extreme in extremes),
            *(reward + decrement * extreme[step] + cut_off * extreme[step + 1] for extreme in extremes),
            -decrement * remaining[step],
            cut_off * remaining[step + 1],
        ]
        return columns, weight

    def _summarize(self, terms: Sequence[tuple[int, _Column, float]], alpha: float) -> tuple[float, float]:
        """Return the mean and margin of a sum of (policy index, column, coefficient) terms."""
        coefficients, episode_count = np.zeros(len(self._totals)), self._totals[-1]
        for index, column, coefficient in terms:
            coefficients[index * len(_Column) + column] = coefficient
        mean = float(coefficients @ self._totals / episode_count)
        coefficients[-1] = -mean
        return mean, self._sums.compute_variance(coefficients).compute_margin(alpha) / float(episode_count)

    def _diagnose_weights(self, index: int) -> WeightDiagnostics:
        terms = [(index, _Column.EXCESS_WEIGHT, 1.0)]
        excess, margin = self._summarize(terms, _DEFICIT_ALPHA)
        checks = [
            Check("the importance weights average at least 1", max(-excess, 0), margin + 1e-9),
            Check(
                "the importance weights average at most 1",
                max(excess, 0),
                self._summarize(terms, _EXCESS_ALPHA)[1] + _EXCESS_TOLERANCE,
            ),
        ]
        cut_off_weight, _ = self._summarize([(index, _Column.CUT_OFF_WEIGHT, 1.0)], _DEFICIT_ALPHA)
        max_weight = float(self._weight_range[index, 1])
        return WeightDiagnostics(
            1 + excess, 0 if checks[0].ok else -excess, cut_off_weight, max_weight, checks
        )

    def _convert(self, value: float, is_difference: bool) -> float:
        """Convert a return without the reward offset to the reported units."""
        data = self.data
        offset = 0 if is_difference or not data.rewards.offset else data.rewards.offset * data.total_weight
        return data.scale * (value + offset)

    def _estimate_return(self, index: int) -> float:
        mean, _ = self._summarize([(index, _Column.ESTIMATE, 1.0)], 0.5)
        return min(max(mean, self._return_range[-1.0]), self._return_range[1.0])

    def compute_estimate(self) -> PointEstimate:
        estimate = sum(sign * self._estimate_return(index) for index, sign in enumerate(self._signs))
        imputed_share = max(min(x.missing_weight + x.cut_off_weight, 1.0) for x in self.diagnostics)
        return PointEstimate(self._convert(estimate, len(self._signs) > 1), imputed_share)

    def compute_bounds(self, policy_count: int = 1) -> Bounds:
        """Return one of `policy_count` simultaneous intervals.

        The bounds on a difference are intersected with the difference of the two policies' bounds.
        """
        arguments = self.data.arguments
        alpha = arguments.alpha / policy_count
        if arguments.guarantee is Guarantee.ANYTIME:
            alpha = compute_pointwise_alpha(alpha, arguments.log.rows)
        for diagnostics in self.diagnostics:
            if not diagnostics.checks[1].ok:
                raise IntervalRefusedError(
                    f"The importance weights average {diagnostics.mean_weight:.3g}, but with correct "
                    "probabilities they average at most 1. Check that the propensity and target_probability "
                    "columns hold the probability of the logged action."
                )
        bounds = []
        for direction in -1.0, 1.0:
            signed = tuple((index, direction * sign) for index, sign in enumerate(self._signs))
            bound = sum(self._bound_sum((term,), alpha) for term in signed)
            if len(signed) > 1:
                bound = min(bound, self._bound_sum(signed, alpha))
            bounds.append(self._convert(direction * bound, len(signed) > 1))
        return Bounds(*bounds)

    def _get_maximum(self, signed: _SignedSum) -> float:
        return sum(sign * self._return_range[sign] for _, sign in signed)

    def _bound_sum(self, signed: _SignedSum, alpha: float) -> float:
        """Return an upper bound on the sum."""
        unseen_share = math.log(2 / alpha) / self._totals[-1]
        estimate = sum(sign * self._estimate_return(index) for index, sign in signed)
        _, margin = self._summarize([(index, _EXTREME[sign], sign) for index, sign in signed], alpha)
        maximum = self._get_maximum(signed)
        bound = maximum - self._shortfalls[signed].bound_mean(alpha, margin, maximum - estimate)
        if not any(self.diagnostics[index].missing_weight for index, _ in signed):
            mean, margin = self._summarize([(index, _FITTED[sign], sign) for index, sign in signed], alpha)
            index, sign = signed[0]
            residuals = np.array([*self._return_range.values()]) - self._estimate_return(index)
            influence = (
                sign * np.outer(self._weight_range[index if len(signed) == 1 else -1], residuals)
            ).max()
            bound = min(bound, mean + math.hypot(margin, unseen_share * influence))
        # The two estimators differ, so with heavy-tailed weights one's bound can exclude the other's mean.
        return float(max(bound, estimate))
