"""The distinct transitions of a log, with their counts and reward statistics."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dro_lp.core.arrays import Bools, Floats, Ints, freeze_arrays
from dro_lp.mdp.factorize import group_integers

NO_SUCCESSOR = -1


@dataclass(frozen=True, eq=False)
class LoggedRewards:
    """For each transition: the mean reward, the sum of squared deviations, the minimum and the maximum.

    `mean_residual` is the rounding error of `mean`. It keeps `squares` accurate when statistics are merged.
    """

    mean: Floats
    squares: Floats
    low: Floats
    high: Floats
    mean_residual: Floats

    def __post_init__(self) -> None:
        freeze_arrays(self)

    @classmethod
    def from_rows(cls, reward: Floats) -> LoggedRewards:
        zeros = np.broadcast_to(0.0, len(reward))
        return cls(reward, zeros, reward, reward, zeros)

    def take(self, indices: Ints | Bools | slice) -> LoggedRewards:
        if self.low is self.high:
            return self.from_rows(self.mean[indices])
        return LoggedRewards(*(column[indices] for column in vars(self).values()))

    @np.errstate(over="ignore", invalid="ignore")
    def combine(self, group: Ints, count: Floats | None, total: Floats) -> LoggedRewards:
        """Return the statistics of each group, given each entry's `count` (None for 1) and each `total`."""
        has_single_rows = self.low is self.high
        low, high = np.full(len(total), np.inf), np.full(len(total), -np.inf)
        np.minimum.at(low, group, self.low)
        np.maximum.at(high, group, self.high)
        # Subtracting the minimum keeps equal rewards exact, and avoids cancellation under a large offset.
        excess = low.take(group)
        np.subtract(self.mean, excess, out=excess)
        if not has_single_rows:
            excess += self.mean_residual
        mean_excess = np.bincount(group, excess if count is None else count * excess) / total
        excess -= mean_excess.take(group)
        excess *= excess if count is None else count * excess
        squares = np.bincount(group, excess if has_single_rows else excess + self.squares)
        mean = np.minimum(low + mean_excess, high)
        return LoggedRewards(mean, squares, low, high, mean_excess - (mean - low))


@dataclass(frozen=True, eq=False)
class TransitionCounts:
    """Parallel arrays of indices into a log's labels. Every count is positive.

    In a `Log` the entries are distinct and sorted by (state, action, next_state, terminated), as `aggregate`
    returns them. `next_state` is `NO_SUCCESSOR` where it was not logged.
    """

    state: Ints
    action: Ints
    next_state: Ints
    terminated: Bools
    count: Floats
    rewards: LoggedRewards | None = None

    def __post_init__(self) -> None:
        freeze_arrays(self)

    def __len__(self) -> int:
        return len(self.count)

    def take(self, indices: Ints | Bools | slice) -> TransitionCounts:
        keys = self.state[indices], self.action[indices], self.next_state[indices], self.terminated[indices]
        return TransitionCounts(*keys, self.count[indices], self.rewards and self.rewards.take(indices))

    def reindex(self, state_indices: Ints, action_indices: Ints) -> TransitionCounts:
        """Map the states and actions to other indices. `aggregate` restores the order."""
        next_state = np.append(state_indices, NO_SUCCESSOR)[self.next_state]
        state, action = state_indices[self.state], action_indices[self.action]
        return replace(self, state=state, action=action, next_state=next_state)

    def aggregate(self) -> TransitionCounts:
        """Sort the entries, and combine those of the same transition."""
        if not len(self):
            return self
        # One integer key for each entry, with the columns as its digits.
        digits: list[np.ndarray] = [self.action, self.next_state - np.int32(NO_SUCCESSOR), self.terminated]
        key: Ints = self.state.astype(np.int64)
        radices = [int(digit.max()) + 1 for digit in digits]
        for digit, radix in zip(digits, radices, strict=True):
            if radix > 1:
                key *= radix
                key += digit
        # Stored rows have narrow types, in which index arithmetic would overflow.
        is_wide = min(self.state.itemsize, self.action.itemsize, self.next_state.itemsize) >= 4
        if is_wide and (key[1:] > key[:-1]).all():
            return self
        order, group, key = group_integers(key)
        for index, radix in reversed(list(enumerate(radices))):
            key, remainder = key // radix, key
            digits[index] = (remainder - key * radix).astype(np.int32)
        count = None if self.count.strides == (0,) and self.count[0] == 1 else self.count[order]
        total = np.bincount(group, count).astype(float, copy=False)
        rewards = self.rewards and self.rewards.take(order).combine(group, count, total)
        action, next_state, terminated = digits[0], digits[1] + NO_SUCCESSOR, digits[2] > 0
        return TransitionCounts(key.astype(np.int32), action, next_state, terminated, total, rewards)


def merge_counts(parts: Sequence[TransitionCounts]) -> TransitionCounts:
    """Concatenate and aggregate counts that share their labels."""
    if len(parts) == 1:
        return parts[0].aggregate()
    statistics = [vars(part.rewards).values() for part in parts if part.rewards is not None]
    rewards = LoggedRewards(*map(np.concatenate, zip(*statistics, strict=True))) if statistics else None
    columns = ((part.state, part.action, part.next_state, part.terminated, part.count) for part in parts)
    state, action, next_state, terminated, count = map(np.concatenate, zip(*columns, strict=True))
    return TransitionCounts(state, action, next_state, terminated, count, rewards).aggregate()
