"""The talk's figures: intervals on machine replacement and healthcare, and how their length falls.

Each log has N trajectories, cut off after T steps, from a policy that follows the target on half of its
steps and acts at random on the rest. Rewards and the start are known, γ = 0.95, and everything is divided by
the true value. The radius of a state with n_s rows is calibrated to 95%, or is 0.2 / √n_s, or is that of
Theorem 2. The theory says that the length falls like N^(−1/2). The naive answer is the estimate alone.

`python models/talk_figures.py talk.png` prints the tables and draws the figure. docs/talk.md discusses them.
"""

import sys

import numpy as np
from healthcare import TARGET, healthcare
from machine_replacement import read_mdp

import dro_lp as dro

DISCOUNT, SEEDS = 0.95, range(5)
SWEEPS = {
    "trajectories": {n: (n, 100) for n in (100, 200, 400, 800, 1600)},
    "truncation": {t: (300, t) for t in (25, 50, 100, 200, 400)},
}
INTERVALS = "conditional, calibrated", "conditional, 0.2/√n", "joint, 0.2/√n", "joint, Theorem 2"


def average_rewards_by_pair(mdp, shift=0):
    """The same transitions, with each pair's mean reward: the joint ball takes no other kind."""
    outcomes, transitions = mdp.outcomes, np.zeros((len(mdp.states), len(mdp.actions), len(mdp.states)))
    rewards = np.full(transitions.shape[:2], float(shift))
    np.add.at(transitions, (outcomes.state, outcomes.action, outcomes.next_state), outcomes.count)
    np.add.at(rewards, (outcomes.state, outcomes.action), outcomes.count * mdp.rewards)
    return dro.MDP(transitions, rewards, mdp.initial), rewards


def iterate_problems():
    """Machine rewards are moved into [0, 20], so that a ratio to the truth makes sense."""
    yield "machine replacement", *average_rewards_by_pair(read_mdp(), 20), np.eye(2)[[0] * 5 + [1] * 4 + [0]]
    yield "healthcare", *average_rewards_by_pair(healthcare()), np.asarray(healthcare().policy(TARGET))


def compute_intervals(mdp, rewards, target, size, seed):
    """Each kind's bounds on one log, with NaN where a bound is infinite."""
    behavior = (target + 1 / len(mdp.actions)) / 2
    log = mdp.simulate(behavior, *size, seed=seed)
    radius = 0.2 / np.sqrt(np.bincount(log.transition_counts.state, log.transition_counts.count))
    joint = {"ambiguity": "joint", "behavior": behavior}
    calibrated = {"assume_markov": True}
    for kind in calibrated, {"radius": radius}, joint | {"radius": radius}, joint | {"guarantee": "theorem"}:
        problem = dro.OffPolicyEvaluation(log, target, DISCOUNT, rewards=rewards, initial=mdp.initial, **kind)
        yield [solve_bound(problem, side) / mdp.value(target, DISCOUNT) for side in ("lower", "upper")]


def solve_bound(problem, side):
    try:
        return problem.solve_side(side, "fixed_point").value
    except dro.SolveError as error:
        if error.status != "unbounded":
            raise
        return np.nan


def fit_rate(sizes, lengths):
    """The slope on log-log axes."""
    return np.polyfit(np.log(list(sizes)), np.log(lengths), 1)[0] if np.isfinite(lengths).all() else np.nan


def draw_figure(path, bounds):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 6.5), layout="constrained")
    for (name, sweeps), (first, *others) in zip(bounds.items(), figure.subplots(2, 3), strict=True):
        for kind, label in enumerate(INTERVALS):
            first.plot(list(SWEEPS["trajectories"]), sweeps["trajectories"][:, kind], f"C{kind}.-")
            for axes, (sweep, results) in zip(others, sweeps.items(), strict=True):
                lengths = results[:, kind, 1] - results[:, kind, 0]
                slope = fit_rate(SWEEPS[sweep], lengths)
                note = "unbounded" if np.isnan(slope) else f"rate {slope:.2f}"
                axes.loglog(list(SWEEPS[sweep]), lengths, f"C{kind}.-", label=f"{label}: {note}")
        first.axhline(1, color="black", linewidth=0.6)
        first.set(title=name, xscale="log", ylabel="bounds ÷ true value")
        for axes, sweep in zip((first, *others), ("trajectories", *SWEEPS), strict=True):
            axes.set_xlabel(sweep)
            axes.set_xticks(list(SWEEPS[sweep]), map(str, SWEEPS[sweep]))
            axes.set_xticks([], minor=True)
        for axes in others:
            axes.set_ylabel("length ÷ true value")
            axes.legend(fontsize=7)
    figure.savefig(path, dpi=90)


def main(figure_path=None):
    bounds, rates = {}, {}
    for name, *problem in iterate_problems():
        bounds[name] = {
            sweep: np.mean(
                [[[*compute_intervals(*problem, n, s)] for n in sizes.values()] for s in SEEDS], axis=0
            )
            for sweep, sizes in SWEEPS.items()
        }
        print(f"{name:<25}{'N = 100':>14}{'N = 1,600':>16}{'rate in N':>11}{'rate in T':>11}")
        for kind, label in enumerate(INTERVALS):
            results = {sweep: both[:, kind] for sweep, both in bounds[name].items()}
            rates[name, label] = [fit_rate(SWEEPS[sweep], np.ptp(results[sweep], axis=1)) for sweep in SWEEPS]
            columns = "".join(f"{low:9.3f}{high:7.3f}" for low, high in results["trajectories"][[0, -1]])
            slopes = "".join(f"{slope:11.2f}" for slope in rates[name, label])
            print(f"{label:<23}{columns}{slopes}".replace(" nan", "none"))
        print()
    if figure_path:
        draw_figure(figure_path, bounds)
    return bounds, rates


if __name__ == "__main__":
    main(*sys.argv[1:2])
