"""Healthcare management: how much treatment, when stronger treatment is less pleasant but safer?

A patient is in one of the states s = 1 … 6, and 6 is death, which pays 0 for ever. No treatment, a low dose
and a high dose pay 10, 8 and 6 a period. The state stays with probability 0.4, worsens with probability
0.3, 0.2 or 0.1, and otherwise improves. A policy's value is R = (1 − γ) E Σ_t γ^t r_t, with γ = 0.95.

The log comes from doses chosen at random. The target raises the dose with the state. Its 95% interval
narrows like 1/√n. The naive answer, the log's discounted mean reward, tends to another policy's value.
"""

import numpy as np

import dro_lp as dro

DISCOUNT = 0.95
STATES, DOSES = range(1, 7), ("none", "low", "high")
REWARDS = np.outer([1, 1, 1, 1, 1, 0], [10, 8, 6])
TARGET = dict(zip(STATES, ("none", "low", "low", "high", "high", "none"), strict=True))
UNIFORM = np.full((6, 3), 1 / 3)


def healthcare():
    transitions = np.zeros((6, 3, 6))
    transitions[5, :, 5] = 1
    for state in range(5):
        for dose, worsens in enumerate((0.3, 0.2, 0.1)):
            for next_state, probability in (
                (state, 0.4),
                (state + 1, worsens),
                (max(state - 1, 0), 0.6 - worsens),
            ):
                transitions[state, dose, next_state] += probability
    return dro.MDP(transitions, REWARDS, [0.2] * 5 + [0], states=STATES, actions=DOSES)


def main():
    mdp = healthcare()
    truth = mdp.value(TARGET, DISCOUNT)
    print(f"The target's true reward per step is {truth:.3f}.\n")
    print(f"{'patients':>8}{'lower':>9}{'estimate':>9}{'upper':>9}{'naive':>9}")
    results = {}
    for patients in 10, 100, 1000, 10_000:
        rows = mdp.sample(UNIFORM, patients, steps=100)
        problem = dro.OffPolicyEvaluation(rows.to_log(), TARGET, DISCOUNT, reward_range=(0, 10))
        results[patients] = result = problem.solve()
        naive = (1 - DISCOUNT) * DISCOUNT**rows.step @ rows.reward / patients
        print(f"{patients:8,}{result.lower:9.3f}{result.estimate:9.3f}{result.upper:9.3f}{naive:9.3f}")
    return truth, results


if __name__ == "__main__":
    main()
