"""Each error gives its location, its cause and a remedy."""

import gzip
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest

import dro_lp as dro

HEADER = "episode,step,state,action,reward,terminated,note\n"
# A title, an empty row and a cell over two lines, so that the next row is a spreadsheet's row 1,204.
VALID_ROWS = (
    "Visits\n"
    + HEADER
    + "\n"
    + '0,0,a,x,0.5,no,"two\nlines"\n'
    + "".join(f"1,{t},a,x,1,no,\n" for t in range(1199))
)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2,0,a,x,n/a,no,", ': reward is "n/a", not a number. Fix the row, or pass reward=None'),
        ("2,0,a,x,inf,no,", ': reward is "inf", not a number'),
        ('2,0,a,x,"1,5",no,', ': reward is "1,5", not a number'),
        ("2,0,a,x,,no,", ": reward is missing"),
        ("2,0, ,x,1,no,", ": state is missing"),
        ("2,0,a,,1,no,", ": action is missing"),
        (",0,a,x,1,no,", ": episode is missing"),
        ("2,,a,x,1,no,", ": step is missing"),
        ("2,0,a,x,1,maybe,", ': terminated is "maybe", neither true nor false'),
        ("2,0,a,x,1,,", ": terminated is missing"),
        (",,,,,,total", ": state is missing"),
        ("2,0,a,x", ' has 4 cells instead of 7, so it ends before the column "reward"'),
        ("2,0,Süd, 2,x,1,no,ok", ' has 8 cells instead of 7, so "ok" is in no column'),
        ("2,0,a,x,1,0,no,", " has 8 cells instead of 7"),
        ('2,0,a,x,1,no,"open', ": a quoted cell does not end properly"),
        ("1,1198,a,x,1,no,", ": step is the same as in"),
        ("1,5,a,x,1,no,", ": step is the same as in"),
    ],
)
@pytest.mark.parametrize("batch_size", [150, 1 << 20])
def test_error_names_row_and_column(row, message, batch_size, save):
    with pytest.raises(dro.InputError, match=re.escape(f"visits.csv, row 1,204{message}")):
        dro.read_log(save(f"{VALID_ROWS}{row}\n3,0,a,x,1,no,\n", "visits.csv"), batch_size=batch_size)


@pytest.mark.parametrize("step", ["31/02/2024", "14/01/2024 25:00", "01/14/2024", "5", "soon"])
def test_invalid_dates_are_rejected(step, save):
    with pytest.raises(dro.InputError, match=f'row 3: step is "{step}", not a date'):
        dro.read_log(save(f"step,state,action\n13/01/2024 8:30,a,x\n{step},a,x\n15/01/2024,a,x\n"))


def test_invalid_reward_column_can_be_ignored(save):
    assert dro.read_log(save("state,action,reward\na,x,n/a\n"), reward=None).transition_counts.rewards is None


@pytest.mark.parametrize(("cell", "point", "comma"), [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)])
def test_ambiguous_decimal_mark_is_rejected(cell, point, comma, save, read_in_batches):
    text = "state;action;reward\n" + f"a;x;{cell}\n" * 50
    with pytest.raises(dro.InputError, match=f'row 2: reward is "{cell}".*decimals or thousands.*decimal='):
        read_in_batches(save(text))
    for mark, value in ((".", point), (",", comma)):
        assert read_in_batches(save(text), decimal=mark).transition_counts.rewards.mean[0] == value
        assert read_in_batches(save(f"{text}b;x;0{mark}5\n")).transition_counts.rewards.mean.tolist() == [
            value,
            0.5,
        ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.csv", "", "is empty"),
        ("log.csv", "state,action\n\n", "no rows"),
        ("log.csv", "ward,action\na,x\n", "no column \"state\"; its columns are 'ward', 'action'.*state="),
        ("log.csv", "state,action,state\na,x,b\n", "columns 1 and 3"),
        (
            "log.csv",
            "state,action\na,x\nstate,action\nb,y\n",
            'row 3: action is "action", so the header is repeated',
        ),
        ("log.csv", "state,action,reward\na,x,1e200\na,x,-1e200\n", "too large"),
        ("log.csv", bytes(range(256)), "not text"),
        ("log.csv.gz", gzip.compress(b"state,action\na,x\n" * 99)[:-9], "cannot be read"),
        ("log.parquet", "state,action\n", "cannot be read"),
        ("log.xlsx", "state,action\n", "cannot be read"),
        ("log.jsonl", '{"state": 1, "action": 1}\n\n{"state": 1,\n', "row 3 is not a JSON object"),
        ("log.jsonl", '{"state": 1, "action": 1}\n{"state": 1}\n', "row 2: action is missing"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_invalid_files_are_rejected(name, content, message, save):
    with pytest.raises(dro.InputError, match=message):
        dro.read_log(save(content, name))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward": "pay"}, 'no column "pay".*reward='),
        ({"action": None}, "column name as action, got None"),
        ({"action": "state"}, "named as action and as state"),
        ({"episode": 3}, "column name as episode, got 3"),
        ({"next_state": ["state", "action"], "state": "state"}, "named as"),
        ({"bins": [2, 1]}, "increasing edges"),
        ({"bins": {"age": [1]}}, "not a state column"),
        ({"bins": [1]}, 'row 2: state is "a", not a number'),
        ({"max_gap": "soon"}, "max_gap"),
        ({"decimal": ";"}, "decimal"),
        ({"workers": 0}, "workers"),
    ],
)
def test_invalid_arguments_are_rejected(options, message, save):
    with pytest.raises(dro.InputError, match=message):
        dro.read_log(save("state,action\na,x\n"), **options)


@pytest.mark.parametrize("source", ["nowhere/*.csv", "", [], None, np.zeros((2, 2))])
def test_invalid_sources_are_rejected(source):
    with pytest.raises(dro.InputError, match=r"No file is found|Expected a path"):
        dro.read_log(source)


@pytest.mark.parametrize("column", ["episode", "step", "state", "action", "reward", "terminated"])
@pytest.mark.parametrize("kind", [float, object, "Int64"])
def test_missing_values_in_frames(column, kind):
    frame = pd.DataFrame(
        {"episode": 1, "step": [0, 1], "state": 0, "action": 0, "reward": 0, "terminated": 0}
    )
    frame[column] = pd.Series([0, None], dtype=kind)
    with pytest.raises(dro.InputError, match=f"data frame, row 2: {column} is missing"):
        dro.read_log(frame)


def test_oversized_workbook_range_is_rejected(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["state", "action"])
    book.active["XFD1048576"] = "x"
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(dro.InputError, match=r"far\.xlsx.*limit"):
        dro.read_log(tmp_path / "far.xlsx")


def test_too_many_pairs_are_rejected():
    with pytest.raises(dro.InputError, match=r"states × 8,000 actions.*bins="):
        dro.read_log(pd.DataFrame({"state": range(8000), "action": range(8000)}))


def test_missing_first_date_is_located(save):
    with pytest.raises(dro.InputError, match="row 2: step is missing"):
        dro.read_log(save("episode,step,state,action\n1,,a,x\n1,2024-01-01,a,x\n"))
