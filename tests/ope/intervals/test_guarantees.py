"""The radii of each guarantee against their formulas, inferred reward ranges, and `compare`."""

import math
from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest

import dro_lp as dro

Z = NormalDist().inv_cdf(0.975)
RNG = np.random.default_rng(5)
COUNTS, REWARDS = RNG.integers(20, 400, (3, 2, 3)), RNG.random((3, 2))
TARGET, BASELINE = np.array([[0.3, 0.7], [1, 0], [0.5, 0.5]]), np.array([[1, 0], [0.2, 0.8], [0, 1]])
UNIFORM, INITIAL = np.full((3, 2), 0.5), np.array([0.5, 0.25, 0.25])
MDP = dro.MDP(COUNTS / COUNTS.sum(axis=2, keepdims=True), REWARDS, INITIAL, noise=0.2)


def build_evaluation(target=TARGET, discount=0.8, **options):
    known = {"rewards": REWARDS, "initial": INITIAL} | options
    return dro.OffPolicyEvaluation(dro.Log.from_counts(COUNTS), target, discount, **known)


def get_bounds(result):
    return np.array([result.lower, result.upper])


def read_one_step_log(rewards, actions=0):
    return dro.read_log(pd.DataFrame({"state": 0, "action": actions, "reward": rewards}))


def compute_dkw_radius(rows, law_count):
    mass = np.sqrt(np.log(2 * law_count * rows * (rows + 1) / 0.05) / (2 * rows)).clip(max=1)
    return ((TARGET > 0) * rows * mass).sum(axis=1) / rows.sum(axis=1)


@pytest.mark.parametrize(
    ("options", "law_count", "diameter"),
    [({}, 5, 1), ({"horizon": 4}, 20, 1), ({"metric": "cityblock", "coordinates": [0, 1, 7]}, 5, 7)],
)
def test_the_finite_sample_radius(options, law_count, diameter):
    result = build_evaluation(guarantee="finite_sample", **options).solve()
    radius = diameter * compute_dkw_radius(COUNTS.sum(axis=2), law_count)
    assert np.asarray(result.sides["upper"].radius) == pytest.approx(radius)
    balls = build_evaluation(radius=radius, **options).solve()
    assert balls.lower <= result.lower < result.upper <= balls.upper


def test_the_finite_sample_radius_with_logged_rewards_and_starts():
    rows = MDP.sample(UNIFORM, 50, 40)
    problem = dro.OffPolicyEvaluation(
        rows.to_log(), TARGET, 0.8, guarantee="finite_sample", reward_range=MDP.reward_range, states=range(3)
    )
    counts = rows.to_frame().groupby(["state", "action"]).size().unstack().to_numpy()
    assert np.asarray(problem.solve().sides["lower"].radius) == pytest.approx(
        2 * compute_dkw_radius(counts, 6)
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"states": range(3)}, "not inferred from the log"), ({"rewards": 1}, "Pass states=")],
)
def test_the_finite_sample_proof_needs_facts_from_outside_the_log(options, cause):
    log = MDP.simulate(UNIFORM, 50, 40)
    with pytest.raises(dro.InputError, match=cause):
        dro.OffPolicyEvaluation(log, lambda state: 0, 0.8, guarantee="finite_sample", **options).solve()


def test_the_radius_and_slack_of_theorem_2():
    discount, rows, joint = 0.4, COUNTS.sum(axis=(1, 2)), {"ambiguity": "joint", "behavior": UNIFORM}
    bound = 2 * REWARDS[TARGET > 0].max() / (1 - discount)
    tau = np.log(3 / 0.05) + np.log(2 * (1 + np.log(np.floor(rows * bound * 3))))
    radius = 2 * np.sqrt(2 * tau / rows)
    kernel = np.einsum("sa,sax->sx", TARGET, COUNTS / COUNTS.sum(axis=2, keepdims=True))
    slack = INITIAL @ np.linalg.solve(np.eye(3) - discount * kernel, 6 / rows)

    result = build_evaluation(TARGET, discount, guarantee="theorem", **joint).solve()
    assert np.asarray(result.sides["lower"].radius) == pytest.approx(radius)
    without = build_evaluation(TARGET, discount, radius=radius, normalize=False, **joint).solve()
    assert get_bounds(result.discounted_return) == pytest.approx(
        get_bounds(without) + np.array([-slack, slack])
    )


def test_the_calibrated_margin_of_a_mean():
    rewards = np.random.default_rng(0).beta(2, 5, 200)
    result = dro.OffPolicyEvaluation(read_one_step_log(rewards), [0], 0, reward_range=(0, 1)).solve()
    normal, mean = Z * rewards.std(ddof=1) / math.sqrt(200), rewards.mean()
    below, above = (math.hypot(normal, math.log(40) * headroom / 200) for headroom in (mean, 1 - mean))
    assert get_bounds(result) == pytest.approx([mean - below, mean + above])


@pytest.mark.parametrize(
    ("rows", "loop_probability", "swap"), [(3, 0.9, 0), (3, 0.99, 0), (4, 0.9, 1), (1, 0.9, 1)]
)
def test_the_bias_allowance_covers_many_loops_with_rare_exits(rows, loop_probability, swap):
    """Each loop has one state or, with `swap`, two. The plug-in's bias is many times its noise."""
    size = 2000
    state = np.repeat(range(size), rows)
    successor = np.where(np.random.default_rng(1).random(len(state)) < loop_probability, state ^ swap, size)
    log = dro.read_log(pd.DataFrame({"state": state, "action": 0, "next_state": successor}))
    known = {"rewards": 1, "terminal": [size], "initial": np.full(size, 1 / size), "normalize": False}
    result = dro.OffPolicyEvaluation(log, [0] * size, 0.95, **known).solve("fixed_point")
    assert result.lower < 1 / (1 - 0.95 * loop_probability) < result.estimate - 2


def test_a_rarely_reached_loop_does_not_widen_a_success_probability():
    """The two rows of state 1 stay there, for 10⁸ steps. But only one episode in 1,000 arrives."""
    counts = np.zeros((4, 1, 4))
    counts[0, 0], counts[1, 0, 1] = [0, 10, 5000, 4990], 2
    known = {
        "rewards": lambda s, a, after: after == 2,
        "terminal": [2, 3],
        "initial": {0: 1},
        "normalize": False,
    }
    result = dro.OffPolicyEvaluation(dro.Log.from_counts(counts), [0] * 4, 1 - 1e-8, **known).solve(
        "fixed_point"
    )
    assert get_bounds(result) == pytest.approx([0.49, 0.51], abs=0.002)


@pytest.mark.parametrize("baseline", [None, BASELINE, "logged"])
@pytest.mark.parametrize("next_state", [True, False])
def test_labels_row_order_and_units_change_nothing(baseline, next_state):
    def solve_bounds(rows, states, actions, scale, shift):
        def label_policy(policy):
            return {s: dict(zip(actions, row, strict=True)) for s, row in zip(states, policy, strict=True)}

        rows = rows.assign(reward=scale * rows.reward + shift, action=np.take(actions, rows.action))
        rows = rows.assign(**{name: np.take(states, rows[name]) for name in rows if name.endswith("state")})
        bounds = scale * np.array(MDP.reward_range) + shift
        problem = dro.OffPolicyEvaluation(dro.read_log(rows), label_policy(TARGET), 0.9, reward_range=bounds)
        if baseline is None:
            return (get_bounds(problem.solve("fixed_point")) - shift) / scale
        return (
            get_bounds(problem.compare(baseline if isinstance(baseline, str) else label_policy(baseline)))
            / scale
        )

    rows = MDP.sample(UNIFORM, 12, 9, next_state=next_state).to_frame()
    plain = solve_bounds(rows, [0, 1, 2], [0, 1], 1, 0)
    for scale, shift in (1e-9, 0), (1e12, 1e15):
        other = solve_bounds(rows.sample(frac=1, random_state=0), ["c", "a", "b"], ["y", "x"], scale, shift)
        assert other == pytest.approx(plain, rel=1e-6)


@pytest.mark.parametrize(
    ("rewards", "cause"),
    [
        ([0, 2] * 4, "pairs with under 10 rows"),
        ([3] * 50, "every logged value is the same"),
        ([0, 0.5, 1] * 300, "effective sample size is 900 rows"),
        ([0, 1] * 1000 + [30], "heavy-tailed"),
    ],
)
def test_an_unreliable_range_is_rejected_until_confirmed(rewards, cause):
    log, inferred = read_one_step_log(rewards), (min(rewards), max(rewards))
    for claim in dro.OffPolicyEvaluation.solve, lambda problem: problem.compare("logged"):
        with pytest.raises(
            dro.InputError, match=rf"range \({inferred[0]:g}, {inferred[1]:g}\).*{cause}.*reward_range="
        ):
            claim(dro.OffPolicyEvaluation(log, [0], 0))
    confirmed, given = (
        dro.OffPolicyEvaluation(log, [0], 0, reward_range=r).solve() for r in ("logged", inferred)
    )
    assert confirmed.per_step == given.per_step


@pytest.mark.parametrize("rewards", [[0, 1, 1], [0, 0.5, 1] * 400])
def test_an_inferred_range_is_accepted_on_binary_or_large_light_tailed_logs(rewards):
    inferred, given = (
        dro.OffPolicyEvaluation(read_one_step_log(rewards), [0], 0, reward_range=x).solve()
        for x in (None, (0, 1))
    )
    assert inferred.per_step == given.per_step
    assert "inferred" in str(inferred)


def test_an_inferred_range_is_accepted_where_low_count_pairs_are_rarely_used():
    log = read_one_step_log([0, 2] * 1001, [1] * 2 + [0] * 2000)
    assert "inferred" in str(dro.OffPolicyEvaluation(log, [[0.995, 0.005]], 0).solve())
    with pytest.raises(dro.InputError, match=r"2\.0% of the policy's occupancy"):
        dro.OffPolicyEvaluation(log, [[0.98, 0.02]], 0).solve()


def test_comparing_two_actions_is_the_two_sample_interval():
    first, second = np.random.default_rng(2).uniform([[0.1], [0]], [[1], [0.9]], (2, 4000))
    log = read_one_step_log(np.append(first, second), [0] * 4000 + [1] * 4000)
    comparison = dro.OffPolicyEvaluation(log, [0], 0, reward_range=(0, 1)).compare([1])
    margin = Z * math.sqrt((first.var(ddof=1) + second.var(ddof=1)) / 4000)
    assert comparison.estimate == pytest.approx(first.mean() - second.mean())
    assert get_bounds(comparison) - comparison.estimate == pytest.approx([-margin, margin], rel=0.01)
    assert comparison.verdict == "better"


def test_shared_noise_cancels_and_the_order_only_flips_the_sign():
    itself = build_evaluation().compare(TARGET)
    assert (get_bounds(itself).tolist(), itself.verdict) == (pytest.approx([0, 0], abs=1e-12), "undecided")
    near = build_evaluation().compare(0.99 * TARGET + 0.01 * BASELINE)
    assert np.ptp(get_bounds(near)) < np.ptp(get_bounds(build_evaluation().solve())) / 10
    forwards, backwards = build_evaluation().compare(BASELINE), build_evaluation(BASELINE).compare(TARGET)
    assert get_bounds(forwards) == pytest.approx(-get_bounds(backwards)[::-1])
    assert forwards.estimate == pytest.approx(MDP.value(TARGET, 0.8) - MDP.value(BASELINE, 0.8))
    as_costs = build_evaluation(rewards=None, costs=REWARDS).compare(BASELINE)
    assert (
        {forwards.verdict, backwards.verdict} == {forwards.verdict, as_costs.verdict} == {"better", "worse"}
    )


def test_with_a_radius_each_policy_has_its_own_worst_case():
    target, baseline = (
        get_bounds(build_evaluation(policy, radius=0.05).solve()) for policy in (TARGET, BASELINE)
    )
    assert get_bounds(build_evaluation(radius=0.05).compare(BASELINE)) == pytest.approx(
        target - baseline[::-1]
    )


@pytest.mark.parametrize("baseline", ["logged", BASELINE])
@pytest.mark.parametrize("discount", [0.9, 0.999])
def test_a_difference_is_never_wider_than_the_two_intervals_subtracted(baseline, discount):
    """Only termination in state 2 pays, so returns lie in [0, 1] although the loops are long."""
    log = dro.Log.from_counts(
        [[[5, 1, 0, 0], [0, 2, 1, 0]], [[0, 3, 0, 0], [1, 0, 0, 1]], *np.zeros((2, 2, 4))]
    )
    known = {"rewards": lambda s, a, x: x == 2, "terminal": [2, 3], "initial": {0: 1}, "normalize": False}
    baseline = baseline if isinstance(baseline, str) else dict(enumerate(baseline))
    problem, other = (
        dro.OffPolicyEvaluation(log, policy, discount, **known) for policy in ([1, 0, 0, 0], baseline)
    )
    subtracted, difference = (
        get_bounds(problem.solve()) - get_bounds(other.solve())[::-1],
        problem.compare(baseline),
    )
    assert -1 - 1e-9 <= subtracted[0] <= difference.lower + 1e-9
    assert difference.upper - 1e-9 <= subtracted[1] <= 1 + 1e-9


def test_the_logging_policy_may_take_an_action_that_the_log_lacks():
    log, rewards = dro.Log.from_counts([[[100], [0]]]), [[1, 0]]
    comparison = dro.OffPolicyEvaluation(log, [0], 0.5, rewards=rewards, initial=[1]).compare("logged")
    assert get_bounds(comparison) == pytest.approx([0, math.log(40) / 100])
