"""From a log to an interval.

The logs have 1,000 states unless a row says otherwise, 4 actions, 10 successors for each pair, noisy rewards
and episodes of 100 steps. dro-lp reads one and, unless the row says "counted", solves for a 95% interval.
pandas only reads it, with its C parser and with PyArrow's, and groups it into the same counts and
reward statistics; the faster one is shown.
Each runs once in a fresh process. Times leave out the first imports, but not those that dro-lp
makes on the way. Memory is the peak of the process, mapped temporary files included.
The environment variable `MILLION_ROWS` sets the size.
"""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.timing import Row, agree, best_time, faster, in_fresh_process, ratio

STATES, ACTIONS, SUCCESSORS, STEPS = 1_000, 4, 10, 100
MILLION = 1_000_000
MILLIONS = int(os.environ.get("MILLION_ROWS", 3))


def generate_tables(count, size=MILLION, states=STATES):
    """`count` tables of `size` rows. All are drawn from one Markov model."""
    import pyarrow as pa

    rng = np.random.default_rng(0)
    episodes = size // STEPS
    successors = rng.integers(states, size=(states, ACTIONS, SUCCESSORS), dtype=np.int32)
    for block in range(count):
        action = rng.integers(ACTIONS, size=(episodes, STEPS), dtype=np.int32)
        path = np.zeros((episodes, STEPS + 1), np.int32)
        path[:, 0] = rng.integers(states, size=episodes)
        for t in range(STEPS):
            path[:, t + 1] = successors[path[:, t], action[:, t], rng.integers(SUCCESSORS, size=episodes)]
        columns = {
            "step": np.tile(np.arange(STEPS, dtype=np.int32), episodes),
            "state": path[:, :-1].ravel(),
            "action": action.ravel(),
            "reward": np.round(path[:, :-1].ravel() / states + rng.random(size), 3),
            "next_state": path[:, 1:].ravel(),
        }
        yield pa.table({"episode": np.arange(size) // STEPS + block * episodes, **columns})


def convert_to_text_labels(table):
    import pyarrow.compute as pc

    for name in ("state", "next_state"):
        names = pc.binary_join_element_wise("ward", table[name].cast("string"), " ")
        table = table.set_column(table.schema.get_field_index(name), name, names)
    return table


def write_tables(path, tables):
    from pyarrow.csv import CSVWriter
    from pyarrow.parquet import ParquetWriter

    first = next(tables := iter(tables))
    with (CSVWriter if path.suffix == ".csv" else ParquetWriter)(str(path), first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
    return path


def time_interval(path):
    import dro_lp as dro

    read, evaluation = dro.read_log, dro.OffPolicyEvaluation
    start = time.perf_counter()
    log = read(path)
    evaluation(log, np.full((STATES, ACTIONS), 1 / ACTIONS), discount=0.95, reward_range=(0, 2)).solve()
    return time.perf_counter() - start, compute_checksum(log)


def time_reading(path):
    import dro_lp as dro

    read = dro.read_log
    start = time.perf_counter()
    log = read(path)
    return time.perf_counter() - start, compute_checksum(log)


def compute_checksum(log):
    counts = log.transition_counts
    return float((counts.count * counts.rewards.mean) @ counts.rewards.high)


def time_pandas(path, engine, shuffled=False):
    import pandas as pd

    start = time.perf_counter()
    frame = pd.read_csv(path, engine=engine) if path.suffix == ".csv" else pd.read_parquet(path)
    if shuffled:
        frame = frame.sort_values(["episode", "step"])
    if "next_state" not in frame:
        frame["next_state"] = frame.groupby("episode", sort=False)["state"].shift(-1, fill_value=-1)
    groups = frame.groupby(["state", "action", "next_state"])["reward"]
    table = groups.agg(["size", "mean", "var", "min", "max"]).reset_index()
    return time.perf_counter() - start, float(table["size"] * table["mean"] @ table["max"])


def compare_with_pandas(job, path, shuffled=False, ours=time_interval):
    _, memory, (elapsed, answer) = in_fresh_process(ours, path)
    engines = ("c", "pyarrow") if path.suffix == ".csv" else ("pyarrow",)
    runs = [in_fresh_process(time_pandas, path, engine, shuffled) for engine in engines]
    peer_time, peer_answer = min(run[2] for run in runs)
    peer_memory = min(run[1] for run in runs)
    agree(answer, peer_answer, 1e-9)
    yield faster(job, elapsed, "pandas", peer_time)
    share = memory / peer_memory
    against = f"pandas: {peer_memory:,.0f} MB"
    yield Row("its memory", f"{memory:,.0f} MB", against, f"{ratio(share)} its memory")
    path.unlink()


def run():
    import pyarrow as pa

    import dro_lp as dro

    with TemporaryDirectory() as name:
        directory = Path(name)
        small = write_tables(directory / "small.csv", generate_tables(1, 10_000))
        ours, log = best_time(lambda: dro.read_log(small))
        peer_time, (_, answer) = best_time(lambda: time_pandas(small, "c"))
        agree(compute_checksum(log), answer, 1e-9)
        yield faster("10,000 rows of CSV, counted", ours, "pandas", peer_time)

        size = f"{MILLIONS} million rows"
        csv_path, parquet_path = directory / "log.csv", directory / "log.parquet"
        write_tables(csv_path, generate_tables(MILLIONS))
        yield from compare_with_pandas(f"{size} of CSV, to an interval", csv_path)
        table = pa.concat_tables(generate_tables(MILLIONS)).drop_columns("next_state")
        yield from compare_with_pandas("the same without next_state", write_tables(csv_path, [table]))
        write_tables(csv_path, [table.take(np.random.default_rng(1).permutation(len(table)))])
        yield from compare_with_pandas("the same with its rows shuffled", csv_path, shuffled=True)
        yield from compare_with_pandas(
            f"{size} of Parquet", write_tables(parquet_path, generate_tables(MILLIONS))
        )

        write_tables(csv_path, generate_tables(1, MILLIONS * MILLION, 100_000))
        yield from compare_with_pandas(f"{size} of CSV, 100,000 states, counted", csv_path, ours=time_reading)
        (table,) = generate_tables(1, MILLIONS * MILLION // 5, MILLIONS * MILLION // 10)
        job = f"{len(table):,} rows of CSV, {len(table) // 2:,} states, counted"
        yield from compare_with_pandas(job, write_tables(csv_path, [table]), ours=time_reading)
        write_tables(csv_path, [convert_to_text_labels(table)])
        yield from compare_with_pandas("the same with text labels", csv_path, ours=time_reading)

        write_tables(parquet_path, generate_tables(10 * MILLIONS))
        job = f"{10 * MILLIONS} million rows of Parquet, counted"
        yield from compare_with_pandas(job, parquet_path, ours=time_reading)
