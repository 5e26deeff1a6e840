"""Every state's ball around its logged transitions, and the cost and value of a plan within it."""

import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from dro_lp.core.arrays import Bools, Floats, Ints, divide_or_zero, sum_by_group
from dro_lp.ope.certificate.metric import Metric
from dro_lp.ope.certificate.search import Destinations
from dro_lp.ope.certificate.witness import Moves, TransportPlan
from dro_lp.ope.inputs.evaluation_data import EvaluationData

# A transition that keeps less than this fraction of its count has moved completely, up to rounding.
_RESIDUAL_FRACTION = 1e-14


class Balls:
    """Arrays by pair use the state-action index. An estimated start is action 0 of one additional state.

    The pair k has the logged transitions `offsets[k]:offsets[k + 1]`, each with a `count` and a `source`.
    """

    def __init__(self, data: EvaluationData, policy: Floats) -> None:
        arguments, space, statistics, rewards = data.arguments, data.space, data.statistics, data.rewards
        self.state_count, self.action_count = shape = len(policy) + data.estimates_start, policy.shape[1]
        self.is_joint, self.action_cost = arguments.joint, arguments.action_cost or 0.0
        # The estimated start is neither a source nor a destination.
        base_index = np.append(space.base_state_index, np.zeros(int(data.estimates_start), np.intp))
        self.reward_bounds, self.metric = rewards.bounds, Metric(data.distances, arguments.metric, base_index)
        probability, pair_counts = self._pad(policy), self._pad(statistics.fully_censored_counts)
        is_used = (probability > 0) | self.is_joint
        censored_counts = is_used * pair_counts
        pair_counts += self._read_transitions(data, is_used)
        self._read_support_sets(data)

        self.state_counts = pair_counts.reshape(shape) @ np.ones(self.action_count)
        state_counts = self.repeat_by_action(self.state_counts)
        self.pair_mass = divide_or_zero(is_used * pair_counts, state_counts)
        self.reward = self._pad(np.where(np.isnan(rewards.base), 0, rewards.base))
        self.fixed_reward, behavior = np.zeros(self.state_count), self.pair_mass
        if self.is_joint:
            self.fixed_reward = (probability * self.reward).reshape(shape).sum(axis=1)
            self.reward, behavior = 0 * self.reward, self._pad(data.policies["behavior"])
        self.weight = divide_or_zero(probability, behavior)
        self.is_joint_action = (behavior > 0) & self.is_joint
        self.weight[policy.size :] = 1
        has_shifts = rewards.bounds is not None and rewards.bounds[0] < rewards.bounds[1]
        shift_mass = self._pad(self.pair_mass[: policy.size]) * has_shifts

        # Where the policy names no action, the adversary chooses one. Its mass is listed under the first.
        has_action = self.repeat_by_action(probability.reshape(shape) @ np.ones(self.action_count) > 0)
        self.is_free_action = (self._pad(data.required_pair_mask) > 0) & ~has_action & (not self.is_joint)
        unobserved_mass = probability * ((pair_counts == 0) & (not self.is_joint))
        free = np.flatnonzero(self.is_free_action)
        unobserved_mass[free[np.unique(free // self.action_count, return_index=True)[1]]] = 1
        censored_mass = divide_or_zero(censored_counts, state_counts)
        self.censored_mass, self.shift_mass, self.unobserved_mass = (
            x if x.any() else np.broadcast_to(0.0, len(x))
            for x in (censored_mass, shift_mass, unobserved_mass)
        )
        # The value of the unobserved state is arbitrary if no transition can reach it.
        is_named = np.append(~space.is_unobserved, np.ones(int(data.estimates_start), bool))
        can_leave = is_named[self.get_states(np.flatnonzero(unobserved_mass + censored_mass))]
        self.is_reachable = is_named | can_leave.any()

    def get_states(self, pair: Ints) -> Ints:
        return pair // self.action_count

    def repeat_by_action[T: np.generic](self, by_state: NDArray[T]) -> NDArray[T]:
        return np.repeat(by_state, self.action_count)

    def _pad(self, by_pair: Floats | Bools) -> Floats:
        return np.append(by_pair, np.zeros(self.state_count * self.action_count - by_pair.size))

    def _read_transitions(self, data: EvaluationData, is_used: Bools) -> Floats:
        """Keep the logged transitions of the pairs in use, and return the total count of every pair."""
        pair, count = data.statistics.pair, data.statistics.weight
        source = data.statistics.observed.next_state
        starts = np.flatnonzero(np.append(len(count) > 0, pair[1:] != pair[:-1]))
        logged_pairs, sizes = pair[starts], np.zeros(len(is_used), np.intp)
        pair_counts = np.zeros(len(is_used))
        sizes[logged_pairs] = np.diff(starts, append=len(count))
        pair_counts[logged_pairs] = np.add.reduceat(count, starts)
        offsets = np.append(0, sizes.cumsum())
        if not (is_used[logged_pairs].all() and count.min(initial=1) > 0):
            kept = np.flatnonzero(np.repeat(is_used, sizes) & (count > 0))
            count, source, offsets = count[kept], source[kept], kept.searchsorted(offsets)
        if data.estimates_start:
            start, initial = len(is_used) - self.action_count, data.initial_weights
            first_states = np.flatnonzero(initial).astype(source.dtype)
            count, source = np.append(count, initial[first_states]), np.append(source, first_states)
            offsets[start + 1 :], pair_counts[start], is_used[start] = len(count), initial.sum(), True
        self.count, self.offsets = count, offsets.astype(np.int32)
        self.source: Ints = source.astype(np.int32, copy=False)
        return pair_counts

    def _read_support_sets(self, data: EvaluationData) -> None:
        """Append a set for the start, and a last entry of zeros that stands for no destination."""
        space, sets, discount = data.space, data.rewards.support_sets.sets, data.arguments.discount
        may_start = np.flatnonzero(~(space.terminal | space.is_unobserved) | (data.initial_weights > 0))
        may_start = may_start if data.estimates_start else may_start[:1]
        state = np.append(sets.state, may_start)
        self.destinations = Destinations(np.append(sets.offsets, len(state)), state, self.state_count)
        start_sets = np.full(self.action_count * data.estimates_start, len(sets.sizes))
        self.support_set = np.append(np.maximum(data.rewards.support_sets.set_index, 0), start_sets)
        self.set_discount = np.repeat([discount, 1.0], [len(sets.sizes), 1])
        self.entry_state = np.append(state, 0)
        self.entry_reward = np.append(sets.next_state_reward, np.zeros(len(may_start) + 1))
        self.entry_discount = np.repeat([discount, 1, 0], [len(sets.state), len(may_start), 1])
        self.is_observable = np.append(~space.is_unobserved[state], False)
        is_excluded = space.terminal[state] & data.statistics.censored_is_nonterminal
        self.allows_censored = np.append(~is_excluded, False)

    def tile(self, count: int) -> Balls:
        """Return `count` independent copies as one problem, so that many small steps share one pass."""
        tiled, destinations, entry_count = copy.copy(self), self.destinations, len(self.destinations.state)

        def shift(indices: Ints, stride: int) -> Ints:
            return (indices + stride * np.arange(count, dtype=indices.dtype)[:, None]).ravel()

        # Only the arrays of indices, which are set below, are not plain copies.
        for name, array in vars(self).items():
            if name.startswith("transition_"):
                delattr(tiled, name)
            elif name in ("entry_reward", "entry_discount", "is_observable", "allows_censored"):
                setattr(tiled, name, np.append(np.tile(array[:-1], count), array[-1]))
            elif isinstance(array, np.ndarray) and array.dtype.kind != "i":
                setattr(tiled, name, np.tile(array, count))
        tiled.state_count, tiled.source = count * self.state_count, shift(self.source, self.state_count)
        tiled.offsets = np.append(shift(self.offsets[:-1], len(self.count)), np.int32(len(tiled.count)))
        tiled.support_set = shift(self.support_set, len(destinations.sizes))
        tiled.entry_state = np.append(shift(destinations.state, self.state_count), 0)
        set_offsets = np.append(shift(destinations.offsets[:-1], entry_count), count * entry_count)
        tiled.destinations = Destinations(set_offsets, tiled.entry_state[:-1], tiled.state_count)
        tiled.metric = copy.copy(self.metric)
        tiled.metric.base_index = np.tile(self.metric.base_index, count)
        return tiled

    @cached_property
    def transition_pair(self) -> Ints:
        return np.repeat(np.arange(len(self.weight)), np.diff(self.offsets))

    @cached_property
    def transition_entry(self) -> Ints:
        return self.destinations.find_entries(self.support_set[self.transition_pair], self.source)

    @cached_property
    def transition_reward(self) -> Floats | None:
        """The part of each logged transition's reward that depends on its next state, if any does."""
        return self.entry_reward[self.transition_entry] if self.entry_reward.any() else None

    @cached_property
    def smallest_reward(self) -> float:
        used = self.reward[self.pair_mass + self.unobserved_mass > 0]
        sizes = np.abs(np.concatenate((used, self.fixed_reward, self.entry_reward, self.reward_bounds or ())))
        return float(sizes[sizes > 0].min()) if sizes.any() else 1.0

    def get_unobserved_reward(self, pair: Ints, sign: float) -> Floats:
        bounds = self.reward_bounds
        return self.reward[pair] if bounds is None else np.full(len(pair), bounds[sign > 0])

    def compute_shifts(self, pair: Ints, sign: float) -> tuple[Floats, Floats]:
        """Return each reward's shift to its bound, and the cost. The whole range costs one diameter."""
        low, high = self.reward_bounds or (0, 0)
        shift = (high if sign > 0 else low) - self.reward[pair]
        return shift, self.metric.diameter * np.abs(shift) / ((high - low) or 1)


class Arcs(NamedTuple):
    """Moves in terms of the inputs. A unit of mass has the value `weight · (reward + target[entry])`."""

    pair: Ints
    mass: Floats
    weight: Floats | float
    reward: Floats | float
    entry: Ints
    cost: Floats | float


class CheckedPlan:
    """A plan with its arcs by kind, its largest relative `mass_error`, and its `impossible_mass`.

    `remaining` is the count that each logged transition keeps, and `transport_cost` is by state.
    """

    def __init__(self, balls: Balls, plan: TransportPlan, sign: float) -> None:
        self.balls, self._sign = balls, sign
        self.mass_error = self.impossible_mass = 0.0
        self.observed = self._read_observed(plan.observed)
        has_censored = self._check_mass(plan.censored, balls.censored_mass)
        self.censored = self._read_censored(plan.censored) if has_censored else None
        has_unobserved = self._check_mass(plan.unobserved, balls.unobserved_mass)
        self.unobserved = self._read_unobserved(plan.unobserved) if has_unobserved else None
        has_shifts = len(plan.reward_shifts.mass) or balls.shift_mass.any()
        self.shifts = self._read_shifts(plan.reward_shifts) if has_shifts else None
        self._arcs = [arcs for arcs in (self.observed, self.censored, self.unobserved, self.shifts) if arcs]
        self.transport_cost = sum(
            (sum_by_group(balls.get_states(x.pair), x.mass * x.cost, balls.state_count) for x in self._arcs),
            np.zeros(balls.state_count),
        )

    def _check_mass(self, moves: Moves, expected: Floats) -> bool:
        """Record the error in each pair's total mass, and return whether there are moves."""
        if len(moves.mass) or expected.any():
            total = sum_by_group(moves.pair, moves.mass, len(expected))
            error = divide_or_zero(np.abs(total - expected), np.maximum(total, expected))
            is_reachable = self.balls.repeat_by_action(self.balls.is_reachable)
            self.mass_error = np.max(error, where=is_reachable, initial=self.mass_error)
        return bool(len(moves.mass))

    def _check_allowed(self, moves: Moves, is_allowed: Bools, may_change_to: Bools) -> None:
        """A move may change its pair only to one of its own state that is in `may_change_to`."""
        changed = np.flatnonzero(moves.pair != moves.new_pair)
        pair, new_pair = moves.pair[changed], moves.new_pair[changed]
        is_same_state = self.balls.get_states(pair) == self.balls.get_states(new_pair)
        is_allowed[changed] &= may_change_to[new_pair] & is_same_state
        self.impossible_mass += float(np.abs(moves.mass[~(is_allowed & (moves.mass >= 0))]).sum())

    def _find_entries(self, moves: Moves) -> Ints:
        return self.balls.destinations.find_entries(self.balls.support_set[moves.new_pair], moves.destination)

    def _read_observed(self, moves: Moves) -> Arcs:
        balls, entry = self.balls, self._find_entries(moves)
        index = balls.offsets.take(moves.pair) + moves.rank
        is_logged = (moves.rank >= 0) & (index < balls.offsets[1:].take(moves.pair))
        self._check_allowed(moves, is_logged & balls.is_observable[entry], balls.is_joint_action)
        self.moved_transition = index = index * is_logged
        self.remaining = balls.count.copy()
        logged_count = self.remaining.take(index)
        np.subtract.at(self.remaining, index, moves.mass * balls.state_counts[balls.get_states(moves.pair)])
        fraction = self.remaining.take(index) / logged_count
        self.mass_error = -np.min(fraction, initial=0)
        self.remaining[index[fraction <= _RESIDUAL_FRACTION]] = 0
        cost = balls.metric.compute_pairs(balls.source.take(index), moves.destination)
        cost[moves.pair != moves.new_pair] += balls.action_cost
        return Arcs(moves.pair, moves.mass, balls.weight.take(moves.new_pair), 0.0, entry, cost)

    def _read_censored(self, moves: Moves) -> Arcs:
        """Censored mass moves freely, except that it pays one diameter to terminate if it is known not to."""
        balls, entry, is_change = self.balls, self._find_entries(moves), moves.pair != moves.new_pair
        is_free = ~is_change & balls.allows_censored[entry]
        self._check_allowed(moves, is_free | balls.is_observable[entry], balls.is_joint_action)
        cost = np.where(is_change, balls.action_cost, balls.metric.diameter * ~is_free)
        return Arcs(moves.pair, moves.mass, balls.weight[moves.new_pair], 0.0, entry, cost)

    def _read_unobserved(self, moves: Moves) -> Arcs:
        entry = self._find_entries(moves)
        reward = self.balls.get_unobserved_reward(moves.new_pair, self._sign)
        self._check_allowed(moves, entry >= 0, self.balls.is_free_action)
        return Arcs(moves.pair, moves.mass, 1.0, reward, entry, 0.0)

    def _read_shifts(self, moves: Moves) -> Arcs:
        balls, mass = self.balls, self.balls.shift_mass
        self._check_allowed(moves, (moves.pair == moves.new_pair) & (mass[moves.pair] > 0), mass > 0)
        fraction = 1 - divide_or_zero(sum_by_group(moves.pair, moves.mass, len(mass)), mass)
        self.mass_error = max(self.mass_error, -fraction.min())
        unshifted = np.flatnonzero((fraction > _RESIDUAL_FRACTION) & (mass > 0))
        pair, mass = np.append(moves.pair, unshifted), np.append(moves.mass, (fraction * mass)[unshifted])
        shift, cost = balls.compute_shifts(pair, self._sign)
        shift[len(moves.pair) :] = cost[len(moves.pair) :] = 0
        return Arcs(pair, mass, balls.weight[pair], shift, np.full(len(pair), -1), cost)

    def evaluate_pairs(
        self, values: Floats, transform: np.ufunc = np.positive, with_rewards: bool = True
    ) -> Floats:
        """Return the plan's value as an array [state, action]. `transform` is applied to each term."""
        balls, values = self.balls, transform(values)
        shape = len(balls.weight), len(values)
        total = csr_array((self.remaining, balls.source, balls.offsets), shape) @ values
        total *= balls.set_discount.take(balls.support_set)
        if with_rewards and balls.transition_reward is not None:
            reward = self.remaining * transform(balls.transition_reward)
            total += sum_by_group(balls.transition_pair, reward, len(total))
        total /= balls.repeat_by_action(np.where(balls.state_counts, balls.state_counts, 1))
        targets = balls.entry_discount * values[balls.entry_state]
        if with_rewards:
            total += balls.pair_mass * transform(balls.reward)
            targets += transform(balls.entry_reward)
        total *= balls.weight
        for arcs in self._arcs:
            value = arcs.mass * arcs.weight * (with_rewards * transform(arcs.reward) + targets[arcs.entry])
            np.add.at(total, arcs.pair, value)
        return total.reshape(balls.state_count, -1)
