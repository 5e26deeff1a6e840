"""Machine replacement: is a new repair rule better than the old one, judging by the old one's log?

A machine wears through the states s = 0 … 7, and each period it is left alone (a = 0) or repaired (a = 1).
Reaching state 7 costs 20, a long repair (state 8) costs 10, and a normal one (state 9) costs 2. The model is
that of Wiesemann, Kuhn and Rustem (2013). A policy's value is R = (1 − γ) E Σ_t γ^t r_t, with γ = 0.8.

The old rule repairs at random. We simulate its log, let one half of the episodes choose the policy with
the best worst case, and take the interval from the other half. Since the model is known, each interval can
be compared with the truth. The naive answer is the policy that is best if the log's frequencies are exact.
"""

import csv
from pathlib import Path

import numpy as np

import dro_lp as dro

DISCOUNT = 0.8
HISTORICAL = np.array([[0.8, 0.2]] * 7 + [[0, 1], [0, 1], [1, 0]])


def read_mdp(name="machine_replacement_mdp.csv"):
    with open(Path(__file__).parent / "data" / name, newline="") as file:
        _, *rows = csv.reader(file)
    return dro.MDP.from_table([(*map(int, row[:3]), *map(float, row[3:])) for row in rows])


def main():
    mdp = read_mdp()
    log = mdp.simulate(HISTORICAL, episodes=200, steps=25)
    known = {"reward_range": mdp.reward_range, "initial": mdp.initial}
    robust = dro.PolicyOptimization(log, DISCOUNT, **known).solve()
    naive = dro.PolicyOptimization(log, DISCOUNT, radius=0, **known).solve()
    results = {
        "old rule": (HISTORICAL, dro.OffPolicyEvaluation(log, HISTORICAL, DISCOUNT, **known).solve()),
        "robust policy": (robust.policy, robust),
        "naive policy": (naive.policy, naive),
    }
    print(f"{log}\n\n{'reward per step':<16}{'lower':>8}{'upper':>8}{'truth':>8}   P(repair) by state")
    values = {}
    for name, (policy, result) in results.items():
        values[name] = result.lower, mdp.value(policy, DISCOUNT), result.upper
        repairs = " ".join(f"{probability:.2g}" for probability in np.asarray(policy)[:, 1])
        print(f"{name:<16}{result.lower:8.3f}{result.upper:8.3f}{values[name][1]:8.3f}   {repairs}")
    gain = robust.evaluation.compare(HISTORICAL)
    print(f"\nRobust policy minus old rule: [{gain.lower:.3f}, {gain.upper:.3f}], so it is {gain.verdict}.")
    return values, gain


if __name__ == "__main__":
    main()
