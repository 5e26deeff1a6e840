import json
import pickle
import time

import numpy as np
import pyomo.environ as pyo
import pytest

import dro_lp as dro
from tests.analysis import formulations
from tests.analysis.models import build_production_model, build_random_lp
from tests.campaigns.equivalence import run_mutant


def build_interval(lower, upper, domain=pyo.Reals):
    model = pyo.ConcreteModel()
    model.x = pyo.Var(within=domain, bounds=(lower, upper))
    return model


@pytest.mark.parametrize(
    ("build", "size", "options", "tighter"),
    [
        (formulations.build_norm_ball, 8, {}, None),
        (formulations.build_budget_knapsack, 10, {"budget": 3}, None),
        (formulations.build_cvar_portfolio, 10, {"tail": 3, "asset_count": 5}, None),
        (formulations.build_facility_location, 10, {"site_count": 5}, "reference"),
        (formulations.build_tour, 6, {}, "reference"),
        (formulations.build_tour, 4, {"order_domain": pyo.Integers}, "reference"),
        (formulations.build_two_boxes, 2, {}, "reference"),
        (formulations.build_transport_dual, 20, {}, None),
    ],
)
def test_textbook_reformulations_are_proved(build, size, options, tighter):
    result = dro.check_equivalence(build(size, False, **options), build(size, True, **options))
    assert (result.status, result.tighter_relaxation) == ("equivalent", tighter)


@pytest.mark.parametrize("kind", ["renamed", "rescaled", "slack form", "redundant rows"])
def test_copies_are_proved_and_a_changed_cost_is_found(kind):
    model = build_random_lp(0, 40, 60)
    copy, pairs = formulations.copy_model(model, kind)
    assert dro.check_equivalence(model, copy, pairs).ok
    copy.goal.expr += 0.01 * copy.y[7]
    assert dro.check_equivalence(model, copy, pairs).status == "different"


@pytest.mark.parametrize("max_exponent", [0, 20])
def test_mutants_get_the_verdict_of_exact_vertex_enumeration(max_exponent):
    outcomes = [run_mutant(seed, max_exponent) for seed in range(max_exponent * 21, (max_exponent + 1) * 21)]
    assert [result.status for *_, result in outcomes] == [expected for _, expected, *_ in outcomes]
    assert {expected for _, expected, *_ in outcomes} == {"equivalent", "different"}


@pytest.mark.parametrize("seed", [3110, 3116, 3243, 3361, 3403])
def test_an_outlier_or_an_offset_does_not_hide_a_mutation(seed):
    _, expected, _, result = run_mutant(seed, has_outlier=True)
    assert result.status == expected == "different"


def test_a_dropped_row_is_found_when_the_optimum_is_unchanged():
    reference, candidate = build_production_model(), build_production_model()
    candidate.metal.deactivate()
    assert dro.solve(reference).objective == dro.solve(candidate).objective
    counterexample = dro.check_equivalence(reference, candidate).counterexample
    assert counterexample.values == {"make[doors]": 6, "make[windows]": 0}
    assert counterexample.accepted_by == "candidate"
    assert counterexample.violations.rows == [("metal", 2)]
    assert counterexample.objectives == {"candidate": 18, "reference": None}


def test_a_different_objective_is_reported_with_both_values():
    reference, candidate = (formulations.build_cvar_portfolio(6, True, tail=tail) for tail in (2, 3))
    result = dro.check_equivalence(reference, candidate, ["x"])
    weights = list(result.counterexample.values.values())
    losses = np.sort(np.array(formulations.draw_integers(0, -5, 6, (6, 3))) @ weights)
    expected = {"reference": losses[-2:].mean(), "candidate": losses[-3:].mean()}
    assert result.counterexample.objectives == pytest.approx(expected)
    assert "best objective" in str(result)
    assert json.loads(json.dumps(result.to_dict()))["counterexample"]["accepted_by"] == "candidate"
    assert pickle.loads(pickle.dumps(result)).status == "different"


@pytest.mark.parametrize(("lipschitz", "expected"), [(51, "equivalent"), (50.9, "different")])
def test_a_large_block_is_matched_with_shifted_and_reordered_auxiliaries(lipschitz, expected):
    returns, assets = np.random.default_rng(0).normal(0.01, 0.05, (60, 8)), range(8)
    with_block = pyo.ConcreteModel()
    with_block.x, with_block.threshold = pyo.Var(assets, bounds=(0, None)), pyo.Var()
    with_block.invested = pyo.Constraint(expr=sum(with_block.x.values()) == 1)
    by_hand = with_block.clone()

    def build_pieces(model, sample):
        gain = sum(sample[j] * model.x[j] for j in assets)
        return 10 * model.threshold - gain, -40 * model.threshold - 51 * gain

    ball = dro.WassersteinBall(returns, 0.01, dro.Box(-np.inf, np.inf))
    with_block.risk = dro.worst_case(ball, loss=lambda sample: dro.maximum(*build_pieces(with_block, sample)))
    with_block.cost = pyo.Objective(expr=with_block.risk.expectation)
    by_hand.loss, by_hand.price, by_hand.rows = pyo.Var(range(60)), pyo.Var(), pyo.ConstraintList()
    for loss, sample in zip(by_hand.loss.values(), returns[::-1].tolist(), strict=True):
        for piece in build_pieces(by_hand, sample):
            by_hand.rows.add(loss >= piece)
    by_hand.slope = pyo.Constraint(assets, rule=lambda m, j: m.price >= lipschitz * m.x[j])
    by_hand.cost = pyo.Objective(expr=0.01 * by_hand.price + sum(by_hand.loss.values()) / 60)
    assert dro.check_equivalence(with_block, by_hand).status == expected


def test_an_affine_map_is_reported():
    def build_model(is_cumulative, size=7):
        """The two models have the same columns, in levels or in their running sums."""
        model, generator = pyo.ConcreteModel(), np.random.default_rng(0)
        model.x, auxiliary = pyo.Var(range(size), bounds=(-1, 1)), pyo.Var(range(size))
        model.add_component("total" if is_cumulative else "level", auxiliary)
        levels = [auxiliary[j] - (auxiliary[j - 1] if is_cumulative and j else 0) for j in range(size)]
        model.rows = pyo.ConstraintList()
        for row in generator.integers(-3, 4, (3 * size, 2 * size)).tolist():
            model.rows.add(
                sum(a * term for a, term in zip(row, [*model.x.values(), *levels], strict=True)) <= 2
            )
        return model

    result = dro.check_equivalence(build_model(False), build_model(True))
    assert result.method == "affine map"
    assert ("candidate", "total[1]", "level[0] + level[1]") in result.auxiliary_map.rows


@pytest.mark.parametrize("support", [dro.Box(0, 100), range(0, 101, 5)])
def test_a_block_is_equivalent_to_its_dual_by_hand(support):
    demands = [20, 35, 70]

    def build_block_model(radius):
        model = pyo.ConcreteModel()
        model.order = pyo.Var(bounds=(0, 100))
        ball = dro.WassersteinBall(demands, radius, support)
        model.cost = dro.worst_case(ball, loss=lambda z: dro.maximum(model.order - z, 3 * (z - model.order)))
        model.objective = pyo.Objective(expr=model.cost.expectation)
        return model

    by_hand = pyo.ConcreteModel()
    by_hand.order, by_hand.price, by_hand.gain = (
        pyo.Var(bounds=(0, 100)),
        pyo.Var(bounds=(0, None)),
        pyo.Var(demands),
    )
    by_hand.covers = pyo.Constraint(
        demands,
        [0, *demands, 100],
        [-1, 3],
        rule=lambda m, d, z, a: m.gain[d] >= a * (z - m.order) - abs(z - d) * m.price,
    )
    by_hand.objective = pyo.Objective(expr=2 * by_hand.price + sum(by_hand.gain.values()) / 3)
    solved = build_block_model(2)
    dro.solve(solved)
    assert dro.check_equivalence(build_block_model(2), by_hand).ok
    assert dro.check_equivalence(solved, by_hand).ok
    result = dro.check_equivalence(solved, build_block_model(2.01))
    assert (result.status, result.shared_variables) == ("different", ["order"])


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((0, 1e-12), (0, 2e-12), "different"),
        ((1, 1e15), (1.0001, 1e15), "different"),
        ((0, 1e12), (0, 1.0001e12), "different"),
        ((0, None), (0, 1e9), "different"),
        ((0, None), (0, 1e30), "equivalent"),
        ((0, 0.1 + 0.2), (0, 0.3), "equivalent"),
        ((0, 1), (0, 1 + 1e-7), "undecided"),
        ((2, 1), (5, 4), "equivalent"),
        ((2, 1), (0, 1), "different"),
        ((0, 2.5, pyo.Integers), (0, 2, pyo.Integers), "equivalent"),
        ((0, 2, pyo.Integers), (0, 2), "different"),
        ((2, 2, pyo.Integers), (2, 2), "equivalent"),
        ((None, None, pyo.Integers), (None, None), "different"),
    ],
)
def test_domains_are_compared_in_their_own_units(first, second, expected):
    assert dro.check_equivalence(build_interval(*first), build_interval(*second)).status == expected
    assert dro.check_equivalence(build_interval(*second), build_interval(*first)).status == expected


@pytest.mark.parametrize("outlier", ["big M", "penalty", "constant", "bound"])
def test_a_large_number_does_not_hide_a_small_difference(outlier):
    models = [build_production_model(), build_production_model()]
    for model in models:
        model.extra = pyo.Var(within=pyo.Binary if outlier == "big M" else pyo.NonNegativeReals)
        if outlier in ("big M", "bound"):
            model.link = pyo.Constraint(expr=model.make["doors"] <= 1e9 * model.extra)
            model.extra.setub(1 if outlier == "big M" else 1e12)
        else:
            model.profit.expr -= 1e9 * (model.extra if outlier == "penalty" else 1)
    assert dro.check_equivalence(*models).ok
    models[1].hours = 18.001
    assert dro.check_equivalence(*models).status == "different"
    models[1].hours = 18
    models[1].profit.expr += 0.001 * models[1].make["doors"]
    assert dro.check_equivalence(*models).status == "different"


def test_redundant_rows_of_a_large_lp_are_proved_and_a_tighter_one_is_found():
    model = formulations.build_transport_dual(55, is_compact=False)
    copy = model.clone()
    copy.implied = pyo.Constraint(expr=copy.best_gain[0] + copy.best_gain[1] + copy.multiplier >= 0)
    assert dro.check_equivalence(model, copy).ok
    copy.implied.set_value(copy.best_gain[0] + copy.best_gain[1] + copy.multiplier >= 17)
    assert dro.check_equivalence(model, copy).counterexample.violations[0]["constraint"] == "implied"


def test_pairs_may_be_expressions():
    reference, candidate = build_interval(0, 1, pyo.Integers), pyo.ConcreteModel()
    candidate.off = pyo.Var(within=pyo.Binary)
    reference.cost, candidate.cost = (
        pyo.Objective(expr=3 * reference.x),
        pyo.Objective(expr=3 - 3 * candidate.off),
    )
    assert dro.check_equivalence(reference, candidate, [(reference.x, 1 - candidate.off)]).ok
    assert dro.check_equivalence(reference, candidate, [("x", "off")]).status == "different"


def test_an_unbounded_auxiliary_is_a_counterexample():
    reference, candidate = (formulations.build_cvar_portfolio(4, True) for _ in range(2))
    for scenario in range(3):
        candidate.covers[scenario].deactivate()
    assert dro.check_equivalence(reference, candidate, "x").counterexample.objectives["candidate"] == -np.inf


def test_models_are_unchanged():
    reference, candidate = build_production_model(), build_production_model()
    dro.solve(reference)
    candidate.hours = 17
    copies = reference.clone(), candidate.clone()
    assert dro.check_equivalence(reference, candidate).status == "different"
    assert not dro.diff_models(copies[0], reference) and not dro.diff_models(copies[1], candidate)
    assert [x.value for model in (reference, candidate) for x in model.make.values()] == [2, 6, None, None]
    assert dro.describe(reference).binding is not None


def test_the_time_limit_gives_undecided_with_the_attempts():
    models = [
        formulations.build_tour(9, is_compact, order_domain=pyo.Integers) for is_compact in (False, True)
    ]
    start = time.perf_counter()
    result = dro.check_equivalence(*models, time_limit=0.5)
    assert time.perf_counter() - start < 10
    assert (result.status, result.ok, bool(result), result.counterexample) == (
        "undecided",
        False,
        False,
        None,
    )
    assert "time limit" in str(result)


@pytest.mark.parametrize(
    ("edit", "variables", "message"),
    [
        (lambda m: m.wood.set_value(m.make["doors"] ** 2 <= 9), None, "candidate to be an LP.*wood"),
        (lambda m: m.profit.set_value(pyo.exp(m.make["doors"])), None, "profit"),
        (lambda m: m.add_component("one", pyo.SOSConstraint(var=m.make, sos=1)), None, "one"),
        (lambda m: m.profit.set_sense(pyo.minimize), None, "opposite senses"),
        (lambda m: None, ["mkae"], "'mkae', which the reference does not have"),
        (lambda m: None, ["make["], "does not have"),
        (lambda m: None, [], "no shared variables"),
        (lambda m: None, [("make", "make[doors]")], "same indices"),
        (lambda m: None, ["wood"], "variable or an expression"),
        (lambda m: None, [("make", "make", "make")], "a name or a pair"),
    ],
)
def test_invalid_input_names_the_cause(edit, variables, message):
    candidate = build_production_model()
    edit(candidate)
    with pytest.raises(dro.InputError, match=message):
        dro.check_equivalence(build_production_model(), candidate, variables)


def test_unrelated_models_and_swapped_pairs_are_rejected():
    first, second = build_production_model(), build_interval(0, 1)
    with pytest.raises(dro.InputError, match="no shared variables"):
        dro.check_equivalence(first, second)
    with pytest.raises(dro.InputError, match="not a variable of the reference"):
        dro.check_equivalence(first, second, [(second.x, first.make["doors"])])
