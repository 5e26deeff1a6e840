"""Properties that every problem must have."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dro_lp as dro
from tests.ope.examples import build_evaluation, make_random_log, make_random_problem, solve_bounds
from tests.ope.reference import compute_bounds, compute_exact_bound

seeds = st.integers(0, 10**6)


def approx(expected, scale=1):
    return pytest.approx(expected, rel=1e-7, abs=1e-8 * scale)


def compute_reference_bounds(counts, arguments, horizon, **logged):
    states = len(counts)
    rewards = np.broadcast_to(np.atleast_3d(arguments["rewards"]), counts.shape)
    metric, allowed = arguments.get("metric", 1 - np.eye(states)), arguments.get("possible", counts >= 0)
    given = [arguments[name] for name in ("initial", "discount", "radius")]
    terminal = arguments.get("terminal", ())
    return compute_bounds(
        counts, arguments["target"], rewards, *given, horizon, metric, allowed, terminal, **logged
    )


@given(seeds)
def test_horizon_matches_the_definition(seed):
    counts, arguments = make_random_problem(seed)
    problem = build_evaluation(counts, arguments, horizon=3, normalize=False)
    expected = compute_reference_bounds(counts, arguments, 3)
    for method in "fixed_point", "lp", "occupancy_lp":
        assert solve_bounds(problem, method) == approx(expected)
    assert solve_bounds(problem, "lp", form="generated") == approx(expected)
    assert problem.verify().ok


@given(seeds)
def test_logged_rewards_and_estimated_start_match_the_definition(seed):
    counts, arguments = make_random_problem(seed, states=4)
    counts[3] = 0
    counts[0, 0, 0] += 1
    arguments.pop("possible", None)
    rows = pd.DataFrame(
        np.repeat(np.argwhere(counts), counts[counts > 0], 0), columns=["state", "action", "next_state"]
    )
    rows["reward"] = np.random.default_rng(seed).integers(2, 6, len(rows))
    rows["episode"] = np.arange(len(rows))
    mean = np.zeros(counts.shape[:2])
    for pair, reward in rows.groupby(["state", "action"]).reward.mean().items():
        mean[pair] = reward
    starts = counts.sum(axis=(1, 2))
    known = arguments | {"rewards": 0 * mean, "initial": starts}
    expected = compute_reference_bounds(counts, known, 2, mean=mean, bounds=(1, 7), estimated_start=True)

    del arguments["rewards"], arguments["initial"]
    problem = dro.OffPolicyEvaluation(
        dro.read_log(rows), **arguments, reward_range=(1, 7), states=range(4), horizon=2, normalize=False
    )
    for method in "fixed_point", "lp", "occupancy_lp":
        assert solve_bounds(problem, method) == approx(expected)
    assert problem.verify().ok


@settings(max_examples=40)
@given(seeds)
def test_every_method_matches_exact_arithmetic(seed):
    counts, arguments = make_random_problem(seed)
    expected = [compute_exact_bound(side, counts, **arguments)[0] for side in ("lower", "upper")]
    problem = build_evaluation(counts, arguments)
    for method, form in (
        ("auto", None),
        ("lp", "full"),
        ("lp", "generated"),
        ("occupancy_lp", None),
        ("value_iteration", None),
    ):
        assert solve_bounds(problem, method, form=form) == approx(expected)


@pytest.mark.parametrize("radius", [0.003, 0.08, 0.6, 2])
@pytest.mark.parametrize("reward_axes", [2, 3])
def test_large_problem_matches_its_metric_as_a_matrix(radius, reward_axes):
    """Under the 0/1 metric a state may keep its previous solution. Under the same matrix it never does."""
    rng, state_count = np.random.default_rng(reward_axes), 120
    counts = rng.integers(0, 4, (state_count, 2, state_count)) * (rng.random((state_count, 2, 1)) < 0.95)
    arguments = {
        "target": rng.dirichlet([1, 1], state_count),
        "initial": {0: 1},
        "discount": 0.9,
        "radius": radius,
    }
    arguments["rewards"] = rng.normal(size=counts.shape[:reward_axes])
    expected = solve_bounds(build_evaluation(counts, arguments, metric=1 - np.eye(state_count)))
    assert solve_bounds(build_evaluation(counts, arguments)) == approx(expected)
    assert build_evaluation(counts, arguments).sweep([radius, 1.05 * radius]).rows[0][1:] == approx(expected)


@pytest.mark.parametrize(("dimension", "radius"), [(1, 0.3), (1, 8), (2, 0.3), (2, 8)])
def test_many_states_with_coordinates_match_the_definition(dimension, radius):
    """At this size, transitions into one state share one concave envelope."""
    rng, states = np.random.default_rng(dimension), 70
    coordinates = rng.uniform(0, 30, (states, dimension))
    counts = rng.integers(1, 30, (states, 2, states)) * (rng.random((states, 2, states)) < 0.1)
    arguments = {
        "target": rng.dirichlet([1, 1], states),
        "rewards": np.sqrt(coordinates[:, :1]) + 0.1 * rng.random((states, 2)),
        "initial": rng.dirichlet(np.ones(states)),
        "discount": 0.9,
        "radius": radius,
    }
    expected = compute_reference_bounds(
        counts, arguments | {"metric": abs(coordinates[:, None] - coordinates).sum(axis=2)}, 2
    )
    problem = build_evaluation(
        counts, arguments, metric="cityblock", coordinates=coordinates, horizon=2, normalize=False
    )
    assert solve_bounds(problem) == approx(expected)


@pytest.mark.parametrize("seed", range(8))
def test_larger_problems_match_their_lps(seed):
    problem = build_evaluation(*make_random_problem(seed, states=(40, 170)[seed % 2]))
    assert problem.verify().ok


@given(seeds)
def test_long_horizon_converges_to_infinite_horizon(seed):
    counts, arguments = make_random_problem(seed)
    assert solve_bounds(build_evaluation(counts, arguments, discount=0.5, horizon=45)) == approx(
        solve_bounds(build_evaluation(counts, arguments, discount=0.5))
    )


@given(seeds)
def test_sweep_is_monotone_and_matches_cold_solves(seed):
    counts, arguments = make_random_problem(seed)
    radii = [0, 0.02, 0.04, 0.06, 0.3, 2, 0.02]
    cold = np.array([solve_bounds(build_evaluation(counts, arguments, radius=radius)) for radius in radii])
    assert (np.diff(cold[:-1], axis=0) * [-1, 1] >= -1e-8).all()
    assert np.array(build_evaluation(counts, arguments).sweep(radii).rows)[:, 1:] == approx(cold)


@given(seeds, st.sampled_from([1e-9, 1e12]), st.sampled_from(["auto", "occupancy_lp", "fixed_point"]))
def test_scaling_the_rewards_scales_the_answer(seed, factor, method):
    counts, arguments = make_random_problem(seed)
    scaled = build_evaluation(counts, arguments, rewards=factor * arguments["rewards"])
    expected = factor * np.array(solve_bounds(build_evaluation(counts, arguments)))
    assert solve_bounds(scaled, method) == approx(expected, factor)
    assert dro.solve(scaled.value_model("upper")).objective == approx(expected[1], factor)


@given(seeds)
def test_large_reward_offset_preserves_precision(seed):
    counts, arguments = make_random_problem(seed)
    arguments.pop("terminal", None)
    shifted = build_evaluation(counts, arguments, rewards=arguments["rewards"] + 1e9)
    assert np.array(solve_bounds(shifted, "auto")) - 1e9 == pytest.approx(
        solve_bounds(build_evaluation(counts, arguments)), abs=1e-6
    )


@given(seeds)
def test_bounds_are_invariant_to_state_order(seed):
    counts, arguments = make_random_problem(seed)
    order = np.random.default_rng(seed).permutation(len(counts))
    permuted = dict(arguments)
    for name in {"target", "rewards", "initial", "possible", "metric"} & set(arguments):
        array = arguments[name][order]
        permuted[name] = array[..., order] if array.ndim == 3 or name == "metric" else array
    permuted["terminal"] = np.flatnonzero(np.isin(order, arguments.get("terminal", [])))
    assert solve_bounds(build_evaluation(counts[order][..., order], permuted)) == approx(
        solve_bounds(build_evaluation(counts, arguments))
    )


@given(seeds)
def test_width_attribution_sums_to_the_width(seed):
    result = build_evaluation(*make_random_problem(seed)).solve("fixed_point")
    assert sum(row["width"] for row in result.widest_pairs()) == approx(result.upper - result.lower)


@given(seeds)
def test_optimized_policy_dominates_other_policies(seed):
    counts, arguments = make_random_problem(seed)
    target = arguments.pop("target")
    problem = dro.PolicyOptimization(dro.Log.from_counts(counts), **arguments)
    best = problem.solve()
    assert problem.verify().ok
    for share in 0.01, 1:
        other = (1 - share) * np.asarray(best.policy) + share * target
        other /= other.sum(axis=1, keepdims=True)
        assert solve_bounds(build_evaluation(counts, arguments, target=other))[0] <= best.lower + 1e-7


@settings(max_examples=15)
@given(seeds, st.sampled_from([None, 0, 0.1]))
def test_episode_logs_pass_verification(seed, radius):
    log, target, arguments = make_random_log(seed)
    problem = dro.OffPolicyEvaluation(log, target, radius=radius, **arguments)
    assert problem.verify().ok
    assert str(log) in str(problem.solve())
    difference = problem.compare("logged")
    assert difference.lower <= difference.estimate <= difference.upper
    assert dro.PolicyOptimization(log, radius=radius or 0.05, **arguments).verify().ok
