"""The point estimate: the plug-in value, with imputed outcomes where the log has none.

A pair without data is given the pooled outcomes of its state's rows, and a state without rows those of the
whole log. The imputed value of each state is then limited to what the rewards and the support sets allow.
"""

from dataclasses import dataclass

import numpy as np

from dro_lp.core.arrays import Floats, divide_or_zero, sum_by_group
from dro_lp.ope.bellman.fixed_point import FixedPoint
from dro_lp.ope.bellman.linear_system import LinearSolver, TransitionMatrix, solve_accurately
from dro_lp.ope.evaluator import Evaluator

# Keeps the linear systems nonsingular at discount 1, where the imputed chain may have closed classes.
_MAX_DISCOUNT = 1 - 1e-9


@dataclass(frozen=True)
class PointEstimate:
    """`imputed_share` is the share of the discounted steps whose outcome is imputed."""

    value: float
    imputed_share: float


@dataclass(frozen=True, eq=False)
class _Chain:
    """The affine map v → reward + matrix v. The last state represents the whole log's pooled rows."""

    reward: Floats
    matrix: TransitionMatrix

    def accumulate(self, rewards: list[Floats], horizon: int | None) -> list[Floats]:
        """Return the values from steps 0 to `horizon`. Without a horizon the two entries are equal."""
        if horizon is None:
            return [solve_accurately(self.matrix, rewards[0], LinearSolver())] * 2
        values = [np.zeros(len(self.reward))]
        for step in reversed(range(horizon)):
            values.append(rewards[min(step, len(rewards) - 1)] + self.matrix @ values[-1])
            # The pooled state takes no step, so it averages the values of the same layer.
            values[-1][-1] = (self.matrix @ values[-1])[-1]
        return values[::-1]


def compute_estimate(evaluator: Evaluator) -> PointEstimate:
    data, points = evaluator.data, [evaluator.solve_nominal(bound_type) for bound_type in ("lower", "upper")]
    for point in points:
        evaluator.certify(point)
    lower, upper = (point.value for point in points)
    if points[0] is points[1] or data.arguments.joint or not data.statistics.row_counts.any():
        occupancy = evaluator.compute_pair_occupancy(points[0])
        return PointEstimate((lower + upper) / 2, float(occupancy[data.statistics.counts == 0].sum()))

    observed, imputed, imputed_mass = _build_chains(evaluator)
    horizon = 1 if data.arguments.is_one_step else data.arguments.horizon
    combined = _Chain(
        observed.reward + imputed.reward, TransitionMatrix(observed.matrix.terms + imputed.matrix.terms)
    )
    values = combined.accumulate([combined.reward], horizon)
    low, high = (_compute_unobserved_terms(observed, point, horizon) for point in points)
    gaps = [
        np.clip(imputed.reward + imputed.matrix @ next_values, minimum, maximum) - minimum
        for next_values, minimum, maximum in zip(values[1:], low, high, strict=True)
    ]
    initial = np.append(data.initial_weights / data.initial_weights.sum(), 0)
    gap = data.scale * float(initial @ observed.accumulate(gaps, horizon)[0])
    if data.arguments.is_one_step:
        # Next states are irrelevant, so only a pair without any row is imputed.
        imputed_mass = (evaluator.policy * (data.statistics.counts == 0).reshape(data.space.shape)).sum(
            axis=1
        )
    imputed_steps, all_steps = (
        float(initial @ combined.accumulate([np.append(x, 0.0)], horizon)[0])
        for x in (imputed_mass, ~data.space.terminal)
    )
    # The gap lies in this range exactly, and the iterative solves only add rounding.
    return PointEstimate(lower + min(max(gap, 0), max(upper - lower, 0)), imputed_steps / (all_steps or 1))


def _build_chains(evaluator: Evaluator) -> tuple[_Chain, _Chain, Floats]:
    """Return the observed part of the policy's chain, the imputed part, and each state's imputed mass."""
    data, statistics, rewards = evaluator.data, evaluator.data.statistics, evaluator.data.rewards
    (state_count, _), policy, transitions = statistics.shape, evaluator.policy, statistics.observed
    is_nonterminal, size = ~data.space.terminal, state_count + 1
    available = data.required_pair_mask.reshape(policy.shape) * 1.0
    policy = np.where(
        policy.any(axis=1, keepdims=True), policy, divide_or_zero(available, available.sum(axis=1)[:, None])
    )
    discount = min(data.arguments.discount, _MAX_DISCOUNT if data.arguments.horizon is None else 1)
    state, next_state = transitions.state.astype(np.intp), transitions.next_state.astype(np.intp)

    probability = divide_or_zero(policy.ravel(), statistics.counts)[statistics.pair] * statistics.weight
    base = np.nan_to_num(rewards.base)
    observed = _Chain(
        sum_by_group(state, probability * (base[statistics.pair] + data.next_state_reward), size),
        TransitionMatrix.from_entries(state, next_state, discount * probability, size),
    )
    pair_mass = (policy - statistics.sum_by_pair(probability).reshape(policy.shape)).clip(0) * is_nonterminal[
        :, None
    ]
    mass = pair_mass.sum(axis=1)

    # Logged rewards are pooled over all rows, and next states over the rows that have one.
    row_counts = statistics.row_counts.reshape(policy.shape)
    reward_sum, state_rows = (row_counts * base.reshape(policy.shape)).sum(axis=1), row_counts.sum(axis=1)
    pooled = np.where(
        state_rows > 0, divide_or_zero(reward_sum, state_rows), reward_sum.sum() / state_rows.sum()
    )
    known_base = rewards.base.reshape(policy.shape)
    is_unknown = np.isnan(known_base)
    pair_reward: Floats = np.where(is_unknown, pooled[:, None], known_base)
    reward: Floats = (pair_mass * pair_reward).sum(axis=1)
    state_weight = sum_by_group(state, statistics.weight, state_count)
    share = divide_or_zero(mass, state_weight)[state] * statistics.weight
    log_share = statistics.weight / (state_weight.sum() or 1)
    empty = np.flatnonzero((state_weight == 0) & (mass > 0))
    log_next_state = sum_by_group(next_state, log_share, state_count)
    reward += sum_by_group(state, share * data.next_state_reward, state_count)
    reward[empty] += mass[empty] * (log_share @ data.next_state_reward)
    pool = np.full(state_count, state_count)
    # The pooled state is undiscounted and has no reward.
    matrix = TransitionMatrix.from_entries(
        np.concatenate((state, empty, pool)),
        np.concatenate((next_state, pool[empty], np.arange(state_count))),
        np.concatenate((discount * share, discount * mass[empty], log_next_state)),
        size,
    )
    return observed, _Chain(np.append(reward, 0), matrix), mass


def _compute_unobserved_terms(observed: _Chain, point: FixedPoint, horizon: int | None) -> list[Floats]:
    """Return, for each step, the part of `point`'s values that does not come from observed transitions."""
    mdp, state_count = point.mdp, len(observed.reward) - 1
    layers = [point.values, *point.next_values][mdp.estimates_start and mdp.horizon is not None :]
    layers = [np.append(values[:state_count], 0) for values in layers]
    return [layers[t] - observed.reward - observed.matrix @ layers[t + 1] for t in range(horizon or 1)]
