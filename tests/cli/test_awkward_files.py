"""Files as people keep them give the clean files' interval, from the command line."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner

import dro_lp as dro
from dro_lp.cli import main

STATES, ACTIONS = ["Süd, 2", "007", "7", "NA"], ["keep", "replace"]


def build_tables():
    rng = np.random.default_rng(0)
    rows = [
        (
            3 * episode,
            step,
            rng.choice(STATES),
            rng.choice(ACTIONS),
            last and episode % 2 == 0,
            last and episode % 2 == 1,
        )
        for episode, length in enumerate(rng.integers(3, 12, 30))
        for step, last in enumerate(np.arange(length) == length - 1)
    ]
    log = pd.DataFrame(rows, columns=["episode", "step", "state", "action", "terminated", "truncated"])
    pairs = pd.DataFrame(
        [(state, action) for state in STATES for action in ACTIONS], columns=["state", "action"]
    )
    rewards = pairs.assign(reward=rng.normal(0, 900, 8).round(2))
    return {"log": log, "policy": pairs.assign(probability=[0.25, 0.75] * 4), "rewards": rewards}


def make_csv_writer(edit=str, encoding="utf-8", **dialect):
    settings = {"index": False} | dialect
    return "csv", lambda table, path: path.write_bytes(edit(table.to_csv(**settings)).encode(encoding))


def make_table_writer(change, **dialect):
    return "csv", lambda table, path: make_csv_writer(**dialect)[1](change(table), path)


def make_column_writer(name, change):
    return make_table_writer(
        lambda table: table.assign(**{name: change(table[name])}) if name in table else table
    )


def pivot_actions(table):
    return (
        table
        if "step" in table
        else table.pivot(index="state", columns="action", values=table.columns[2]).reset_index()
    )


def convert_to_timestamps(steps):
    return pd.Timestamp("2024-01-30") + pd.to_timedelta(7 * steps, "h")


WRITERS = {
    "semicolons": make_csv_writer(sep=";", decimal=","),
    "tabs": make_csv_writer(sep="\t"),
    "BOM": make_csv_writer(encoding="utf-8-sig"),
    "UTF-16": make_csv_writer(encoding="utf-16", sep="\t", lineterminator="\r\n"),
    "Windows-1252": make_csv_writer(encoding="cp1252"),
    "title": make_csv_writer(lambda rows: "Ward report, 2024\n\n" + rows),
    "empty rows": make_csv_writer(lambda rows: rows.replace("\n", "\n\n")),
    "saved index": make_csv_writer(index=True),
    "header": make_table_writer(lambda table: table.rename(columns=lambda name: f" {name.title()} ")),
    "shuffled": make_table_writer(lambda table: table.sample(frac=1, random_state=0)),
    "a column an action": make_table_writer(pivot_actions),
    "ISO times": make_column_writer("step", convert_to_timestamps),
    "day first": make_column_writer(
        "step", lambda steps: convert_to_timestamps(steps).dt.strftime("%d/%m/%Y %H:%M")
    ),
    "times alone": make_column_writer("step", lambda steps: steps.map("08:{:02}".format)),
    "TRUE": make_column_writer("terminated", lambda flags: flags.map({True: "TRUE", False: "FALSE"})),
    "yes": make_column_writer("truncated", lambda flags: flags.map({True: "yes", False: "no"})),
    "1.0": make_column_writer("terminated", lambda flags: flags * 1.0),
    "Excel": ("xlsx", lambda table, path: table.to_excel(path)),
    "Parquet": ("parquet", lambda table, path: table.to_parquet(path)),
    "JSON Lines": ("jsonl", lambda table, path: table.to_json(path, orient="records", lines=True)),
    "gzip": ("csv.gz", lambda table, path: path.write_bytes(gzip.compress(table.to_csv().encode()))),
}


def solve_with_library(log, policy, rewards):
    result = dro.OffPolicyEvaluation(dro.read_log(log), policy, 0.9, rewards=rewards).solve("fixed_point")
    return [result.lower, result.estimate, result.upper]


def solve_with_command(log, policy, rewards):
    command = (
        f"evaluate {log} --target {policy} --rewards {rewards} --discount 0.9 --method fixed_point --json"
    )
    run = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert run.exit_code == 0, run.stderr
    return [json.loads(run.stdout)[key] for key in ("lower", "estimate", "upper")]


@pytest.fixture(scope="module")
def expected():
    return pytest.approx(solve_with_library(**build_tables()), rel=1e-9)


@pytest.mark.parametrize("variant", WRITERS)
def test_variants_of_all_three_files(variant, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    suffix, write = WRITERS[variant]
    for name, table in build_tables().items():
        write(table, Path(f"{name}.{suffix}"))
    assert solve_with_command(*(f"{name}.{suffix}" for name in build_tables())) == expected


def test_a_glob_of_mixed_partitions_and_polars(expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log, policy, rewards = build_tables().values()
    log[:100].to_csv("part-1.csv")
    log[100:].to_parquet("part-2.parquet")
    policy.to_csv("policy.csv")
    rewards.to_excel("rewards.xlsx")
    assert solve_with_command("part-*", "policy.csv", "rewards.xlsx") == expected
    assert solve_with_library(*map(pl.from_pandas, (log, policy, rewards))) == expected
