"""The cross-fitted state values that serve as the control variate. A poor fit adds variance but no bias."""

import numpy as np

from dro_lp.core.arrays import Floats, Ints, divide_or_zero
from dro_lp.mdp.roles import Role
from dro_lp.mdp.transition_counts import NO_SUCCESSOR
from dro_lp.ope.inputs.policies import PolicySource
from dro_lp.ope.intervals.doubly_robust.episodes import Episodes, Steps

# Each state's value is shrunk towards the overall mean by this many pseudo-rows.
_PRIOR_ROWS = 20.0
_MAX_ITERATIONS, _MAX_STORED_VALUES = 1_000, 10_000_000


class ValueModel:
    """Value iteration on the transitions weighted by π / π_b, fitted separately on two folds."""

    def __init__(self, episodes: Episodes, policy: Floats | PolicySource) -> None:
        self._episodes, terminal = episodes, episodes.data.space.terminal
        self._state_count = state_count = len(terminal)
        # The rows of an aggregated log are split by outcome, so they cannot form folds.
        self._fold_count = 1 if Role.COUNT in episodes.log.roles else 2
        size, horizon = self._fold_count * state_count, episodes.horizon
        weight_sum: Floats = np.zeros(size)
        reward_sum = np.zeros(size)
        transitions = None
        for steps in episodes.iterate_steps():
            rows, offset = steps.rows, self._assign_folds(steps) * state_count
            weight = rows.batch.count * episodes.compute_ratios(policy, rows) * ~terminal[rows.state]
            np.add.at(weight_sum, offset + rows.state, weight)
            np.add.at(reward_sum, offset + rows.state, weight * steps.reward)
            if horizon != 1:
                from scipy.sparse import csr_array

                next_state = np.where(rows.next_state == NO_SUCCESSOR, rows.state, rows.next_state)
                part = csr_array((weight, (offset + rows.state, offset + next_state)), (size, size))
                transitions = part if transitions is None else transitions + part

        weight_sum = weight_sum.reshape(self._fold_count, -1)
        layers: list[Floats] = [np.zeros(weight_sum.shape)]
        iteration_count = min(horizon or int(7 / (1 - episodes.discount)), _MAX_ITERATIONS)
        for _ in range(min(iteration_count, _MAX_STORED_VALUES // size + 1) if horizon else iteration_count):
            future = 0 if transitions is None else episodes.discount * (transitions @ layers[-1].ravel())
            total: Floats = (reward_sum + future).reshape(weight_sum.shape)
            mean = divide_or_zero(total.sum(axis=1, keepdims=True), weight_sum.sum(axis=1, keepdims=True))
            values = (total + _PRIOR_ROWS * mean) / (weight_sum + _PRIOR_ROWS) * ~terminal
            layers = [*layers, values] if horizon else [values]
        # A row uses the values of the other fold.
        self._values = np.array(layers)[:, ::-1]

    def _assign_folds(self, steps: Steps) -> Ints:
        batch = steps.rows.batch
        key = (batch.episode_hash >> np.uint64(63))[batch.episode] if batch.cluster is None else batch.cluster
        return key.astype(np.intp) % self._fold_count

    def predict(self, steps: Steps, state: Ints, step: Ints) -> Floats:
        """Return the fitted return from `state` at `step`, for each row of `steps`."""
        horizon = self._episodes.horizon
        layer = (horizon - step).clip(0, len(self._values) - 1) if horizon else 0
        return self._values[layer, self._assign_folds(steps), state]
