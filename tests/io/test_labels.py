"""States and actions keep the user's labels; several columns and bins make new ones."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest

import dro_lp as dro
from tests.io.reference import count_moves


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["10", "9", "-1"], [-1, 9, 10]),
        (["1.0", "2", " 1"], [1, 2]),
        (["007", "7"], ["007", "7"]),
        (["1.10", "1.1", "1.0", "1"], ["1", "1.0", "1.1", "1.10"]),
        (["NA", "null", "None", "nan", "1e3"], ["1e3", "NA", "None", "nan", "null"]),
        (["a", "A"], ["A", "a"]),
        (["123456789012345678901234567890"], [123456789012345678901234567890]),
    ],
)
def test_labels_in_files(cells, labels, save):
    log = dro.read_log(save("state,action\n" + "".join(f"{cell},{cell}\n" for cell in cells)))
    assert repr(list(log.states)) == repr(list(log.actions)) == repr(labels)


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["1", "0"], ["0", "1"]),
        ([2.0, 1.0], [1, 2]),
        (np.float32([0.1, 2]), [0.1, 2.0]),
        ([True, False], [False, True]),
        ([1, "broken", 0], [0, 1, "broken"]),
        ([(12, 3, False), (4, 3, True)], [(4, 3, True), (12, 3, False)]),
        ([(1, 2), (0, 5)], [(0, 5), (1, 2)]),
        ([(1, "a"), (0, "b")], [(0, "b"), (1, "a")]),
    ],
)
def test_labels_in_frames(cells, labels):
    assert repr(list(dro.read_log(pd.DataFrame({"state": cells, "action": 0})).states)) == repr(labels)


def test_labels_that_are_objects():
    bands = pd.cut([1, 15], [0, 10, 20])
    assert list(dro.read_log(pd.DataFrame({"state": bands, "action": 0})).states) == list(bands)
    frame = pl.DataFrame({"state": pl.Series([(1, "a"), 0], dtype=pl.Object), "action": 0})
    assert list(dro.read_log(frame).states) == [0, (1, "a")]


def test_near_duplicate_labels_are_rejected(save):
    path = save("state,action\n0,keep\n0,Keep\n")
    with pytest.raises(
        dro.InputError, match=r'row 3: action is "Keep", and elsewhere "keep".*exact_labels=True'
    ):
        dro.read_log(path)
    assert list(dro.read_log(path, exact_labels=True).actions) == ["Keep", "keep"]


def test_several_state_columns(save, read_in_batches):
    path = save(
        "ward,day,level,action,next_ward,next_day,next_level\nicu,1,a,x,home,2,a\nhome,2,a,x,icu,1,b\n"
    )
    log = read_in_batches(path, state=["ward", "day", "level"])
    assert set(count_moves(log)) == {
        (("icu", 1, "a"), "x", ("home", 2, "a")),
        (("home", 2, "a"), "x", ("icu", 1, "b")),
    }
    assert log.state_columns == {"ward": None, "day": None, "level": None}


def test_next_state_belongs_to_the_state_column(save):
    path = save("episode,state,miles,action,next_state\n1,a,5,x,b\n1,b,6,x,c\n")
    assert set(count_moves(dro.read_log(path, state="miles"))) == {(5, "x", 6), (6, "x", None)}


def test_bins(save):
    path = save("episode,age,sex,action\n1,-3,f,x\n1,2.5,f,x\n1,2.4,f,x\n1,70,f,x\n")
    log = dro.read_log(path, state="age", bins=[0, 2.5, 10, 20])
    assert [*count_moves(log)] == [
        ("[-inf, 0)", "x", "[2.5, 10)"),
        ("[0, 2.5)", "x", "[20, inf)"),
        ("[2.5, 10)", "x", "[0, 2.5)"),
        ("[20, inf)", "x", None),
    ]
    both = dro.read_log(path, state=["sex", "age"], bins={"age": 2})
    assert list(both.states) == [("f", "[-inf, 33.5)"), ("f", "[33.5, inf)")]
    assert both.state_columns == {"sex": None, "age": (33.5,)}


def test_reward_statistics_match_pandas_under_large_offset():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(60, size=(20_000, 3)), columns=["state", "action", "next_state"])
    frame["action"] = frame["action"] % (1 + frame.index // 1000)
    frame["reward"] = 1e12 + rng.integers(5, size=len(frame))
    groups = (frame["reward"] - 1e12).groupby([frame["state"], frame["action"], frame["next_state"]])
    counts = dro.read_log(frame, batch_size=100).transition_counts
    assert list(zip(counts.state, counts.action, counts.next_state, strict=True)) == [*groups.size().index]
    assert counts.count.tolist() == groups.size().tolist()
    assert counts.rewards.mean - 1e12 == pytest.approx(groups.mean().to_numpy(), abs=2e-4)
    assert counts.rewards.squares == pytest.approx((groups.var(ddof=0) * groups.size()).to_numpy(), abs=1e-9)


@pytest.mark.parametrize("duplicate", ["keep\0", "ke\u200bep", "\x1b[32mkeep\x1b[0m"])
def test_invisible_label_difference_is_rejected(save, duplicate):
    with pytest.raises(dro.InputError, match="Write it one way"):
        dro.read_log(save(f"state,action\n0,keep\n1,{duplicate}\n"))


@pytest.mark.parametrize(
    "irregular", ["007", "+7", "-0", "-07", "-1", "END", "0x10", "1.5", "12345678", "9" * 19, " 3 ", "3.0"]
)
def test_irregular_label_among_integers(save, read_in_batches, irregular):
    path = [str(i % 11) for i in range(150)] + [irregular] + [str(i % 13) for i in range(150)]
    rows = "".join(f"1,{state},go,{after}\n" for state, after in pairwise(path))
    log = read_in_batches(save("episode,state,action,next_state\n" + rows))
    is_integer = irregular not in ("007", "+7", "-0", "-07", "END", "0x10", "1.5")
    labels = [int(cell.removesuffix(".0")) if is_integer else cell for cell in path]
    assert list(log.states) == sorted(set(labels))
    assert {(row["state"], row["next_state"]): row["rows"] for row in log.transitions()} == Counter(
        pairwise(labels)
    )
    assert log.starts.sum() == 1


def test_transition_keys_beyond_packed_sort():
    rng = np.random.default_rng(0)
    state = np.concatenate((np.arange(1_100_000), [5, 5]))
    after = np.concatenate((rng.permutation(1_100_000), [7, 7]))
    frame = pd.DataFrame(
        {"state": state, "action": state % 4, "next_state": after, "reward": np.arange(len(state))}
    )
    counts = dro.read_log(frame).transition_counts
    expected = frame.groupby(["state", "next_state"])["reward"].mean()
    assert np.array_equal(counts.next_state, expected.index.get_level_values(1))
    assert np.array_equal(counts.rewards.mean, expected)


@pytest.mark.parametrize("seed", range(5))
def test_outer_whitespace_is_ignored_in_any_order(save, read_in_batches, seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice([f"{kind}{i}" for kind in ("", "ward ", "é") for i in range(12)], (300, 2)).tolist()
    cells = np.char.add(labels, rng.choice(["", " ", "  "], (300, 2)))
    log = read_in_batches(save("state,next_state,action\n" + "".join(f"{s},{x},go\n" for s, x in cells)))
    counts = {(row["state"], row["next_state"]): row["rows"] for row in log.transitions()}
    assert counts == Counter(map(tuple, labels))


@pytest.mark.parametrize("irregular", ["07", "+7", "\t07", "-0"])
@pytest.mark.parametrize("row", ["{},1\n", "1,{}\r\n", '"{}","1"\n'])
def test_padded_integer_after_the_sampled_rows_is_text(irregular, row, save):
    log = dro.read_log(save("state,action\n" + row.format(7) * 300 + row.format(irregular)))
    assert list(log.actions if row.startswith("1") else log.states) == [irregular.strip(), "7"]


@pytest.mark.parametrize(("label", "encoding"), [("€", "utf-8"), ("≥5°", "utf-8"), ("Süd", "cp1252")])
@pytest.mark.parametrize("row_count", [1, 100_000])
def test_first_character_beyond_ascii_determines_the_encoding(label, encoding, row_count, save):
    text = "state,action\n" + "A,x\n" * row_count + f"{label},x\n"
    assert list(dro.read_log(save(text.encode(encoding))).states) == ["A", label]


def test_large_integers_beside_floats_stay_distinct():
    assert dro.read_log({"state": [2**53 + 1, 2**53, 1.5], "action": 0}).states == [1.5, 2**53, 2**53 + 1]
