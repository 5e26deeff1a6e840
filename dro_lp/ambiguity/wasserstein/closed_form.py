"""The maximum expectation over a Wasserstein ball on a finite support.

    min over λ ≥ 0 of   λ · budget + Σ_i w_i max_k (loss_k − λ cost_ik)

The function is piecewise linear, with breakpoints at the slopes of the samples' concave envelopes. A
fractional knapsack over their segments finds the minimiser, and a plan that splits at most one sample.
"""

import numpy as np

from dro_lp.core.arrays import Floats, Ints
from dro_lp.transport.concave_envelope import ConcaveEnvelopes, concatenate_envelopes, iterate_envelopes
from dro_lp.transport.cost import Cost
from dro_lp.transport.knapsack import solve_knapsack
from dro_lp.transport.multiplier_search import find_optimal_segments
from dro_lp.transport.plan import Optimum, Plan

# The multiplier search takes over when the envelopes exceed this many vertices a sample plus the allowance.
_MAX_VERTICES_PER_SAMPLE, _VERTEX_ALLOWANCE = 30, 100_000


def maximize_expectation(cost: Cost, weights: Floats, budget: float, loss: Floats) -> Optimum:
    samples = np.flatnonzero(weights)
    weights = weights[samples]
    envelopes, min_multiplier = _compute_short_envelopes(cost, samples, weights, budget, loss), 0.0
    if envelopes is None:
        envelopes, min_multiplier = find_optimal_segments(cost, samples, weights, budget, loss)
    starts, sample_of_vertex = envelopes.offsets[:-1], np.repeat(np.arange(len(samples)), envelopes.sizes)
    segments = np.delete(np.arange(len(sample_of_vertex)), starts)
    segment_costs = (envelopes.cost[segments] - envelopes.cost[segments - 1]) * weights[
        sample_of_vertex[segments]
    ]
    capacity = max(0.0, budget - float(weights @ envelopes.cost[starts]))
    solution = solve_knapsack(envelopes.slope[segments], segment_costs, capacity)
    # The mass at a vertex is the fraction of its incoming segment less that of its outgoing segment.
    inflow = np.zeros(len(sample_of_vertex))
    inflow[segments[solution.item]] = solution.fraction
    outflow = np.roll(inflow, -1)
    inflow[starts] = 1
    mass = weights[sample_of_vertex] * (inflow - outflow)
    plan = Plan(samples[sample_of_vertex], envelopes.destination_index, mass, cost.shape)
    # The search's segments can fit the budget exactly, which leaves the knapsack without a critical item.
    multiplier = np.maximum(solution.multiplier, min_multiplier)
    return Optimum(float(plan.mass @ loss[plan.destinations]), plan.sum(axis=0), multiplier, plan)


def _compute_short_envelopes(
    cost: Cost, samples: Ints, weights: Floats, budget: float, loss: Floats
) -> ConcaveEnvelopes | None:
    """Return the envelopes up to the affordable cost; None if they have too many vertices."""
    with np.errstate(over="ignore"):
        max_cost = 2 * budget / weights
    batches, allowance = [], _VERTEX_ALLOWANCE
    for rows, batch in iterate_envelopes(cost, samples, np.arange(len(loss)), loss, max_cost):
        batches.append((rows, batch))
        allowance += _MAX_VERTICES_PER_SAMPLE * len(rows) - len(batch.cost)
        if allowance < 0:
            return None
    return concatenate_envelopes(batches)
