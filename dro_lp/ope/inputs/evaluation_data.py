"""The problem data: all arguments resolved against each other, with labels converted to indices."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dro_lp.core import validation
from dro_lp.core.arrays import Bools, Floats, divide_or_zero, sum_by_group
from dro_lp.core.errors import InputError
from dro_lp.core.labels import Labels, format_labels
from dro_lp.core.limits import MAX_ARRAY_ENTRIES
from dro_lp.io.lookup_table import LookupTable
from dro_lp.mdp.transition_arrays import check_state_action_count
from dro_lp.mdp.transition_counts import TransitionCounts
from dro_lp.ope.inputs.arguments import Arguments
from dro_lp.ope.inputs.coercion import KEYS, TabularInput, format_source, map_labels_to_floats, to_dense_array
from dro_lp.ope.inputs.label_discovery import collect_actions, collect_states
from dro_lp.ope.inputs.metric import Distances, build_distances
from dro_lp.ope.inputs.policies import build_policy_array, tabulate_policy
from dro_lp.ope.inputs.propensities import PropensityWeights
from dro_lp.ope.inputs.rewards import Rewards, build_given_rewards, build_logged_rewards, get_reward_keys
from dro_lp.ope.inputs.state_space import StateSpace, build_state_space
from dro_lp.ope.inputs.statistics import TransitionStatistics, compute_statistics
from dro_lp.ope.inputs.support_sets import NO_SUPPORT_SET, build_support_sets
from dro_lp.ope.robust_mdp import sum_discounts

# Each step of a horizon stores a few small arrays, whatever the size of the problem.
MAX_HORIZON = 100_000


@dataclass(frozen=True, eq=False)
class EvaluationData:
    """The inputs that all of `policies` share.

    `required_pair_mask` marks the flat pairs that may be evaluated. `initial_weights` is the initial
    distribution, or the counts of first states if it is estimated. `has_all_states` is whether the user named
    every state. If `propensity_weights` is set, `statistics` are weighted with them.
    """

    arguments: Arguments
    space: StateSpace
    statistics: TransitionStatistics
    rewards: Rewards
    distances: Distances
    policies: Mapping[str, Floats]
    required_pair_mask: Bools
    initial_weights: Floats
    has_all_states: bool
    propensity_weights: PropensityWeights | None = None

    @property
    def estimates_start(self) -> bool:
        return self.arguments.initial is None

    @property
    def total_weight(self) -> float:
        """Σ γ^t over all steps."""
        arguments = self.arguments
        return math.inf if arguments.is_undiscounted else sum_discounts(arguments.discount, arguments.horizon)

    @property
    def scale(self) -> float:
        """The factor from the return to the reported value."""
        return 1 / self.total_weight if self.arguments.normalize else 1.0

    @cached_property
    def sample_counts(self) -> Floats:
        """The sample size of each ball: n_s, then the episode count if the start is estimated."""
        return np.append(self.statistics.state_counts, [self.initial_weights.sum()] * self.estimates_start)

    @cached_property
    def next_state_reward(self) -> Floats:
        """The reward that each observed transition adds to its pair's base reward."""
        supports, statistics = self.rewards.support_sets, self.statistics
        if not supports.sets.next_state_reward.any():
            return np.broadcast_to(0.0, len(statistics.pair))
        entry = supports.find_entries(statistics.pair, statistics.observed.next_state)
        return np.append(supports.sets.next_state_reward, 0)[entry]

    def estimate_logging_policy(self) -> Floats:
        """Return the frequencies of the logged actions. A state without rows gets a row of zeros."""
        row_counts = self.statistics.row_counts.reshape(self.space.shape)
        return divide_or_zero(row_counts, row_counts.sum(axis=1, keepdims=True))


def resolve_arguments(
    arguments: Arguments,
    policies: Mapping[str, TabularInput],
    *,
    all_actions: bool = False,
    propensity_weights: PropensityWeights | None = None,
) -> EvaluationData:
    """With `all_actions`, every available action is required, and not only those of `policies`."""
    log, name = arguments.log, arguments.rewards_name
    counts = (propensity_weights or log).transition_counts
    space, counts, tables = _resolve_labels(arguments, policies, counts)
    _check_horizon(arguments.horizon, len(counts) + len(space.states))
    statistics = compute_statistics(
        counts,
        space,
        can_terminate=log.can_terminate,
        is_one_step=arguments.is_one_step,
        uses_rewards=arguments.rewards is None,
    )
    if not arguments.is_one_step and len(statistics.censored) and not len(statistics.observed):
        raise InputError(
            "No row of the log has a next state, so the transitions are unknown. Add a next_state or an "
            "episode column, or pass discount=0 for one-step decisions."
        )
    arrays = {key: build_policy_array(key, table, space) for key, table in tables.items()}
    is_mandatory = sum(arrays.values(), np.zeros(space.shape)).ravel() > 0
    pair_mask = is_mandatory | (all_actions & np.repeat(~space.terminal, len(space.actions)))
    is_mandatory |= pair_mask & (statistics.row_counts > 0)
    if not pair_mask.any():
        raise InputError("Every state is terminal, so there is nothing to evaluate. Check terminal=.")

    supports = build_support_sets(arguments.possible, space, statistics, pair_mask, arguments.discount)
    is_empty = supports.set_index == NO_SUPPORT_SET
    pair_mask = _exclude_pairs(is_empty, pair_mask, is_mandatory, space, "possible allows no next state")
    if arguments.rewards is None:
        rewards = build_logged_rewards(
            arguments.reward_range, arguments.quantity, space, statistics, supports
        )
    else:
        rewards = build_given_rewards(name, arguments.rewards, space, supports, pair_mask)
        reason = f"{format_source(name, arguments.rewards)} has no value"
        pair_mask = _exclude_pairs(np.isnan(rewards.base), pair_mask, is_mandatory, space, reason)
    if not space.terminal.any():
        if arguments.is_undiscounted:
            raise InputError("discount=1 requires a terminal state. Pass horizon=, or a discount below 1.")
        rewards = rewards if arguments.joint else rewards.subtract_offset(pair_mask)
    inputs = *policies.values(), *(table for _, table, _ in arguments.iterate_keyed_arguments())
    has_array = any(isinstance(table, np.ndarray) and table.ndim > 0 for table in inputs)
    return EvaluationData(
        arguments,
        space,
        statistics,
        rewards,
        build_distances(arguments.metric, arguments.coordinates, space),
        arrays,
        pair_mask,
        _resolve_initial_weights(arguments, space),
        arguments.states is not None or log.names_all_states or has_array,
        propensity_weights,
    )


def _resolve_labels(
    arguments: Arguments, policies: Mapping[str, TabularInput], counts: TransitionCounts
) -> tuple[StateSpace, TransitionCounts, dict[str, np.ndarray | LookupTable]]:
    """Return the state space, `counts` in its indices, and the policies with functions tabulated."""
    log, keyed = arguments.log, list(arguments.iterate_keyed_arguments())
    keyed_policies = [(key, policy, KEYS[:2]) for key, policy in policies.items()]
    named = collect_states(log, arguments.states, arguments.terminal, keyed_policies + keyed)
    if named is not log.states:
        counts = counts.reindex(named.find_indices(log.states), np.arange(len(log.actions))).aggregate()
    is_complete = arguments.states is not None or log.names_all_states
    space, counts = build_state_space(
        counts,
        named,
        log.actions,
        arguments.terminal,
        can_terminate=log.can_terminate,
        add_unobserved=not (
            arguments.rewards is not None or is_complete or isinstance(arguments.possible, LookupTable)
        ),
        requires_base_states="next_state" in get_reward_keys(arguments.rewards_name, arguments.rewards),
    )
    has_function = any(map(callable, policies.values()))
    nonterminal = named.take(np.flatnonzero(~space.terminal[: len(named)])) if has_function else []
    tables = {key: tabulate_policy(key, policy, nonterminal, log) for key, policy in policies.items()}
    actions = collect_actions(log, [*((key, table, KEYS[:2]) for key, table in tables.items()), *keyed])
    check_state_action_count(len(space.states), len(actions))
    if actions is not log.actions:
        counts = counts.reindex(np.arange(len(space.states)), actions.find_indices(log.actions)).aggregate()
    return replace(space, actions=actions), counts, tables


def _exclude_pairs(
    is_undefined: Bools, pair_mask: Bools, is_mandatory: Bools, space: StateSpace, reason: str
) -> Bools:
    """Remove the undefined pairs, unless one is mandatory or its state would have no action left."""
    if not is_undefined.any():
        return pair_mask
    remaining = pair_mask & ~is_undefined
    has_no_action = np.repeat(~remaining.reshape(space.shape).any(axis=1), len(space.actions))
    invalid = np.flatnonzero(is_undefined & pair_mask & (is_mandatory | has_no_action))
    if len(invalid):
        others = f" (and {len(invalid) - 1:,} other pairs)" if len(invalid) > 1 else ""
        raise InputError(f"{reason} for {space.format_pair(int(invalid[0]))}{others}. Add one.")
    return remaining


def _check_horizon(horizon: int | None, entry_count: int) -> None:
    if horizon is not None:
        hint = "Use a discount below 1 and no horizon."
        validation.check_limit("The horizon", horizon, MAX_HORIZON, hint)
        subject = "The horizon × (states + transitions)"
        validation.check_limit(subject, horizon * entry_count, MAX_ARRAY_ENTRIES, hint)


def resolve_state_values(
    name: str, table: TabularInput, states: Labels, fill: float, low: float = 0
) -> Floats:
    """Return one number, at least `low`, for each of `states`, with `fill` for missing entries."""
    if callable(table):
        values = map_labels_to_floats(name, table, states)
    else:
        values = to_dense_array(table, {"state": states}, fill)
    if (values < low).any():
        state = int((values < low).argmax())
        raise InputError(
            f"{name} is {values[state]:g} for state {states[state]!r}. It must be at least {low}."
        )
    return values


def _resolve_initial_weights(arguments: Arguments, space: StateSpace) -> Floats:
    log, initial, state_count = arguments.log, arguments.initial, len(space.states)
    if isinstance(initial, LookupTable):
        is_unknown = (space.named.find_indices(initial.keys["state"]) < 0) & (initial.values > 0)
        if is_unknown.any():
            labels = [initial.keys["state"][row] for row in np.flatnonzero(is_unknown).tolist()]
            raise InputError(f"initial names {format_labels(labels)}, not among the states.")
    if initial is not None:
        values = resolve_state_values("initial", initial, space.named, 0.0)
        values = validation.validate_probabilities(format_source("initial", initial), values, len(values))
        return np.append(values, np.zeros(state_count - len(values)))
    state_index, counts = space.named.find_indices(log.states), log.transition_counts
    if log.starts is not None and log.starts.any():
        return sum_by_group(state_index, log.starts, state_count)
    if arguments.is_one_step and not log.names_all_states:
        return sum_by_group(state_index[counts.state], counts.count, state_count) * ~space.terminal
    raise InputError("The log does not show where episodes start. Pass initial=, or add an episode column.")
