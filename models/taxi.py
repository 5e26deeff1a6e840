"""Taxi: naming only the states that can occur narrows the interval.

Gymnasium's taxi has 500 states, each a square, the passenger's location and a destination. A step pays −1, a
wrong pick-up or drop-off −10, and a delivery 20. The return is R = E Σ_t γ^t r_t, with γ = 0.95. The target
is the best policy, and the log's policy takes a random action on 40% of its steps.
This needs the extra `models`.

The ball lets any named state follow any other. So a policy given as an array, which names all 500, lets the
worst case use the 96 that no trip reaches, and of which the log says nothing. Naming only the reachable
states narrows the interval. The naive answer is the estimate, with no interval.
"""

import numpy as np

import dro_lp as dro

DISCOUNT = 0.95


def taxi():
    from gymnasium.envs.toy_text import TaxiEnv

    return dro.MDP.from_gymnasium(TaxiEnv())


def find_optimal_policy(mdp):
    """The moves are certain, so a log with every pair in it is the model."""
    log = mdp.simulate(np.full((500, 6), 1 / 6), episodes=2000, steps=200)
    best = dro.PolicyOptimization(log, DISCOUNT, radius=0, reward_range=mdp.reward_range).solve("fixed_point")
    return mdp.policy(best.policy).probabilities.argmax(axis=1)


def main():
    mdp = taxi()
    target = find_optimal_policy(mdp)
    log = mdp.simulate(0.6 * np.eye(6)[target] + 0.4 / 6, episodes=3000, steps=200)
    truth = mdp.value(target, DISCOUNT, normalize=False)
    known = {"reward_range": mdp.reward_range, "normalize": False}
    variants = {
        "all 500 states": {},
        "the reachable states": {"states": mdp.reachable},
    }
    print(f"{log}\nThe target's true return is {truth:.3f}.\n")
    print(f"{'states named':<24}{'lower':>9}{'estimate':>9}{'upper':>9}")
    results = {}
    for name, options in variants.items():
        problem = dro.OffPolicyEvaluation(log, target, DISCOUNT, **known, **options)
        results[name] = result = problem.solve("fixed_point")
        print(f"{name:<24}{result.lower:9.3f}{result.estimate:9.3f}{result.upper:9.3f}")
    return truth, results


if __name__ == "__main__":
    main()
