"""ICU-Sepsis: what can a log of intensive-care stays say about a policy's probability of survival?

The model of Choudhary, Gupta and Thomas (2024) has 716 states and 25 treatments, estimated from patient
records. Three states end a stay, and entering the one of survival pays 1. With γ close to 1, the return
R = E Σ_t γ^t r_t is the probability of survival. This needs the extra `models`.

First, the true model serves as the log, at radius 0, and gives the published values. Then the clinicians'
policy is simulated, and their commonest treatment is evaluated from those stays alone. The naive answer is
the value of the policy that looks best in the fitted model: it promises far more than it delivers.
"""

from importlib.metadata import distribution

import numpy as np
import pandas as pd

import dro_lp as dro

DISCOUNT, TERMINAL, SURVIVAL = 1 - 1e-8, [713, 714, 715], 714


def load_arrays():
    # Importing the package would load two versions of Gym, only to reach this file.
    with np.load(distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz")) as file:
        return file["tx_mat"], file["d_0"], file["expert_policy"]


def icu_sepsis(model=None):
    """The model, and the clinicians' policy."""
    transitions, initial, clinicians = model or load_arrays()
    rewards = np.broadcast_to(np.arange(716) == SURVIVAL, transitions.shape)
    return dro.MDP(transitions, rewards, initial, terminal=TERMINAL), clinicians


def main():
    transitions, initial, clinicians = model = load_arrays()
    survives = {"next_state": range(716), "reward": np.arange(716) == SURVIVAL}
    known = {"rewards": pd.DataFrame(survives), "initial": initial, "terminal": TERMINAL, "normalize": False}
    exact, policies = (
        dro.Log.from_counts(transitions),
        {"random": np.full((716, 25), 1 / 25), "expert": clinicians},
    )
    published = {
        name: dro.OffPolicyEvaluation(exact, policy, DISCOUNT, radius=0, **known)
        .solve("fixed_point")
        .estimate
        for name, policy in policies.items()
    }
    published["optimal"] = (
        dro.PolicyOptimization(exact, DISCOUNT, radius=0, **known).solve("fixed_point").estimate
    )
    print("Survival in the true model: " + ", ".join(f"{name} {p:.5f}" for name, p in published.items()))

    mdp, _ = icu_sepsis(model)
    log, commonest = mdp.simulate(clinicians, episodes=20_000, steps=500), clinicians.argmax(axis=1)
    result = dro.OffPolicyEvaluation(log, commonest, DISCOUNT, **known).solve("fixed_point")
    truth = mdp.value(commonest, DISCOUNT, normalize=False)
    print(f"\n{log}\nThe commonest treatment: [{result.lower:.3f}, {result.upper:.3f}]; truly {truth:.3f}.")
    naive = dro.PolicyOptimization(log, DISCOUNT, radius=0, **known).solve("fixed_point")
    delivered = mdp.value(naive.policy, DISCOUNT, normalize=False)
    print(f"The fitted model's best policy promises {naive.lower:.3f}, and delivers {delivered:.3f}.")
    return published, (result.lower, truth, result.upper), (naive.lower, delivered)


if __name__ == "__main__":
    main()
