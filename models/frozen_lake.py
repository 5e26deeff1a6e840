"""FrozenLake: the value of a careful walk, from the log of a careless one.

Gymnasium's 4 × 4 lake is slippery, and only reaching the goal pays, so the return R = E Σ_t γ^t r_t, with
γ = 0.99, is a discounted probability of success. The target is the best policy. The log's policy takes a
random action on 40% of its steps. This needs the extra `models`.

The 95% interval uses neither the logging policy nor the map. The naive answer, importance sampling,
weights each episode by Π_t π(a_t | s_t) / π_b(a_t | s_t), which is 0 for nearly every long one.
"""

import numpy as np

import dro_lp as dro

DISCOUNT = 0.99
TARGET = np.eye(4)[[0, 3, 3, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0]]
BEHAVIOR = 0.6 * TARGET + 0.1


def frozen_lake():
    import gymnasium

    return dro.MDP.from_gymnasium(gymnasium.make("FrozenLake-v1"))


def estimate_by_importance_sampling(rows):
    steps = rows.to_frame()
    steps["ratio"] = (TARGET / BEHAVIOR)[steps.state, steps.action]
    weights = steps.groupby("episode").ratio.cumprod()
    return (weights * DISCOUNT**steps.step * steps.reward).sum() / steps.episode.nunique()


def main():
    mdp = frozen_lake()
    truth = mdp.value(TARGET, DISCOUNT, normalize=False)
    known = {
        "rewards": lambda state, action, next_state: next_state == 15,
        "terminal": mdp.terminal,
        "normalize": False,
    }
    print(f"The target's true return is {truth:.3f}.\n")
    print(f"{'episodes':>8}{'lower':>9}{'estimate':>9}{'upper':>9}{'naive':>9}")
    results = {}
    for episodes in 50, 500, 5000:
        rows = mdp.sample(BEHAVIOR, episodes, steps=100)
        results[episodes] = result = dro.OffPolicyEvaluation(rows.to_log(), TARGET, DISCOUNT, **known).solve()
        naive = estimate_by_importance_sampling(rows)
        print(f"{episodes:8,}{result.lower:9.3f}{result.estimate:9.3f}{result.upper:9.3f}{naive:9.3f}")
    return truth, results


if __name__ == "__main__":
    main()
