"""Which row follows which, and where episodes start."""

from datetime import timedelta

import pytest

import dro_lp as dro
from tests.io.reference import (
    assert_counts,
    count_moves,
    drop_columns,
    format_csv,
    shuffle_rows,
    simulate_rows,
)


@pytest.fixture
def read(save):
    return lambda text, **options: dro.read_log(save(text.replace(" ", "\n")), **options)


def get_starts(log):
    return {state: count for state, count in zip(log.states, log.starts, strict=True) if count}


def test_no_transition_crosses_a_gap(read):
    log = read("episode,step,state,action 1,3,a,x 1,4,b,x 1,6,c,x 1,7,d,x")
    assert set(count_moves(log)) == {("a", "x", "b"), ("b", "x", None), ("c", "x", "d"), ("d", "x", None)}
    assert (get_starts(log), log.rows_without_successor) == ({"a": 1}, 2)


def test_truncated_is_not_terminated(read):
    log = read("state,action,terminated,truncated a,x,0,0 b,x,0,1 c,x,1,0 d,x,1,1 e,x,0,0")
    assert [row[2:4] for row in log.transitions().rows] == [
        ("b", False),
        (None, False),
        (None, True),
        (None, True),
        (None, False),
    ]
    assert get_starts(log) == dict.fromkeys("acde", 1)


def test_flags_cut_transitions_within_an_episode(read):
    log = read("episode,state,action,truncated 1,a,x,1 1,b,x,0")
    assert (set(count_moves(log)), get_starts(log)) == ({("a", "x", None), ("b", "x", None)}, {"a": 1})
    assert not log.can_terminate


def test_next_state_is_optional_on_terminated_rows(read):
    log = read("state,action,next_state,terminated a,x,dead,1 b,x,,1")
    assert set(count_moves(log)) == {("a", "x", "dead"), ("b", "x", None)}
    with pytest.raises(dro.InputError, match=r"row 3: next_state is missing.*next_state=None"):
        read("state,action,next_state,terminated a,x,dead,1 b,x,,0")


def test_all_false_terminated_column_sets_can_terminate(read):
    assert read("state,action,terminated a,x,0").can_terminate


def test_one_step_log(read):
    log = read("state,action,reward a,x,1 a,y,2 b,x,3")
    assert (log.rows_without_successor, get_starts(log)) == (3, {"a": 2, "b": 1})


def test_bare_transitions_have_no_starts(read):
    assert read("state,action,next_state a,x,b b,x,a").starts is None


@pytest.mark.parametrize("dropped", [("step",), ("step", "episode")])
def test_starts_from_the_order_of_rows_only_if_they_chain(dropped, save, read_in_batches):
    rows = simulate_rows(3)
    for row, successor_row in zip(rows, [*rows[1:], {"step": 0}], strict=True):
        row["truncated"] = successor_row["step"] == 0
    assert_counts(read_in_batches(save(format_csv(drop_columns(rows, *dropped)))), rows)
    assert read_in_batches(save(format_csv(drop_columns(shuffle_rows(rows), *dropped)))).starts is None


def test_two_spellings_of_a_number_still_chain(read):
    log = read("episode,state,action,next_state,terminated 1,0,x,1.0,0 1,1,x,,1")
    assert (list(log.states), get_starts(log)) == ([0, 1], {0: 1})


def test_step_reset_starts_an_episode(read):
    log = read("step,state,action 0,a,x 1,b,x 0,c,x 1,d,x")
    assert (get_starts(log), ("b", "x", None) in count_moves(log)) == ({"a": 1, "c": 1}, True)


def test_one_shuffled_trajectory(read):
    assert set(count_moves(read("step,state,action 1,b,x 2,c,x 0,a,x"))) == {
        ("a", "x", "b"),
        ("b", "x", "c"),
        ("c", "x", None),
    }


def test_unordered_steps_with_flags_require_episode_column(read):
    with pytest.raises(dro.InputError, match=r"row 3: step does not come after.*row 2.*episode="):
        read("step,state,action,terminated 1,b,x,0 0,a,x,0 2,c,x,1")


def test_interleaved_episodes_keep_their_order(read):
    log = read("episode,state,action 1,a,x 2,c,x 1,b,x 2,d,x")
    assert {("a", "x", "b"), ("c", "x", "d")} < set(count_moves(log))


def test_padded_episode_ids_are_different_episodes(read):
    assert read("episode,state,action 7,a,x 007,a,x 7.0,a,x").starts.tolist() == [2]


def format_steps(*steps):
    return "episode,step,state,action " + " ".join(f"1,{step},{i},x" for i, step in enumerate(steps))


def test_irregular_times_only_order_the_rows(read):
    log = read(format_steps("2024-01-01", "2024-01-03", "2024-01-12", "2024-03-01"))
    assert log.rows_without_successor == 1


@pytest.mark.parametrize(
    ("steps", "max_gap", "message"),
    [
        (("2024-01-01", "2024-01-02", "2024-01-03", "2024-01-06"), "1d", "row 5: step jumps by 3 days"),
        (("2023-01", "2023-02", "2023-03", "2023-05"), "31 d", "row 5: step jumps by 61 days"),
        (("8:00", "9:00", "10:00", "12:00"), timedelta(hours=1), "row 5: step jumps by 2:00:00"),
        ((0, 10, 20, 40), 10, "row 5: step jumps by 20"),
        ((0.1, 0.2, 0.3, 0.5), 0.1, "row 5: step jumps by 0.2"),
    ],
)
def test_ambiguous_jump_requires_max_gap(steps, max_gap, message, read):
    with pytest.raises(dro.InputError, match=f"{message}.*max_gap="):
        read(format_steps(*steps))
    assert read(format_steps(*steps), max_gap=max_gap).rows_without_successor == 2
    assert read(format_steps(*steps), max_gap="inf").rows_without_successor == 1


def test_ambiguous_date_requires_day_first(read):
    text = format_steps("01/02/2024", "02/01/2024")
    with pytest.raises(dro.InputError, match=r'row 2: step is "01/02/2024".*day_first=True'):
        read(text)
    assert (get_starts(read(text, day_first=True)), get_starts(read(text, day_first=False))) == (
        {1: 1},
        {0: 1},
    )


def test_day_first_is_inferred_from_a_later_batch(read):
    days = " ".join(f"{i},01/02/2024,late,x {i},02/01/2024,early,x" for i in range(20))
    log = read(f"episode,step,state,action {days} 99,13/01/2024,early,x", batch_size=7)
    assert get_starts(log) == {"early": 21}


def test_ambiguous_done_column_is_rejected(read):
    text = "state,action,done a,x,1 b,x,0"
    with pytest.raises(dro.InputError, match='terminated="done" or truncated="done"'):
        read(text)
    assert read(text, terminated="done").transition_counts.terminated.tolist() == [True, False]
    assert not read(text, terminated=None).can_terminate


def test_max_gap_is_exact_for_small_integer_steps(read):
    assert read(format_steps(59, 60, 62), max_gap=1.99).rows_without_successor == 2
