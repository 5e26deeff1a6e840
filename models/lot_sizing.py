"""Lot-sizing on a network: stock is placed before demand is known, and then transshipped.

    x_i        the stock at site i, at a cost of 1 a unit
    ξ_i        the demand at site i, between 0 and 20
    Q(x, ξ)    min Σ_ij distance_ij y_ij + penalty Σ_i w_i
               s.t. x_i + Σ_j y_ji − Σ_j y_ij + w_i ≥ ξ_i,   0 ≤ y_ij ≤ capacity_ij,   w ≥ 0

    min over x of  Σ_i x_i + the worst E Q(x, ξ)

The support is the whole box of demands, and the worst case over it is exact. With few samples, the sample
average stocks too little. The comparison repeats both decisions over several training sets, and evaluates
them on new demands.
"""

from typing import NamedTuple

import numpy as np
import pyomo.environ as pyo

import dro_lp as dro

MAX_DEMAND, PENALTY = 20, 5
SITE_COUNT, SAMPLE_COUNT, RADIUS, TRAINING_SET_COUNT = 4, 5, 1, 8


class Network(NamedTuple):
    distance: np.ndarray
    capacity: np.ndarray


def create_network(site_count, seed=0):
    random = np.random.default_rng(seed)
    capacity = MAX_DEMAND / (site_count - 1) / random.random((site_count, site_count))
    locations = 10 * random.random((site_count, 2))
    return Network(np.linalg.norm(locations[:, None] - locations, axis=2), capacity)


def draw_demands(site_count, sample_count, seed):
    return MAX_DEMAND * np.random.default_rng(seed).random((sample_count, site_count))


def build_model(network, ambiguity, form="auto"):
    model = pyo.ConcreteModel("lot-sizing")
    model.sites = pyo.Set(initialize=range(len(network.distance)))
    model.stock = pyo.Var(model.sites, bounds=(0, MAX_DEMAND))

    def add_transshipment(stage, demand):
        stage.shipped = pyo.Var(model.sites, model.sites, bounds=lambda _, i, j: (0, network.capacity[i, j]))
        stage.emergency = pyo.Var(model.sites, within=pyo.NonNegativeReals)

        @stage.Constraint(model.sites)
        def served(stage, i):
            net_inflow = sum(stage.shipped[j, i] - stage.shipped[i, j] for j in model.sites)
            return model.stock[i] + net_inflow + stage.emergency[i] >= demand[i]

        shipping = sum(network.distance[arc] * shipped for arc, shipped in stage.shipped.items())
        return shipping + PENALTY * sum(stage.emergency.values())

    model.operation = dro.worst_case(ambiguity, recourse=add_transshipment, form=form)
    model.cost = pyo.Objective(expr=sum(model.stock.values()) + model.operation.expectation)
    return model


def main():
    network = create_network(SITE_COUNT)
    # A ball of radius 0 around new demands evaluates a given stock.
    test_model = build_model(network, dro.DivergenceBall(draw_demands(SITE_COUNT, 500, seed=100), 0))
    rows = {"sample average": [], "robust": []}
    for seed in range(TRAINING_SET_COUNT):
        demands = draw_demands(SITE_COUNT, SAMPLE_COUNT, seed)
        model = build_model(network, dro.WassersteinBall(demands, 0, dro.Box(0, MAX_DEMAND)))
        for name, radius in ("sample average", 0), ("robust", RADIUS):
            model.operation.radius = radius
            in_sample, stock = dro.solve(model).objective, model.stock.extract_values()
            test_model.stock.set_values(stock)
            rows[name].append(
                (sum(stock.values()), in_sample, sum(stock.values()) + test_model.operation.value())
            )
    print(f"Means over {TRAINING_SET_COUNT} training sets of {SAMPLE_COUNT} samples:")
    print(f"{'':16}{'stock':>8}{'in sample':>12}{'out of sample':>16}")
    means = {name: np.mean(results, axis=0) for name, results in rows.items()}
    for name, (stock, in_sample, out_of_sample) in means.items():
        print(f"{name:16}{stock:8.1f}{in_sample:12.1f}{out_of_sample:16.1f}")
    return {name: out_of_sample for name, (*_, out_of_sample) in means.items()}


if __name__ == "__main__":
    main()
