"""Policies, rewards and the other lookup tables, read and written."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import dro_lp as dro
from dro_lp.core.labels import Labels
from dro_lp.core.report import Records
from dro_lp.io import is_table, read_lookup_table, write_policy, write_table


def build_log(states, actions=("keep", "go")):
    return dro.Log.from_counts(
        np.ones((len(states), len(actions), len(states))), states=states, actions=actions
    )


LOG = build_log([0, 1])


@pytest.fixture
def read(save):
    def read(source, kind, log=LOG, argument="table"):
        source = save(source.replace(" / ", "\n"), "table.csv") if isinstance(source, str) else source
        table = read_lookup_table(source, kind, argument=argument, log=log)
        return dict(zip(zip(*table.keys.values(), strict=True), table.values.tolist(), strict=True))

    return read


POLICY = {(0, "keep"): 0.25, (0, "go"): 0.75, (1, "keep"): 1, (1, "go"): 0}
WIDE = pd.DataFrame({"keep": [0.25, 1], "go": [0.75, 0]})


@pytest.mark.parametrize(
    ("kind", "source", "entries"),
    [
        ("policy", "state,action,probability / 0,keep,.25 / 0,go,0.75 / 1,keep,1 / 1,go,0", POLICY),
        ("policy", "My policy /  / State;keep;go; / 0;0,250;0,750; / 1;1,000;0,000;", POLICY),
        ("policy", "State,KEEP,Go,remarks / 0,0.25,0.75,checked 2x / 1,1,0,", POLICY),
        ("policy", WIDE, POLICY),
        ("policy", WIDE.to_csv(), POLICY),
        ("policy", WIDE.assign(state=[0.0, 1.0]).to_csv(), POLICY),
        ("policy", pl.from_pandas(WIDE.assign(state=["0", "1"])), POLICY),
        ("policy", "action,state,note / go,0,x / keep,1,", {(0, "go"): 1, (1, "keep"): 1}),
        ("rewards", "action,reward / keep,-1 / go,2e3", {("keep",): -1, ("go",): 2000}),
        ("rewards", "Next State,reward,state / 1,5,0", {(0, 1): 5}),
        ("possible", "state,next_state / 0,1", {(0, 1): 1}),
        ("possible", "state,next_state,remarks / 0,1,seen 2x / 1,1,", {(0, 1): 1, (1, 1): 1}),
        ("possible", "state,remarks,next_state / 0,,1", {(0, 1): 1}),
        ("possible", "action,next_state,possible / go,1,yes / go,0,FALSE", {("go", 1): 1, ("go", 0): 0}),
        ("possible", "state,next_state,probability / 0,1,0.2 / 0,0,0", {(0, 1): 1, (0, 0): 0}),
        ("initial", "state,probability / 1,1", {(1,): 1}),
        ("radius", "state,radius / 0,0.1 / 1,0", {(0,): 0.1, (1,): 0}),
        ("states", "state / 0 / 1 / 2 / broken", {(0,): 1, (1,): 1, (2,): 1, ("broken",): 1}),
        ("coordinates", ",state,x,y / 0,1,-1,2.5", {(1,): [-1, 2.5]}),
        ("metric", "state,next_state,distance / 0,1,3", {(0, 1): 3}),
        ("metric", ",1,0 / 0,3,0 / 1,0,4", {(0, 1): 3, (0, 0): 0, (1, 1): 0, (1, 0): 4}),
    ],
)
def test_table_kinds(kind, source, entries, read):
    assert read(source, kind) == entries


def test_costs(read):
    assert read("action,reward,cost / go,1,2", "rewards", argument="costs") == {("go",): 2}
    with pytest.raises(dro.InputError, match='no column "cost"'):
        read("action,reward / go,1", "rewards", argument="costs")


@pytest.mark.parametrize(
    ("states", "cells", "labels"),
    [
        (["007", "7"], "7 / 8", ["7", "8"]),
        (["007", "7"], pd.DataFrame({"state": [7.0, 8.0]}), ["7", "8"]),
        ([7, 8], "007 / 7.0", ["007", 7]),
        (["1.0", "1.5"], pd.DataFrame({"state": [1.0, 1.5]}), ["1.0", "1.5"]),
        ([0.5, 1.0], "0.50 / 1 / 2.5", [0.5, 1.0, 2.5]),
        (["keep", "a"], "KEEP / A", ["keep", "A"]),
        (["Aa", "AA"], "aa", ["aa"]),
        (["keep"], pd.DataFrame({"state": ["KEEP"]}), ["KEEP"]),
        ([False, True], "TRUE / false", [True, False]),
        ([(0, "a")], "\"(0, 'a')\" / \"(1,'b')\"", [(0, "a"), (1, "b")]),
        (["Süd"], " Su\u0308d ", ["Süd"]),
    ],
)
def test_cells_match_log_labels(states, cells, labels, read):
    keys = read(f"state / {cells}" if isinstance(cells, str) else cells, "states", build_log(states))
    assert repr([state for (state,) in keys]) == repr(labels)


def test_log_state_columns_are_keys(save, read):
    path = save("ward,age,action\nicu,5,go\n007,50,go\n")
    log = dro.read_log(path, state=["ward", "age"], bins={"age": [18]})
    expected = {(("icu", "[-inf, 18)"), "go"): 1, (("7", "[18, inf)"), "go"): 1}
    assert read('Age,ward,action / "[-inf, 18)",icu,go / 18,7,go', "policy", log) == expected
    with pytest.raises(dro.InputError, match='no column "age"'):
        read("ward,action,reward / icu,go,1", "rewards", log)
    for name in ("ward", "state"):
        assert read(f"{name},action / icu,go", "policy", dro.read_log(path, state="ward")) == {
            ("icu", "go"): 1
        }


@pytest.mark.parametrize(
    ("kind", "source", "message"),
    [
        ("policy", "state,action / 1,go / 0,go / 1.0,go", 'row 4: state 1, action "go" is also in row 2'),
        ("policy", "state,go,go  / 0,1,0", "columns 2 and 3"),
        ("policy", "state,keep,go / 0,1,", "row 2: go is missing"),
        ("policy", "state,action,probability / 0,go,-1", 'row 2: probability is "-1", which is negative'),
        ("policy", "state,action / ,go", "row 2: state is missing"),
        ("policy", "state,action", "no rows"),
        ("rewards", "state,reward / 0,1 / 1,NaN", 'row 3: reward is "NaN", not a number'),
        ("rewards", "reward / 1", "no column state, action or next_state"),
        ("possible", "state,next_state,allowed / 0,1,0", 'no column "possible"'),
        ("possible", "state,next_state,allowed / 0,1,no", 'no column "possible"'),
        ("initial", pd.DataFrame({"ward": [1, 0], "probability": [1, 0]}), 'table has no column "state"'),
        ("metric", "state,next_state / 0,1", 'no column "distance"'),
    ],
)
def test_invalid_tables_are_rejected(kind, source, message, read):
    with pytest.raises(dro.InputError, match=message):
        read(source, kind)


def test_is_table(tmp_path):
    assert all(map(is_table, ["x.csv", tmp_path, WIDE, pl.DataFrame(), pl.DataFrame().to_arrow()]))
    assert not any(map(is_table, [None, {}, [1], np.zeros(2), len, WIDE["go"]]))


SPECIAL_TEXTS = [
    "=1+1",
    "'=1+1",
    "+x",
    "-",
    "-1",
    "@a",
    " =b",
    "'",
    'a"b',
    "a\nb",
    "a\rb",
    " pad ",
    "pad",
    "007",
    "é;",
]


def test_written_text_stays_text_and_reads_back(tmp_path, read):
    states, path = SPECIAL_TEXTS, tmp_path / "out.csv"
    write_table(path, Records(("state", "reward"), [(state, -1 / 3) for state in states]))
    with path.open(encoding="utf-8", newline="") as stream:
        cells = [row[0] for row in csv.reader(stream)]
    assert [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))] == ["-1"]
    assert read(path, "rewards", build_log(states)) == {(state,): -1 / 3 for state in states}


@pytest.mark.parametrize("options", [{"state": "age"}, {"state": ["ward", "age"], "bins": {"age": [18]}}])
def test_a_saved_policy_reads_back(options, save, tmp_path, read):
    log = dro.read_log(save("ward,age,action\n=icu,5,-a\n007,50,7\n"), **options)
    states = Labels([*log.states, dro.ELSEWHERE])
    probabilities = np.array([[1 / 3, 2 / 3], [0, 1], [1, 0]])
    policy = dro.Policy(states, log.actions, probabilities, log.state_columns)
    write_policy(tmp_path / "policy.csv", policy)
    expected = {(states[s], log.actions[a]): p for (s, a), p in np.ndenumerate(probabilities) if p}
    assert read(tmp_path / "policy.csv", "policy", log) == expected
    with pytest.raises(dro.InputError, match="one of the inputs"):
        write_policy(log.files[0], policy, log.files)


@pytest.mark.parametrize(
    ("column", "source"),
    [
        ("dose", "ward,dose / icu,treat"),
        ("dose", "ward,Dose,probability / icu,treat,1"),
        ("dose", "state,action / icu,treat"),
        ("treat", "ward,treat / icu,1"),
    ],
)
def test_policy_may_use_the_log_action_column(column, source, save, read):
    log = dro.read_log(save(f"ward,{column}\nicu,treat\nicu,wait\n"), state="ward", action=column)
    assert read(source, "policy", log) == {("icu", "treat"): 1}


@pytest.mark.parametrize(
    ("name", "options"),
    [("state", {"state": "ward"}), ("columns", {"state": ["ward", "age"], "bins": {"age": [18]}})],
)
def test_policy_saved_by_release_0_2_opens(name, options):
    """The policy takes the one action with reward 1 in each state."""
    directory = Path(__file__).parent / "data"
    log, path = dro.read_log(directory / "visits.csv", **options), directory / f"policy_v1_{name}.csv"
    assert dro.OffPolicyEvaluation(log, path, 0, radius=0).solve().estimate == pytest.approx(1)


def test_table_is_not_written_under_another_format_suffix(save):
    path = save("workbook", "book.xlsx")
    with pytest.raises(dro.InputError, match=r"book\.xlsx.*\.csv"):
        write_table(path, Records(("state",), [(0,)]))
    assert path.read_text() == "workbook"
