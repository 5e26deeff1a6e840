"""Simultaneous intervals for several policies."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dro_lp.core.arrays import Floats, divide_or_zero
from dro_lp.core.errors import InputError
from dro_lp.core.limits import MAX_ARRAY_ENTRIES
from dro_lp.core.progress import track_progress
from dro_lp.core.report import Records
from dro_lp.ope.estimate import compute_estimate
from dro_lp.ope.evaluator import Evaluator
from dro_lp.ope.inputs.arguments import Guarantee
from dro_lp.ope.inputs.coercion import TabularLike
from dro_lp.ope.inputs.policies import PolicyInput, read_policy_argument
from dro_lp.ope.interval_report import Interval
from dro_lp.ope.intervals.doubly_robust.estimator import DoublyRobustEstimator
from dro_lp.ope.intervals.influence import Term, compute_scores
from dro_lp.ope.policy_interval import PolicyInterval
from dro_lp.ope.policy_set import PolicySet
from dro_lp.ope.robust_mdp import SIGN

_DRAW_COUNT, _SEED = 20_000, 0
# Below this many draws in the tail, the simulated quantile is too noisy, and Bonferroni's is used.
_MIN_TAIL_DRAWS = 100
# The share of the level that is reserved for the errors of the joint normal law and of its simulation.
_RESERVED_SHARE = 0.2


def rank_policies[Name](
    policy_set: PolicySet, policies: Mapping[Name, TabularLike], *, is_tabular: bool
) -> Records:
    """Tabulate the intervals by their pessimistic bound, best first."""
    if not isinstance(policies, Mapping) or not policies:
        raise InputError('Expected policies to be a nonempty dict, such as {"a": first, "b": second}.')
    arguments, named = policy_set.arguments, {f"policies[{name!r}]": x for name, x in policies.items()}
    inputs = {name: read_policy_argument(name, policy, arguments.log) for name, policy in named.items()}
    intervals = (_iterate_model_intervals if is_tabular else _iterate_weighted_intervals)(policy_set, inputs)
    pairs = list(zip(policies, track_progress(intervals, "Ranking", len(policies)), strict=True))
    pairs.sort(key=lambda pair: pair[1].upper if arguments.quantity == "cost" else -pair[1].lower)
    return Records(("name", *Interval._fields), [(name, *interval) for name, interval in pairs])


def _iterate_model_intervals(
    policy_set: PolicySet, policies: Mapping[str, PolicyInput]
) -> Iterator[Interval]:
    evaluators = policy_set.build_evaluators(list(policies), policies)
    alpha = _compute_individual_alpha(evaluators, policy_set.arguments.alpha)
    for name, evaluator in zip(policies, evaluators, strict=True):
        interval = PolicyInterval.from_evaluator(evaluator, alpha, len(policies))
        interval.enforce_model_check(f"the interval for {name}")
        lower, upper = map(interval.compute_bound, SIGN)
        yield Interval(lower, compute_estimate(evaluator).value, upper)


def _iterate_weighted_intervals(
    policy_set: PolicySet, policies: Mapping[str, PolicyInput]
) -> Iterator[Interval]:
    data, resolved = policy_set.resolve_per_row(policies)
    for name in policies:
        estimator = DoublyRobustEstimator(data, [resolved[name]])
        lower, upper = estimator.compute_bounds(len(policies))
        yield Interval(lower, estimator.compute_estimate().value, upper)


def _compute_individual_alpha(evaluators: Sequence[Evaluator], alpha: float) -> float:
    """Return the level at which all intervals hold together with probability 1 − `alpha`.

    Calibrated intervals use the max-t quantile of the estimates' joint normal law, where the counts determine
    that law. All others use Bonferroni's correction.
    """
    data, bonferroni = evaluators[0].data, alpha / len(evaluators)
    arguments = data.arguments
    has_joint_law = (
        arguments.guarantee is Guarantee.CALIBRATED
        and arguments.radius is None
        and not arguments.log.cluster_count
        and data.propensity_weights is None
        and not any(evaluator.is_logged for evaluator in evaluators)
    )
    entry_count = len(evaluators) * max(len(data.statistics.pair), _DRAW_COUNT)
    if not has_joint_law or alpha * _DRAW_COUNT < _MIN_TAIL_DRAWS or entry_count > MAX_ARRAY_ENTRIES // 4:
        return bonferroni
    influence = np.array([_compute_standardized_influence(evaluator) for evaluator in evaluators])
    eigenvalues, eigenvectors = np.linalg.eigh(influence @ influence.T)
    draws = np.random.default_rng(_SEED).standard_normal((_DRAW_COUNT, len(evaluators)))
    maxima = np.abs(draws @ (eigenvectors * np.sqrt(eigenvalues.clip(0))).T).max(axis=1)
    quantile = np.quantile(maxima, 1 - (1 - _RESERVED_SHARE) * alpha)
    return min(max(math.erfc(quantile / math.sqrt(2)), bonferroni), alpha)


def _compute_standardized_influence(evaluator: Evaluator) -> Floats:
    """Return a unit vector. The inner product of two policies' is the correlation of their estimates."""
    data, term = evaluator.data, Term(evaluator, evaluator.solve_nominal("lower"))
    statistics, scores = data.statistics, compute_scores([term])
    inverse_counts, parts = divide_or_zero(1.0 * (statistics.counts > 0), statistics.row_counts), []
    for counts, pair, score in (
        (statistics.observed, statistics.pair, scores.observed),
        (statistics.censored, statistics.censored_pair, scores.censored),
    ):
        parts.append(score * np.sqrt(counts.count) * inverse_counts[pair])
        if data.rewards.bounds and counts.rewards:
            parts.append((scores.reward_weight * inverse_counts)[pair] * np.sqrt(counts.rewards.squares))
    if data.estimates_start:
        starts, score = data.initial_weights, term.compute_start_scores()
        parts.append((score - starts @ score / starts.sum()) * np.sqrt(starts) / starts.sum())
    influence = np.concatenate(parts)
    return influence / (np.linalg.norm(influence) or 1)
