"""The contents and the reports of evaluation results."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dro_lp as dro
from tests.ope.examples import TWO_STATES, build_evaluation, make_random_problem, solve_bounds

SPECIAL_LABELS = ["<b>$x^$</b>", '=1+1\n"\x1b[31m']


@pytest.mark.parametrize("side", ["lower", "upper"])
def test_the_reported_transitions_give_the_reported_values_and_occupancy(side):
    counts, arguments = TWO_STATES
    worst_case = build_evaluation(*TWO_STATES).solve().sides[side]
    kernel, target = np.zeros(counts.shape), np.array(arguments["target"])
    for row in worst_case.transitions():
        kernel[row["state"], row["action"], row["next_state"]] = row["probability"]
    inverse = np.linalg.inv(np.eye(2) - 0.9 * np.einsum("sa,sax->sx", target, kernel))
    assert np.asarray(worst_case.values) == pytest.approx(
        inverse @ (target * arguments["rewards"]).sum(axis=1)
    )
    assert np.asarray(worst_case.occupancy) == pytest.approx(0.1 * inverse.mean(axis=0))
    moved = np.abs(kernel * counts.sum(axis=2, keepdims=True) - counts).sum(axis=2) / 2
    assert (moved * (target > 0)).sum(axis=1) / counts.sum(axis=(1, 2)) == pytest.approx([0.1, 0.1])
    assert dict(worst_case.radius) == {0: 0.1, 1: 0.1}


@pytest.mark.parametrize("normalize", [True, False])
def test_both_units_are_given_and_labelled(normalize):
    result = build_evaluation(*TWO_STATES, normalize=normalize).solve()
    assert result.discounted_return == pytest.approx(10 * np.array(result.per_step))
    assert result.lower == (result.per_step if normalize else result.discounted_return).lower
    assert result.lower < result.estimate < result.upper
    for words in "reward per step", "discounted return", "no coverage claim", "certificate":
        assert words in str(result)


def test_labels_are_escaped_in_every_output(tmp_path, capfd):
    log = dro.Log.from_counts(TWO_STATES[0], states=SPECIAL_LABELS)
    problem = dro.OffPolicyEvaluation(
        log,
        dict.fromkeys(SPECIAL_LABELS, 0),
        0.9,
        costs=dict(zip(SPECIAL_LABELS, (1, 2), strict=True)),
        initial={SPECIAL_LABELS[0]: 1},
    )
    result = problem.solve()
    assert "<b>" not in result._repr_html_()
    assert "\x1b" not in str(result)
    assert {row["state"] for row in json.loads(json.dumps(result.to_dict()))["widest_pairs"]} == set(
        SPECIAL_LABELS
    )
    assert list(result.values().to_frame().state) == SPECIAL_LABELS
    problem.plot(tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    assert capfd.readouterr() == ("", "")


def test_a_plot_never_overwrites_an_input(tmp_path):
    path = tmp_path / "policy.csv"
    path.write_text("state,action\n0,0\n1,0\n")
    (tmp_path / "plot.png").symlink_to(path)
    with pytest.raises(dro.InputError, match="one of the inputs"):
        build_evaluation(*TWO_STATES, target=path).plot(tmp_path / "plot.png")
    assert path.read_text().startswith("state")


def test_concurrent_solves_match_serial_ones():
    def solve(seed):
        return solve_bounds(build_evaluation(*make_random_problem(seed)), "auto")

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(solve, range(12))) == list(map(solve, range(12)))


def test_swapped_bounds_raise(monkeypatch):
    from dro_lp.ope.policy_interval import PolicyInterval

    solve, opposite = PolicyInterval.solve, {"lower": "upper", "upper": "lower"}
    monkeypatch.setattr(PolicyInterval, "solve", lambda self, side, *rest: solve(self, opposite[side], *rest))
    with pytest.raises(dro.SolveError, match=r"lower bound .* exceeds the upper bound"):
        build_evaluation(*TWO_STATES).solve()


def test_a_pair_without_data_is_imputed_from_its_state_or_the_log():
    rows = {"state": [0] * 10 + [1] * 30, "action": [0] * 40, "reward": [1] * 2 + [0] * 20 + [1] * 18}
    target, initial = [[0.5, 0.5], [1, 0], [1, 0]], [0.5, 0.25, 0.25]
    result = dro.OffPolicyEvaluation(dro.read_log(rows), target, 0, initial=initial, radius=0).solve()
    assert result.estimate == pytest.approx(0.5 * 0.2 + 0.25 * 0.6 + 0.25 * 0.5)
    assert result.imputed_share == pytest.approx(0.5)
    assert "imputes the outcomes of 50.0%" in str(result)


@pytest.mark.parametrize("horizon", [None, 4])
def test_imputed_transitions_are_the_pooled_ones(horizon):
    counts = np.array([[[6, 2, 0], [0, 0, 0]], [[2, 2, 1], [0, 5, 2]], np.zeros((2, 3))])
    target, rewards, initial = np.full((3, 2), 0.5), [[1, 2], [4, 0], [3, 1]], [0.5, 0.5, 0]
    imputed = counts.copy()
    imputed[0, 1], imputed[2] = counts[0, 0], counts.sum(axis=(0, 1))
    model = dro.MDP(imputed / imputed.sum(axis=2, keepdims=True), rewards, initial)
    known = {"rewards": rewards, "initial": initial, "horizon": horizon, "radius": 0}
    result = dro.OffPolicyEvaluation(dro.Log.from_counts(counts), target, 0.9, **known).solve()
    assert result.estimate == pytest.approx(model.value(target, 0.9, horizon=horizon))
    indicator = dro.MDP(imputed / imputed.sum(axis=2, keepdims=True), counts.sum(axis=2) == 0, initial)
    assert result.imputed_share == pytest.approx(indicator.value(target, 0.9, horizon=horizon))


def test_imputation_respects_possible():
    log = dro.Log.from_counts([[[5, 0], [0, 0]], [[0, 5], [0, 0]]])
    possible = {0: {0: [0], 1: [1]}, 1: {0: [1]}}
    known = {"rewards": [0, 1], "initial": [1, 0], "possible": possible, "radius": 0}
    assert dro.OffPolicyEvaluation(log, [1, 0], 0.5, **known).solve().estimate == pytest.approx(0.5)


def test_an_episodic_report_leads_with_the_return():
    log = dro.Log.from_counts([[[0, 787, 213]], [[0, 0, 0]], [[0, 0, 0]]])
    known = {
        "rewards": lambda state, action, next_state: next_state == 1,
        "terminal": [1, 2],
        "initial": {0: 1},
    }
    problem = dro.OffPolicyEvaluation(log, [0, 0, 0], 0.999, **known)
    assert str(problem.solve()).splitlines()[4].split() == [
        "discounted",
        "return",
        "0.7614",
        "0.7870",
        "0.8124",
    ]
    axes = problem.plot().axes[0]
    assert axes.get_ylabel() == "discounted return"
    assert axes.lines[0].get_ydata()[0] == pytest.approx(0.787)


def test_results_survive_pickling():
    problem = build_evaluation(*TWO_STATES, radius=None)
    for result in problem.solve(), problem.compare("logged"):
        assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()
