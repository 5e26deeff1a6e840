"""Logs in several files, on several workers, and split at random."""

import pickle
import tracemalloc

import joblib
import numpy as np
import pandas as pd
import pytest

import dro_lp as dro
from tests.io.reference import (
    assert_counts,
    count_moves,
    drop_columns,
    format_csv,
    get_contents,
    shuffle_rows,
    simulate_rows,
)

ROWS = drop_columns(simulate_rows(4, episodes=30), "next_state")


@pytest.fixture
def episode_files(save):
    return [
        save(format_csv([row for row in ROWS if row["episode"] % 3 == i]), f"part-{i}.csv") for i in range(3)
    ]


def test_many_partitions_on_threads(save, tmp_path):
    for episode in {row["episode"] for row in ROWS}:
        save(format_csv([row for row in ROWS if row["episode"] == episode]), f"{episode}.csv")
    assert_counts(dro.read_log(tmp_path), ROWS)
    with joblib.parallel_config(backend="threading"):
        assert get_contents(dro.read_log(tmp_path, workers=3)) == get_contents(
            dro.read_log(tmp_path, workers=1)
        )
    late = ROWS[0] | {"step": 99}
    save(format_csv([late]), "9999.csv")
    assert_counts(dro.read_log(tmp_path), [*ROWS, late])


def test_unchained_partition_removes_starts(save):
    first = save("episode,state,action,next_state\n1,a,x,b\n1,b,x,c\n", "a.csv")
    for state, is_chained in (("c", True), ("a", False)):
        second = save(f"episode,state,action,next_state\n2,b,x,c\n2,{state},x,a\n", "b.csv")
        assert (dro.read_log([first, second]).starts is not None) == is_chained


def test_lists_globs_directories_and_sums(episode_files, tmp_path):
    for source in (episode_files, tmp_path / "part-*.csv", tmp_path):
        assert_counts(dro.read_log(source), ROWS)
    assert_counts(sum(map(dro.read_log, episode_files)), ROWS)


@pytest.mark.parametrize("rows", [ROWS, shuffle_rows(ROWS)], ids=["in order", "shuffled"])
def test_episodes_that_span_files_stay_whole(rows, save, tmp_path):
    for number, start in enumerate(range(0, len(rows), 11)):
        save(format_csv(rows[start : start + 11]), f"{number}.csv")
    assert_counts(dro.read_log(tmp_path), ROWS)


def test_label_types_are_inferred_across_files(save, tmp_path):
    pd.DataFrame({"state": [7], "action": [1.0]}).to_parquet(tmp_path / "b.parquet")
    save("action,state\n1,007\n", "a.csv")
    save("state,action\n", "c.csv")
    assert count_moves(dro.read_log(tmp_path)) == {("007", 1, None): 1, ("7", 1, None): 1}


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("episode,step,state,action\n0,0,a,x", None, r"step is the same as in .*a.csv, row 2.*add the logs"),
        ("episode,state,action\n0,a,x\n1,a,x", None, r"b.csv, row 2: without a step column.*add the logs"),
        ("state,action", None, "no rows"),
        ("state,action,terminated\na,x,0", None, r"b.csv, row 2: without a step column"),
        (
            "state,action\na,x",
            "state,action,reward\na,x,1",
            r"b.csv has a reward column that .*a.csv lacks",
        ),
    ],
)
def test_incompatible_files_are_rejected(first, second, message, save):
    with pytest.raises(dro.InputError, match=message):
        dro.read_log([save(first, "a.csv"), save(second or first, "b.csv")])


def test_a_file_is_not_counted_twice(episode_files, tmp_path):
    with pytest.raises(dro.InputError, match="named twice"):
        dro.read_log([tmp_path, episode_files[0]])


def test_a_dask_cluster_gives_the_serial_result(episode_files, save, cluster):
    serial = dro.read_log(episode_files)
    with joblib.parallel_config(backend="dask"):
        assert get_contents(dro.read_log(episode_files)) == get_contents(serial)
        assert any(cluster.run(lambda: "dro_lp.io.parsing" in __import__("sys").modules).values())
        with pytest.raises(dro.InputError, match=r"bad.csv, row 2: state is missing"):
            dro.read_log([*episode_files, save(format_csv([ROWS[0] | {"state": ""}]), "bad.csv")])


def test_split_keeps_episodes_whole_whatever_the_order_of_rows(save):
    rows = [row | {"reward": row["episode"], "action": row["episode"]} for row in ROWS]
    log = pickle.loads(pickle.dumps(dro.read_log(save(format_csv(rows)))))
    parts = log.split(0.3, seed=5)
    assert [part.starts.sum() for part in parts] == [9, 21]
    for part in parts:
        assert (part.states, part.actions, part.files) == (log.states, log.actions, log.files)
        episodes = set(part.transition_counts.rewards.mean)
        assert_counts(part, [row for row in rows if row["episode"] in episodes])
    assert_counts(sum(parts), rows)
    assert_counts(sum(pickle.loads(pickle.dumps(parts[1])).split()) + parts[0], rows)
    assert get_contents(dro.read_log(pd.DataFrame(shuffle_rows(rows))).split(0.3, seed=5)[0]) == get_contents(
        parts[0]
    )
    assert get_contents(log.split(0.3, seed=6)[0]) != get_contents(parts[0])


def test_split_by_row_without_episodes():
    rows = [{"state": i % 3, "action": 0, "reward": i % 7} for i in range(100)]
    parts, reordered = (
        dro.read_log(pd.DataFrame(source)).split(0.25) for source in (rows, shuffle_rows(rows))
    )
    assert [part.rows for part in parts] == [25, 75]
    assert count_moves(parts[0]) == count_moves(reordered[0])
    assert parts[0].transition_counts.rewards.mean == pytest.approx(
        reordered[0].transition_counts.rewards.mean
    )


def test_split_by_flags():
    frame = pd.DataFrame({"state": [0, 1, 2] * 10, "action": 0, "terminated": [0, 0, 1] * 10})
    assert count_moves(dro.read_log(frame).split(0.2)[0]) == {(0, 0, 1): 2, (1, 0, 2): 2, (2, 0, None): 2}


def test_split_ignores_later_changes_to_the_source(save):
    frame = pd.DataFrame(ROWS)
    log = dro.read_log(frame)
    frame.loc[:, "reward"] = 5.0
    assert_counts(sum(log.split()), ROWS)
    log = dro.read_log(save(format_csv(ROWS)))
    save(format_csv(ROWS[:9]))
    assert_counts(sum(log.split()), ROWS)


def test_one_episode_cannot_be_split(save):
    with pytest.raises(dro.InputError, match="only one episode"):
        dro.read_log(save("episode,state,action\n1,a,x\n1,b,x\n")).split()


@pytest.mark.parametrize("order", [list, shuffle_rows])
def test_rows_in_temporary_files_replay_and_pickle(order):
    log = dro.read_log(pd.DataFrame(order(ROWS)), batch_size=4)
    assert_counts(log, ROWS)
    assert_counts(sum(pickle.loads(pickle.dumps(log)).split()), ROWS)


def test_workers_return_picklable_batches(save):
    paths = [save(f"state,action\n{state},x\n\n{state},y\n", f"{state}.csv") for state in "ab"]
    frame = pd.DataFrame({"state": [(1, 2), "a"], "action": "x"})
    with joblib.parallel_config(backend="loky"):
        log = dro.read_log([*paths, frame], workers=2)
    assert dict(zip(log.states, log.starts, strict=True)) == {"a": 3, "b": 2, (1, 2): 1}


@pytest.mark.parametrize("index", [0, 1, len(ROWS) // 2])
def test_row_out_of_order_after_many_batches(index):
    """The rows before it were already linked and stored."""
    rows = [*ROWS[:index], *ROWS[index + 1 :], ROWS[index]]
    assert_counts(dro.read_log(pd.DataFrame(rows), batch_size=4), ROWS)


def test_memory_does_not_grow_with_the_rows():
    index = np.arange(400_000)
    columns = {"episode": index // 100, "state": index % 3, "action": index % 2, "reward": index / 7}
    dro.read_log({name: column[:10] for name, column in columns.items()})
    tracemalloc.start()
    log = dro.read_log(columns, batch_size=4_000)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < columns["reward"].nbytes * 0.75
    assert np.array_equal(np.concatenate([batch.reward for batch in log.iterate_batches()]), index / 7)
