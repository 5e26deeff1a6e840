"""Batched fractional knapsacks against the dual bound λ · capacity + Σ weight · (ratio − λ)⁺."""

import numpy as np
import pytest

from dro_lp.transport.knapsack import Knapsacks, solve_knapsack


def assert_optimal(solution, group, ratio, weight, capacity):
    """A feasible selection whose value equals a dual bound is optimal."""
    count, mass = len(capacity), solution.fraction * weight[solution.item]
    assert len(np.unique(solution.item)) == len(solution.item)
    assert ((solution.fraction > 0) & (solution.fraction <= 1)).all()
    assert (solution.group == group[solution.item]).all()
    assert (np.bincount(solution.group, mass, count) <= capacity * (1 + 1e-12)).all()
    surplus = weight * (ratio - solution.multiplier[group]).clip(0)
    dual_bound = solution.multiplier.clip(0) * capacity + np.bincount(group, surplus, count)
    assert np.bincount(solution.group, mass * ratio[solution.item], count) == pytest.approx(
        dual_bound, rel=1e-9, abs=0
    )


@pytest.mark.parametrize("has_ties", [False, True])
@pytest.mark.parametrize("scale", [0, 0.5, 20, 1e4])
@pytest.mark.parametrize(("group_count", "item_count"), [(1, 20_000), (7, 20), (2000, 60_000)])
def test_solution_is_optimal(group_count, item_count, scale, has_ties):
    rng = np.random.default_rng(item_count)
    group = (group_count * rng.random(item_count) ** 2).astype(int)
    ratio, weight = rng.normal(1, 1, item_count), rng.uniform(0.1, 2, item_count)
    capacity = scale * rng.uniform(0, 4, group_count)
    if has_ties:
        ratio, weight, capacity = np.round(ratio), np.ceil(weight), np.round(capacity)
    solution = Knapsacks.from_groups(group, group_count).solve(ratio.take, weight, capacity)
    assert_optimal(solution, group, ratio, weight, capacity)


@pytest.mark.parametrize("drift", [1e-12, 1e-2, 1])
def test_selection_remains_optimal_within_its_margin(drift):
    rng = np.random.default_rng(0)
    group, capacity = np.repeat(np.arange(1000), 20), rng.uniform(0, 5, 1000)
    ratio, weight = rng.random((2, len(group)))
    knapsacks = Knapsacks(np.arange(0, len(group) + 1, 20))
    previous = knapsacks.solve(ratio.take, weight, capacity)
    ratio = ratio + drift * rng.random(len(group))
    solution = knapsacks.solve(
        ratio.take, weight, capacity, previous._replace(margin=previous.margin - drift)
    )
    assert_optimal(solution, group, ratio, weight, capacity)


def test_knapsack_without_items_selects_nothing():
    solution = solve_knapsack(np.empty(0), np.empty(0), 1.0)
    assert (len(solution.item), solution.multiplier.tolist()) == (0, [0])
