"""Analyses of logs that violate the tabular model, and analyses that make several claims at once.

A scenario maps a NumPy generator to one or more (lower, truth, upper) triples. It errs if any of them misses.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd

import dro_lp as dro
from benchmarks.coverage import generators
from benchmarks.coverage.problems import PROBLEMS
from dro_lp.core.errors import TerminationStatus
from dro_lp.ope.intervals.errors import IntervalRefusedError

type Claims = Sequence[tuple[float, float, float]]
# The true value of a simulator is the mean of this many episodes.
TRUTH_EPISODES = 100_000
_SEED = 1


@dataclass(frozen=True)
class Scenario:
    section: str
    title: str
    analyze: Callable[[np.random.Generator], Claims]
    runs: int


SCENARIOS: dict[str, Scenario] = {}


def register(name, section, title, analyze, runs=500):
    SCENARIOS[name] = Scenario(section, title, analyze, runs)


def make_claim(result, truth) -> Claims:
    return [(result.lower, truth, result.upper)]


def make_policy(probability):
    """Return the policy that takes action 1 with a constant `probability`, or with one for each state."""
    return lambda state: {
        0: 1 - (p := np.take(probability, state) if np.ndim(probability) else probability),
        1: p,
    }


@cache
def simulate_value(simulate, probability, discount, step_count=100, **options):
    steps = simulate(np.random.default_rng(0), probability, TRUTH_EPISODES, step_count, **options)
    return generators.compute_mean_reward(steps, discount)


def read_glucose(rng, bins, with_propensity=False, **options):
    frame = generators.stack_steps(generators.simulate_glucose(rng, **options))
    frame = frame if with_propensity else frame.drop(columns="propensity")
    return dro.read_log(frame, state="glucose", bins={"glucose": bins})


def evaluate_glucose(bins, is_comparison, rng):
    problem = dro.OffPolicyEvaluation(read_glucose(rng, bins), make_policy(0.7), 0.9)
    value, baseline = (simulate_value(generators.simulate_glucose, p, 0.9) for p in (0.7, 0.3))
    if is_comparison:
        return make_claim(problem.compare(make_policy(0.3)), value - baseline)
    return make_claim(problem.solve(), value)


def evaluate_hidden_state(simulate, behavior, target, reward_range, rng, **options):
    frame = generators.stack_steps(simulate(rng, behavior, **options))
    problem = dro.OffPolicyEvaluation(
        dro.read_log(frame), make_policy(target), 0.9, reward_range=reward_range
    )
    return make_claim(problem.solve(), simulate_value(simulate, target, 0.9, **options))


@cache
def simulate_cartpole_return():
    frame = generators.simulate_cartpole(np.random.default_rng(0), 0.85, 10_000)
    return float((0.98**frame.step).sum() / 10_000)


def evaluate_cartpole(bin_count, rng):
    extents = dict(zip(generators.CARTPOLE_COLUMNS, (0.4, 1.0, 0.21, 1.5), strict=True))
    bins = {name: extent * np.linspace(-1, 1, bin_count + 1)[1:-1] for name, extent in extents.items()}
    log = dro.read_log(generators.simulate_cartpole(rng, 0.65), state=list(bins), bins=bins)

    def target(state):
        return {int(state[3].left >= 0): 0.85, int(state[3].left < 0): 0.15}

    result = dro.OffPolicyEvaluation(log, target, 0.98, rewards=1, normalize=False).solve()
    return make_claim(result, simulate_cartpole_return())


def evaluate_customers(as_cluster, rng):
    frame = generators.simulate_repeat_customers(rng, 20 if as_cluster else 100)
    log = (
        dro.read_log(frame.rename(columns={"episode": "cluster"}), cluster="cluster")
        if as_cluster
        else dro.read_log(frame)
    )
    return make_claim(dro.OffPolicyEvaluation(log, [1], 0).solve(), 0.2)


def compare_adaptive(with_propensity, rng, **options):
    frame = generators.simulate_adaptive_logger(rng, **options)
    log = dro.read_log(frame if with_propensity else frame.drop(columns="propensity_score"))
    return make_claim(dro.OffPolicyEvaluation(log, [1], 0).compare([0]), 0)


def compare_by_age(rng, slope):
    log = dro.read_log(generators.simulate_treatment_by_age(rng, slope), state="age", bins=2)
    return make_claim(dro.OffPolicyEvaluation(log, lambda state: 1, 0).compare(lambda state: 0), 0)


def evaluate_lognormal_weights(tail_click_rate, ipw_multiple, rng):
    """With `ipw_multiple`, the interval is that multiple of inverse propensity weighting's normal one."""
    frame, truth = generators.simulate_lognormal_weights(rng, tail_click_rate)
    if ipw_multiple is None:
        return make_claim(dro.OffPolicyEvaluation(dro.read_log(frame), discount=0).solve(), truth)
    terms = frame.reward * frame.target_probability / frame.propensity
    margin = ipw_multiple * 1.96 * terms.sem()
    return [(terms.mean() - margin, truth, terms.mean() + margin)]


def evaluate_mean(draw, mean, row_count, rng):
    log = dro.read_log({"action": np.zeros(row_count, int), "reward": draw(rng, row_count)})
    return make_claim(dro.OffPolicyEvaluation(log, [0], 0).solve(), mean)


def draw_rare_loss(rng, size):
    return np.where(rng.random(size) < 0.01, -100, rng.random(size))


def draw_lognormal(rng, size):
    return rng.lognormal(size=size)


def evaluate_contexts(rng, base_rate=0.3, **options):
    log = dro.read_log(generators.simulate_contexts(rng, base_rate=base_rate, **options))
    return make_claim(dro.OffPolicyEvaluation(log, discount=0, reward_range=(0, 1)).solve(), 1.5 * base_rate)


def reweight_glucose(horizon, rng):
    log = read_glucose(rng, [70, 180], with_propensity=True, step_count=horizon)
    result = dro.OffPolicyEvaluation(
        log, make_policy(0.7), 0.9, horizon=horizon, guarantee="doubly_robust"
    ).solve()
    return make_claim(result, simulate_value(generators.simulate_glucose, 0.7, 0.9, horizon))


def reweight_problem(name, rng):
    problem = PROBLEMS[name]()
    log = problem.sample(problem.sizes[1], rng).to_log()
    options = {
        "behavior": problem.behavior,
        "reward_range": problem.mdp.reward_range,
        "horizon": problem.horizon,
    }
    evaluation = dro.OffPolicyEvaluation(
        log, problem.target, guarantee="doubly_robust", **options, **problem.arguments
    )
    return make_claim(evaluation.solve(), problem.value(problem.target))


def simulate_equal_actions(rng, row_count, state_count=1, action_count=2):
    columns = {
        "state": rng.integers(state_count, size=row_count),
        "action": rng.integers(action_count, size=row_count),
    }
    return pd.DataFrame(columns | {"reward": (rng.random(row_count) < 0.3).astype(int)})


def rank_equal_policies(state_count, action_count, rng):
    log = dro.read_log(simulate_equal_actions(rng, 4000, state_count, action_count))
    actions = (
        np.arange(20)[:, None] if state_count == 1 else rng.integers(action_count, size=(20, state_count))
    )
    ranking = dro.OffPolicyEvaluation(log, "logged", 0).rank_policies(dict(enumerate(actions)))
    return [(row["lower"], 0.3, row["upper"]) for row in ranking]


def monitor_daily(guarantee, rng):
    frame, claims = simulate_equal_actions(rng, 30 * 200), []
    for day in range(1, 31):
        problem = dro.OffPolicyEvaluation(dro.read_log(frame[: 200 * day]), [1], 0, guarantee=guarantee)
        claims += make_claim(problem.compare([0]), 0)
    return claims


def improve_equal_actions(rng):
    """Any change to the baseline counts as an error."""
    log = dro.read_log(simulate_equal_actions(rng, 4000, 10, 3))
    return [(len(dro.PolicyOptimization(log, 0, baseline="logged").solve().changed_states), 0, np.nan)]


def improve_problem(name, rng):
    """A policy that is worse than the logging policy counts as an error."""
    problem = PROBLEMS[name]()
    log = problem.sample(problem.sizes[1], rng).to_log()
    options = {"baseline": problem.behavior, "reward_range": problem.mdp.reward_range, **problem.arguments}
    policy = dro.PolicyOptimization(log, **options).solve().policy
    return [(problem.value(problem.behavior) - 1e-9, problem.value(policy), np.nan)]


def _register_scenarios():
    add = partial(register, section="misspecified")
    for name, bins in ("3", [70, 180]), ("6", 6), ("10", 10), ("40", 40):
        for suffix, is_comparison in ("", False), (", `compare`", True):
            analyze = partial(evaluate_glucose, bins, is_comparison)
            add(
                f"glucose_{name}{'_compare' * is_comparison}",
                title=f"Glucose, {name} bins{suffix}",
                analyze=analyze,
                runs=100,
            )
    for count in 4, 8:
        add(
            f"cartpole_{count}",
            title=f"CartPole, {count} bins a dimension",
            analyze=partial(evaluate_cartpole, count),
            runs=50,
        )
    hidden = {
        "notifications": (
            "Notifications with hidden fatigue",
            generators.simulate_notifications,
            0.3,
            0.8,
            (0, 1),
        ),
        "orders": ("Orders with a hidden lead time", generators.simulate_orders, 0.3, 0.6, (-1, 4)),
        "machines": (
            "Machines with a noisy alarm",
            generators.simulate_machines,
            (0.3, 0.5),
            (0.0, 0.5),
            (-0.5, 1),
        ),
    }
    for name, (title, *arguments) in hidden.items():
        add(name, title=title, analyze=partial(evaluate_hidden_state, *arguments), runs=200)
    add("customers", title="100 repeat customers, as episodes", analyze=partial(evaluate_customers, False))
    add("clusters", title="20 repeat customers, as `cluster=`", analyze=partial(evaluate_customers, True))
    add("adaptive", title="Adaptive logger, with propensities", analyze=partial(compare_adaptive, True))
    add("drift", title="Adaptive logger, without propensities", analyze=partial(compare_adaptive, False))
    for size in 100, 5000:
        add(
            f"rare_loss_{size}",
            title=f"A 1% loss, {size:,} rows",
            analyze=partial(evaluate_mean, draw_rare_loss, -0.505, size),
        )
    for size in 30, 5000:
        analyze = partial(evaluate_mean, draw_lognormal, np.exp(0.5), size)
        add(f"lognormal_{size}", title=f"Lognormal rewards, {size:,} rows", analyze=analyze)

    evaluate = partial(partial, evaluate_hidden_state)
    for parameter, title, analyze, strengths in (
        (
            "fatigue_effect",
            "Fatigue",
            evaluate(*hidden["notifications"][1:]),
            (0.025, 0.05, 0.075, 0.1, 0.15, 0.3),
        ),
        (
            "harm",
            "Delayed harm",
            evaluate(generators.simulate_side_effects, 0.4, 0.7, (0, 1)),
            (0.015, 0.03, 0.045, 0.06, 0.1),
        ),
        (
            "dip",
            "Dip after a discount",
            evaluate(generators.simulate_discounts, 0.5, 0.2, (0, 1)),
            (0.005, 0.01, 0.015, 0.02, 0.03),
        ),
        ("rate_change", "Drift", partial(compare_adaptive, False), (0.003, 0.006, 0.009, 0.015)),
        ("slope", "Age within a bin", compare_by_age, (0.05, 0.1, 0.15, 0.25)),
    ):
        for strength in strengths:
            name = f"{parameter}_{strength}"
            register(
                name, "weak", f"{title}, {strength}", partial(analyze, **{parameter: strength}), runs=200
            )

    for rate in 0.004, 0.3:
        for method, multiple in ("dro-lp", None), ("IPW", 1), ("1.5 × IPW", 1.5):
            analyze = partial(evaluate_lognormal_weights, rate, multiple)
            register(
                f"tail_{rate}_{multiple or 'dro'}",
                "heavy_weights",
                f"{rate:.1%} in the tail: {method}",
                analyze,
            )

    add = partial(register, section="doubly_robust")
    for name, title, options in (
        ("contexts", "Continuous contexts, 2,000 rows", {}),
        ("few_contexts", "The same, 50 rows", {"row_count": 50}),
        ("heavy_weights", "The same, heavy-tailed weights", {"sharpness": 3.0}),
        ("rare_clicks", "The same, a 0.5% click rate", {"base_rate": 0.0033}),
        ("no_overlap", "The same, an action never logged in 8% of contexts", {"min_propensity": 0.2}),
    ):
        add(name, title=title, analyze=partial(evaluate_contexts, **options))
    for horizon in 3, 10:
        add(
            f"reweighted_{horizon}",
            title=f"Glucose, 3 bins, horizon {horizon}",
            analyze=partial(reweight_glucose, horizon),
        )
    for name, title in (
        ("riverswim", "RiverSwim"),
        ("horizon", "Horizon 10"),
        ("queue", "Queue with rare claims"),
    ):
        add(f"reweighted_{name}", title=f"{title}, middle log size", analyze=partial(reweight_problem, name))

    add = partial(register, section="multiple")
    add(
        "rank_actions", title="`rank_policies`, 20 equal actions", analyze=partial(rank_equal_policies, 1, 20)
    )
    add(
        "rank_tables",
        title="`rank_policies`, 20 equal policies that share pairs",
        analyze=partial(rank_equal_policies, 5, 2),
    )
    add(
        "anytime",
        title='30 daily looks, `guarantee="anytime"`',
        analyze=partial(monitor_daily, "anytime"),
        runs=300,
    )
    add("daily", title="30 daily looks, the default interval", analyze=partial(monitor_daily, None), runs=50)
    add(
        "keep_baseline", title='`baseline="logged"`, equal actions: any change', analyze=improve_equal_actions
    )
    add(
        "improve",
        title="`baseline=`, Inventory: a worse policy",
        analyze=partial(improve_problem, "inventory"),
        runs=200,
    )


_register_scenarios()


def run_scenario(name: str, index: int) -> tuple[float, float]:
    """Return whether run `index` errs, and its median width. Both are NaN if the claim is refused."""
    try:
        claims = SCENARIOS[name].analyze(np.random.default_rng([zlib.crc32(name.encode()), index, _SEED]))
    except (IntervalRefusedError, dro.SolveError) as error:
        if isinstance(error, dro.SolveError) and error.status != TerminationStatus.UNBOUNDED:
            raise
        return np.nan, np.nan
    lower, truth, upper = np.transpose(claims)
    return float(((truth < lower) | (truth > upper)).any()), float(np.median(upper - lower))


def count_outcomes(name: str, runs: int) -> tuple[int, int]:
    """Return how many of the first `runs` runs are refused, and how many err."""
    errs = np.array([run_scenario(name, index)[0] for index in range(runs)])
    return int(np.isnan(errs).sum()), int(np.nansum(errs))
