"""The conditions under which a reward range that was inferred from the log supports a coverage claim."""

import numpy as np

from dro_lp.core.arrays import Floats, divide_or_zero
from dro_lp.mdp.transition_counts import LoggedRewards
from dro_lp.ope.inputs.evaluation_data import EvaluationData
from dro_lp.ope.inputs.statistics import TransitionStatistics
from dro_lp.ope.intervals.errors import IntervalRefusedError

MIN_EFFECTIVE_ROWS = 1_000
# The tails are light if no single row contributes more than this share of the rewards' variance.
MAX_VARIANCE_SHARE = 0.05
MIN_PAIR_ROWS, MAX_LOW_COUNT_OCCUPANCY = 10, 0.01


def check_inferred_range(data: EvaluationData, pair_occupancy: Floats | None = None) -> None:
    """Raise unless the rewards are 0 and 1, or the log is large and light-tailed.

    `pair_occupancy` sums to 1. It is None for an estimator that pools all pairs.
    """
    assumption, name = data.rewards.inferred_assumption, data.arguments.rewards_name
    if assumption is None or data.arguments.reward_range == "logged":
        return
    if cause := _find_objection(data.statistics, data.rewards.bounds is not None, pair_occupancy):
        raise IntervalRefusedError(
            f"The log suggests that {assumption}, but {cause}, so it may have missed other {name}. Pass "
            f'reward_range=(lo, hi) or {name}=, or confirm the inferred range with reward_range="logged".'
        )


def _find_objection(statistics: TransitionStatistics, is_range: bool, occupancy: Floats | None) -> str | None:
    parts, row_counts = (statistics.observed, statistics.censored), statistics.row_counts
    count = np.concatenate([part.count for part in parts])
    columns = zip(*(vars(part.rewards).values() for part in parts), strict=True)
    rewards = LoggedRewards(*map(np.concatenate, columns))
    low, high = rewards.low.min(), rewards.high.max()
    if low == high:
        return "every logged value is the same"
    # Within [0, 1], Σ r (1 − r) is zero only if every reward is 0 or 1.
    interior = count @ (rewards.mean * (1 - rewards.mean)) - rewards.squares.sum()
    is_binary = (low, high) == (0, 1) and interior <= 1e-12 * count.sum()
    if is_binary and is_range:
        return None
    effective_rows = count.sum()
    if occupancy is not None:
        if (share := occupancy[row_counts < MIN_PAIR_ROWS].sum()) > MAX_LOW_COUNT_OCCUPANCY:
            return f"{share:.1%} of the policy's occupancy is on pairs with under {MIN_PAIR_ROWS} rows"
        effective_rows = 1 / (divide_or_zero(occupancy**2, row_counts).sum() or 1 / effective_rows)
    if is_binary:
        return None
    if round(effective_rows) < MIN_EFFECTIVE_ROWS:
        return f"its effective sample size is {effective_rows:,.0f} rows, under {MIN_EFFECTIVE_ROWS:,}"
    mean = count @ rewards.mean / count.sum()
    share = max(high - mean, mean - low) ** 2 / (count @ (rewards.mean - mean) ** 2 + rewards.squares.sum())
    if share > MAX_VARIANCE_SHARE:
        return f"they are heavy-tailed (one row contributes {share:.0%} of their variance)"
    return None
