"""One worst-case expectation three ways: the primal LP, its dual, and a search in one dimension.

A depot has served calls at km 1, 2 and 4 of a road, and a call at km z costs z². What could the mean
cost be, if the calls move by 0.6 km on average?

Samples i have weights w_i, support points k have losses l_k, a move costs c_ik, and the radius is θ.

    primal          max Σ plan_ik l_k    s.t. Σ_k plan_ik = w_i,  Σ plan_ik c_ik ≤ θ,  plan ≥ 0
    dual            min λθ + Σ w_i u_i   s.t. u_i ≥ l_k − λ c_ik,  λ ≥ 0
    one dimension   min over λ ≥ 0 of  λθ + Σ w_i max_k (l_k − λ c_ik)

The last follows from the dual, since at an optimum each u_i is the largest of its right-hand sides.
"""

import sys

import numpy as np

import dro_lp as dro

CALLS, WEIGHTS, ROAD, RADIUS = np.array([1, 2, 4]), np.array([0.4, 0.4, 0.2]), np.arange(6), 0.6
LOSS, COST = ROAD**2, np.abs(CALLS[:, None] - ROAD)


def evaluate_dual_function(multiplier):
    return multiplier * RADIUS + WEIGHTS @ (LOSS - multiplier * COST).max(axis=1)


def plot_solution(path, result):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.4), layout="constrained")
    masses, curve = figure.subplots(1, 2)
    masses.bar(CALLS - 0.2, WEIGHTS, 0.4, label="observed")
    masses.bar(ROAD + 0.2, result.distribution, 0.4, label="worst case")
    masses.set(xlabel="km", ylabel="share of calls")
    masses.legend()
    multipliers = np.linspace(3, 12, 91)
    curve.plot(multipliers, [evaluate_dual_function(multiplier) for multiplier in multipliers])
    curve.plot(result.multiplier, result.value, "o")
    curve.set(xlabel="multiplier of the radius, λ", ylabel="bound on the mean cost")
    figure.savefig(path)


def main(image_path=None):
    problem = dro.WorstCaseExpectation(LOSS, dro.WassersteinBall(CALLS, RADIUS, ROAD, weights=WEIGHTS))
    print(f"The sample average is {WEIGHTS @ CALLS**2:g}.")

    primal = problem.primal_model()
    values = {"primal": dro.solve(primal).objective}
    print(f"\nThe primal LP gives {values['primal']:g}, with this plan:")
    for (i, k), mass in primal.plan.items():
        if mass.value > 0:
            print(f"  {mass.value:.3f} of the calls from km {CALLS[i]} to km {ROAD[k]}")

    dual = problem.dual_model()
    values["dual"] = dro.solve(dual).objective
    print(f"\nThe dual LP gives {values['dual']:g}, with a multiplier of {dual.multiplier.value:g} a km.")

    result = problem.solve("closed_form")
    values["one dimension"] = evaluate_dual_function(result.multiplier)
    print("\nIn one dimension, every multiplier gives a bound, and the minimum is the answer:")
    for multiplier in result.multiplier + np.arange(-2, 3):
        print(f"  multiplier {multiplier:g}: {evaluate_dual_function(multiplier):g}")
    if image_path:
        plot_solution(image_path, result)
    return values


if __name__ == "__main__":
    main(*sys.argv[1:2])
