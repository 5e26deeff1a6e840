"""Inverse propensity weighting of the rows within each state-action pair.

If the propensity is constant within each pair, this changes nothing. Otherwise it removes the bias from a
logging policy that changed over time, or that used more information than the state.
"""

from dataclasses import dataclass, replace

import numpy as np

from dro_lp.core.arrays import Floats, divide_or_zero
from dro_lp.mdp.log import Log
from dro_lp.mdp.roles import Role
from dro_lp.mdp.row_batch import RowBatch, count_transitions
from dro_lp.mdp.transition_counts import TransitionCounts, merge_counts


@dataclass(frozen=True, eq=False)
class PropensityWeights:
    """A row's weight is `scale[state, action] / propensity`, in the log's indices.

    The weights of a pair sum to its effective sample size, (Σ weight)² / Σ weight². `transition_counts` are
    the log's counts with these weights.
    """

    scale: Floats
    transition_counts: TransitionCounts

    def compute_row_weights(self, batch: RowBatch) -> Floats:
        assert batch.propensity is not None
        return self.scale[batch.state, batch.action] / batch.propensity


def compute_propensity_weights(log: Log) -> PropensityWeights | None:
    """Return None if the log has no propensities, or if they are constant within each pair."""
    if Role.PROPENSITY not in log.roles:
        return None
    shape = len(log.states), len(log.actions)
    moments = np.zeros((3, shape[0] * shape[1]))
    for batch in log.iterate_batches():
        assert batch.propensity is not None
        pair = batch.state * shape[1] + batch.action
        for power, moment in enumerate(moments):
            np.add.at(moment, pair, batch.count / batch.propensity**power)
    row_counts, weight_sum, square_sum = moments.reshape(3, *shape)
    scale = divide_or_zero(weight_sum, square_sum)
    if np.allclose(scale * weight_sum, row_counts, rtol=1e-9, atol=0):
        return None
    weights = PropensityWeights(scale, log.transition_counts)
    batches = (replace(x, count=x.count * weights.compute_row_weights(x)) for x in log.iterate_batches())
    return replace(weights, transition_counts=merge_counts([count_transitions([x]) for x in batches]))
