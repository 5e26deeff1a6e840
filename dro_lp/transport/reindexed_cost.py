"""A cost on states that are mapped to the indices of another cost."""

import numpy as np

from dro_lp.core.arrays import Floats, Ints
from dro_lp.transport.cost import Cost


class ReindexedCost(Cost):
    """`cost[base_index[i], base_index[k]]`. A state with base index −1 is `default_cost` from all others."""

    def __init__(self, cost: Cost, base_index: Ints, default_cost: float) -> None:
        self.cost, self.base_index, self.default_cost = cost, base_index, default_cost
        self.shape = len(base_index), len(base_index)

    def _apply_default(self, costs: Floats, origins: Ints, destinations: Ints) -> Floats:
        is_unmapped = (self.base_index[origins] < 0) | (self.base_index[destinations] < 0)
        return np.where(is_unmapped, self.default_cost * (origins != destinations), costs)

    def compute_block(self, origins: Ints, destinations: Ints) -> Floats:
        costs = self.cost.compute_block(
            self.base_index[origins].clip(0), self.base_index[destinations].clip(0)
        )
        return self._apply_default(costs, origins[:, None], destinations)

    def compute_pairs(self, origins: Ints, destinations: Ints) -> Floats:
        costs = self.cost.compute_pairs(
            self.base_index[origins].clip(0), self.base_index[destinations].clip(0)
        )
        return self._apply_default(costs, origins, destinations)
