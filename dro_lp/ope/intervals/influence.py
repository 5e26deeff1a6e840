"""The influence function: each logged row's first-order effect on a value or on a difference of two.

The rows of a pair enter the value through the mean of their scores,

    π(a|s) Σ_t d_t(s) (r + γ v_{t+1}(s')),

where t runs over the layers of a horizon. A `direction` of +1 or −1 orients the scores towards one bound.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dro_lp.core.arrays import Bools, Floats, divide_or_zero
from dro_lp.ope.bellman.fixed_point import FixedPoint
from dro_lp.ope.evaluator import Evaluator
from dro_lp.ope.inputs.evaluation_data import EvaluationData
from dro_lp.ope.inputs.support_sets import PairSupports


@dataclass(frozen=True, eq=False)
class Term:
    """A policy's value at `point`. `sign` is +1 for the target and −1 for the baseline."""

    evaluator: Evaluator
    point: FixedPoint
    sign: float = 1.0

    def iterate_layers(self) -> Iterator[tuple[Floats, Floats]]:
        """Yield each layer's occupancy by flat pair and its next values by state."""
        policy = self.evaluator.policy
        for occupancy, next_values in zip(self.point.occupancies, self.point.next_values, strict=True):
            yield (occupancy[: len(policy), None] * policy).ravel(), next_values[: len(policy)]

    def compute_start_scores(self) -> Floats:
        """Return the score of an episode's first state, for an estimated start."""
        return self.sign * self.evaluator.data.scale * self.point.next_values[0][:-1]


@dataclass(frozen=True)
class Uncertainty:
    """The sampling variance of a value, and the influence of rows that the log may lack by chance.

    `max_influence` is the largest effect of one extreme row, and `total_influence` that of one in every
    pair. `singleton_influence` is the effect of another next state in every pair that has a single row.
    `reward_headroom` is the effect of moving every logged reward to the end of its range.
    """

    variance: float = 0.0
    max_influence: float = 0.0
    total_influence: float = 0.0
    singleton_influence: float = 0.0
    reward_headroom: float = 0.0

    def __add__(self, other: Uncertainty) -> Uncertainty:
        return Uncertainty(
            self.variance + other.variance,
            max(self.max_influence, other.max_influence),
            self.total_influence + other.total_influence,
            self.singleton_influence + other.singleton_influence,
            self.reward_headroom + other.reward_headroom,
        )


@dataclass(frozen=True, eq=False)
class Scores:
    """The mean score of each `observed` transition and `censored` entry, centered within its pair.

    By pair: `reward_weight` is the derivative of a row's score in its reward, and `squares` the sum of the
    rows' squared deviations. The best possible next state exceeds the mean score by `transition_headroom`,
    and the best possible reward by `reward_headroom`.
    """

    observed: Floats
    censored: Floats
    reward_weight: Floats
    squares: Floats
    transition_headroom: Floats
    reward_headroom: Floats


@dataclass(frozen=True)
class Component:
    """One summand of a row's score: `weight[pair] · (reward_sign · r + γ · next_values[s'])`."""

    weight: Floats
    reward_sign: float
    next_values: Floats


def compute_uncertainty(terms: Sequence[Term], direction: float) -> Uncertainty:
    """Return the uncertainty of the sum of `terms`, towards the bound in `direction`."""
    data = terms[0].evaluator.data
    if terms[-1].evaluator.data is not data:
        # The terms weight the rows differently, so only the pass over the rows gives their joint variance.
        return replace(sum((compute_uncertainty([x], direction) for x in terms), Uncertainty()), variance=0)
    saturation = np.maximum.reduce([_compute_saturation(term.evaluator) for term in terms])
    total = _summarize_scores(data, compute_scores(terms, direction), saturation)
    if data.estimates_start:
        total += _summarize_start(data, direction * np.sum([x.compute_start_scores() for x in terms], axis=0))
    for term in terms:
        if term.evaluator.is_logged:
            total += compute_action_uncertainty(term, direction)
    return total


def _iterate_components(terms: Sequence[Term], direction: float) -> Iterator[Component]:
    """In a difference, the occupancy that both policies share scores only the gap between their values."""
    sign = direction * terms[0].sign
    if len(terms) == 1:
        yield from (Component(weight, sign, sign * values) for weight, values in terms[0].iterate_layers())
        return
    layers = zip(*(term.iterate_layers() for term in terms), strict=True)
    for (target_weight, target_values), (baseline_weight, baseline_values) in layers:
        shared = np.minimum(target_weight, baseline_weight)
        yield Component(target_weight - shared, sign, sign * target_values)
        yield Component(baseline_weight - shared, -sign, -sign * baseline_values)
        yield Component(shared, 0, sign * (target_values - baseline_values))


def _compute_saturation(evaluator: Evaluator) -> Floats:
    """Return the attainable share of a missing row's first-order effect, by pair.

    If all of a state's rows are self-loops, an episode makes up to 1 / (1 − γ) visits but exits only once.
    """
    statistics, arguments, policy = evaluator.data.statistics, evaluator.data.arguments, evaluator.policy
    if arguments.horizon is not None:
        return np.ones(policy.size)
    is_loop = statistics.observed.next_state == statistics.observed.state
    loop_rate = divide_or_zero(statistics.sum_by_pair(statistics.weight * is_loop), statistics.counts)
    exit_rate = 1 - arguments.discount * (policy * loop_rate.reshape(policy.shape)).sum(axis=1, keepdims=True)
    return divide_or_zero(statistics.row_counts.reshape(policy.shape) * exit_rate, policy).clip(0, 1).ravel()


def compute_scores(terms: Sequence[Term], direction: float = 1.0) -> Scores:
    """Return the scores of the sum of `terms`, which must share their data."""
    return score_components(terms[0].evaluator.data, _iterate_components(terms, direction))


def score_components(data: EvaluationData, components: Iterable[Component]) -> Scores:
    statistics, rewards = data.statistics, data.rewards
    observed, censored = statistics.observed, statistics.censored
    pair, censored_pair = statistics.pair, statistics.censored_pair
    score, max_score, fallback, reward_weight = _sum_components(data, components)

    # A censored row gets the mean score of the rows that it is imputed from, which raises their leverage.
    leverage, censored_score = np.ones(len(max_score)), np.empty(0)
    if len(censored):
        donor_counts, is_donor = statistics.imputation_counts, statistics.imputation_mask
        donor_mean = divide_or_zero(statistics.sum_by_pair(observed.count * is_donor * score), donor_counts)
        excess_leverage = divide_or_zero(statistics.censored_counts, donor_counts)
        score += is_donor * excess_leverage[pair] * (score - donor_mean[pair])
        censored_score = np.where(donor_counts > 0, donor_mean, fallback)[censored_pair]
        leverage += excess_leverage
    total = statistics.sum_by_pair(observed.count * score, censored.count * censored_score)
    mean = divide_or_zero(total, statistics.row_counts)
    score -= mean[pair]
    censored_score -= mean[censored_pair]

    squares, reward_headroom = np.zeros((2, len(mean)))
    if rewards.bounds and observed.rewards and censored.rewards:
        base = np.nan_to_num(rewards.base)
        logged_mean = base + rewards.offset
        score += reward_weight[pair] * (observed.rewards.mean - logged_mean[pair])
        censored_score += reward_weight[censored_pair] * (censored.rewards.mean - logged_mean[censored_pair])
        squares = reward_weight**2 * statistics.sum_by_pair(
            observed.rewards.squares, censored.rewards.squares
        )
        reward_headroom = reward_weight * (np.where(reward_weight < 0, *rewards.bounds) - base)
    squares += statistics.sum_by_pair(observed.count * score**2, censored.count * censored_score**2)
    transition_headroom = leverage * (max_score - mean).clip(0)
    return Scores(score, censored_score, reward_weight, squares, transition_headroom, reward_headroom)


def _sum_components(
    data: EvaluationData, components: Iterable[Component]
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the scores by transition; and by pair their maximum, a censored row's, and the reward weight."""
    statistics, space, supports = data.statistics, data.space, data.rewards.support_sets
    score, has_fully_censored = np.zeros(len(statistics.pair)), statistics.fully_censored_counts.any()
    may_follow_censored = ~(space.terminal & statistics.censored_is_nonterminal)
    max_score, max_censored_score, reward_weight = np.zeros((3, len(statistics.counts)))
    for component in components:
        weight, sign = component.weight, component.reward_sign
        values = data.arguments.discount * component.next_values
        score += weight[statistics.pair] * (
            sign * data.next_state_reward + values[statistics.observed.next_state]
        )
        max_score += weight * _maximize_over_support(supports, sign, values, ~space.is_unobserved)
        if has_fully_censored:
            max_censored_score += weight * _maximize_over_support(supports, sign, values, may_follow_censored)
        reward_weight += weight * sign
    return score, max_score, max_censored_score, reward_weight


def _maximize_over_support(
    supports: PairSupports, reward_sign: float, values: Floats, allowed: Bools
) -> Floats:
    """Return each pair's maximum of reward_sign · next-state reward + `values` over the `allowed` states."""
    sets = supports.sets
    targets = np.where(
        allowed[sets.state], reward_sign * sets.next_state_reward + values[sets.state], -np.inf
    )
    maximum = np.maximum.reduceat(targets, sets.offsets[:-1])
    return np.where(np.isfinite(maximum), maximum, 0)[supports.set_index]


def _summarize_scores(data: EvaluationData, scores: Scores, saturation: Floats) -> Uncertainty:
    statistics = data.statistics
    row_counts = statistics.row_counts
    transition_headroom = saturation * scores.transition_headroom
    headroom = transition_headroom + scores.reward_headroom
    observed_counts = row_counts - statistics.censored_counts
    sample_size = np.where(observed_counts >= 2, observed_counts, row_counts)
    # A single row has no sample variance, so its deviation is taken to be the largest possible.
    is_singleton = row_counts < 2
    squares = np.where(
        is_singleton, headroom**2, scores.squares * divide_or_zero(sample_size, sample_size - 1)
    )
    if len(statistics.censored):
        has_single_donor = (statistics.imputation_counts > 0) & (statistics.imputation_counts < 2)
        squares += transition_headroom**2 * (
            ~is_singleton & has_single_donor & (statistics.censored_counts > 0)
        )
    inverse_counts = divide_or_zero(1.0 * (statistics.counts > 0), row_counts)
    singleton_influence = (transition_headroom * inverse_counts)[is_singleton].sum()
    variance, reward_headroom = squares @ inverse_counts**2, scores.reward_headroom @ (inverse_counts > 0)
    return _build_uncertainty(variance, headroom * inverse_counts, singleton_influence, reward_headroom)


def _summarize_start(data: EvaluationData, score: Floats) -> Uncertainty:
    counts, space = data.initial_weights, data.space
    episode_count = counts.sum()
    deviation = score - counts @ score / episode_count
    headroom = deviation[~space.terminal & ~space.is_unobserved].max(initial=0, keepdims=True)
    variance = headroom[0] ** 2 if episode_count < 2 else counts @ deviation**2 / (episode_count - 1)
    return _build_uncertainty(variance / episode_count, headroom / episode_count)


def compute_action_scores(term: Term, direction: float = 1.0) -> Floats:
    """Return occupancy × advantage by [state, action]. An action that is not taken gets its maximum."""
    data, policy, point, sign = term.evaluator.data, term.evaluator.policy, term.point, direction * term.sign
    rewards, state_count = data.rewards, len(policy)
    max_reward = max(sign * bound for bound in rewards.bounds) if rewards.bounds else sign * rewards.base
    score, max_score = np.zeros((2, *policy.shape))
    for occupancy, values, kernel in zip(point.occupancies, point.next_values, point.kernels, strict=True):
        visits, discounted = occupancy[:state_count, None], sign * data.arguments.discount * values
        score += sign * visits * divide_or_zero(kernel.apply_by_pair(values)[:state_count], policy)
        best = _maximize_over_support(rewards.support_sets, sign, discounted, np.ones(state_count, bool))
        max_score += visits * np.where(data.required_pair_mask, max_reward + best, 0).reshape(policy.shape)
    return np.where(policy > 0, score, max_score) - (policy * score).sum(axis=1, keepdims=True)


def compute_action_uncertainty(term: Term, direction: float) -> Uncertainty:
    """Return the uncertainty of a logging policy that is estimated by its action frequencies."""
    data, policy, score = term.evaluator.data, term.evaluator.policy, compute_action_scores(term, direction)
    headroom = (score * data.required_pair_mask.reshape(policy.shape)).max(axis=1)
    row_counts = data.statistics.row_counts.reshape(policy.shape).sum(axis=1)
    variance = (policy * score**2).sum(axis=1) / np.maximum(row_counts - 1, 1)
    return _build_uncertainty(variance.sum(), divide_or_zero(headroom, row_counts))


def _build_uncertainty(variance: float, influence: Floats, *others: float) -> Uncertainty:
    return Uncertainty(*map(float, (variance, influence.max(), influence.sum(), *others)))
