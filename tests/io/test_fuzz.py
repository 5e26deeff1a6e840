"""Seeded fuzzing: the right answer or an InputError, and nothing else. DRO_LP_FUZZ sets the rounds."""

import csv
import io
import os
import random
from contextlib import suppress

import pandas as pd
import pytest

import dro_lp as dro
from dro_lp.io import read_lookup_table
from tests.io.reference import (
    STATES,
    assert_counts,
    drop_columns,
    format_csv,
    map_columns,
    shuffle_rows,
    simulate_rows,
)

ROUNDS = range(int(os.environ.get("DRO_LP_FUZZ", 25)))
NOISE = [*(bytes([byte]) for byte in b',;"\n\r\t \0.-e9\xff\xc3{['), b"", b"nan", b"1e999", b"2024-13-45"]


def corrupt_bytes(data, rng, noise=NOISE):
    for _ in range(rng.randint(1, 3)):
        index = rng.randrange(len(data))
        data = data[:index] + rng.choice(noise) + data[index + rng.choice([0, 0, 1, 5]) :]
    return data


def test_random_logs_in_random_dialects(save, read_in_batches):
    for seed in ROUNDS:
        rng = random.Random(seed)
        states = rng.choice([[0, 1, -5], [*STATES[2:], "two\nlines", "a;b\tc"]])
        rows = drop_columns(
            simulate_rows(seed, rng.randint(4, 9), states), *rng.choice([(), ("next_state",)])
        )
        rows = [row for row in rows if row["step"] < 2 or rng.random() < 0.8]
        saved = map_columns(
            rng.choice([rows, shuffle_rows(rows, seed)]), episode=rng.choice([int, float, "é{}".format])
        )
        saved = map_columns(saved, reward=rng.choice([str, lambda reward: str(reward).replace(".", ",")]))
        dialect = {
            "delimiter": rng.choice(",;\t"),
            "lineterminator": rng.choice(["\n", "\r\n"]),
            "quoting": rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
        }
        cut, encoding = rng.randrange(len(saved)), rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
        parts = filter(None, (saved[:cut], saved[cut:]))
        paths = [
            save(format_csv(part, **dialect).encode(encoding), f"{i}.csv") for i, part in enumerate(parts)
        ]
        assert_counts(read_in_batches(paths), rows)


def test_corrupt_rows_are_never_dropped(save, read_in_batches):
    header, body = format_csv(simulate_rows(0, 4)).encode().split(b"\n", 1)
    read_count = 0
    for seed in range(5 * len(ROUNDS)):
        data = corrupt_bytes(body, random.Random(seed))
        with suppress(dro.InputError):
            log = read_in_batches(save(header + b"\n" + data))
            records = csv.reader(io.StringIO(data.decode("latin-1"), newline=""), skipinitialspace=True)
            rewards = [float(cells[4].replace(" ", "")) for cells in records if "".join(cells).strip()]
            assert log.rows == len(rewards), seed
            assert log.transition_counts.count @ log.transition_counts.rewards.mean == pytest.approx(
                sum(rewards)
            ), seed
            read_count += 1
    assert read_count


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz", "log.jsonl", "log.parquet", "log.xlsx"])
def test_corrupt_files_raise_only_input_errors(name, tmp_path, save):
    frame, path = pd.DataFrame(map_columns(simulate_rows(0, 3), step="2024-01-1{}".format)), tmp_path / name
    writers = {".parquet": frame.to_parquet, ".xlsx": frame.to_excel}
    writers[".jsonl"] = lambda path: frame.to_json(path, orient="records", lines=True)
    writers.get(path.suffix, frame.to_csv)(path)
    data, rejected_count = path.read_bytes(), 0
    for seed in ROUNDS:
        try:
            dro.read_log(save(corrupt_bytes(data, random.Random(seed)), name))
        except dro.InputError:
            rejected_count += 1
    assert rejected_count


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("policy", 'state,action,probability\n0,a,0.5\n0,b,0.5\n"(1, 2)",a,1\n'),
        ("policy", "state,a,b\n0,0.5,0.5\n1,1,0\n"),
        ("possible", "state,next_state,possible\n0,1,yes\n1,1,no\n"),
        ("metric", ",0,1\n0,0,2\n1,2,0\n"),
    ],
)
def test_corrupt_lookup_tables_raise_only_input_errors(kind, text, save):
    log = dro.read_log(save("state,action\n0,a\n1,b\n"))
    for seed in ROUNDS:
        with suppress(dro.InputError):
            table = read_lookup_table(
                save(corrupt_bytes(text.encode(), random.Random(seed))), kind, argument=kind, log=log
            )
            assert len(set(zip(*table.keys.values(), strict=True))) == len(table.values), seed
