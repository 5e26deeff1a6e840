"""However a log is saved, it gives the clean file's answer."""

import bz2
import csv
import gzip
import json
import subprocess
import sys
import unicodedata
from datetime import date, datetime, time, timedelta

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import dro_lp as dro
from tests.answers import DATA
from tests.io.reference import (
    assert_counts,
    drop_columns,
    format_csv,
    map_columns,
    shuffle_rows,
    simulate_rows,
)

ROWS = simulate_rows(1)


def format_german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


def make_date_writer(form, stride=timedelta(days=1)):
    return lambda rows: format_csv(
        map_columns(rows, step=lambda t: format(datetime(2024, 1, 29) + t * stride, form))
    )


def make_flag_writer(true, false):
    return lambda rows: format_csv(
        map_columns(rows, **dict.fromkeys(["terminated", "truncated"], {True: true, False: false}.get))
    )


def make_header_writer(change):
    return lambda rows: format_csv([{change(name): cell for name, cell in row.items()} for row in rows])


TEXT_WRITERS = {
    "clean": format_csv,
    "tabs": lambda rows: format_csv(rows, delimiter="\t"),
    "bars": lambda rows: format_csv(rows, delimiter="|"),
    "decimal commas": lambda rows: format_csv(
        map_columns(rows, reward=lambda r: str(r).replace(".", ",")), delimiter=";"
    ),
    "thousands points": lambda rows: format_csv(map_columns(rows, reward=format_german), delimiter=";"),
    "thousands commas": lambda rows: format_csv(map_columns(rows, reward="{:,}".format)),
    "exponents": lambda rows: format_csv(map_columns(rows, reward="{:E}".format)),
    "all quoted": lambda rows: format_csv(rows, quoting=csv.QUOTE_ALL),
    "spaces after commas": lambda rows: format_csv(
        rows, delimiter="\x01", quoting=csv.QUOTE_NONNUMERIC
    ).replace("\x01", ", "),
    "BOM": lambda rows: format_csv(rows).encode("utf-8-sig"),
    "UTF-16": lambda rows: format_csv(rows, delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "UTF-16 big-endian": lambda rows: ("\ufeff" + format_csv(rows)).encode("utf-16-be"),
    "Windows-1252": lambda rows: format_csv(rows, lineterminator="\r\n").encode("cp1252"),
    "decomposed accents": lambda rows: unicodedata.normalize("NFD", format_csv(rows)),
    "old Mac line ends": lambda rows: format_csv(rows, lineterminator="\r"),
    "no last line end": lambda rows: format_csv(rows).rstrip(),
    "title": lambda rows: "State of the wards, by action\nState,,\n\n" + format_csv(rows),
    "separator line": lambda rows: "sep=;\n" + format_csv(rows, delimiter=";"),
    "empty rows": lambda rows: (
        format_csv(rows).replace("\n", "\n\n", 5).replace("e\n", "e\n \n", 2) + ",,,,,,,\n,,\n"
    ),
    "trailing separator": lambda rows: format_csv(rows).replace("e\n", "e,\n"),
    "header with a trailing separator": lambda rows: format_csv(rows).replace("\n", ",\n", 1),
    "header words": make_header_writer(lambda name: f" {name.replace('_', ' ').title()} "),
    "other names": make_header_writer(
        lambda name: {"episode": "Episode ID", "step": "time_step"}.get(name, name)
    ),
    "header over two lines": lambda rows: "Title\n" + format_csv([{"free\ntext": 1} | row for row in rows]),
    "starts like zlib data": lambda rows: format_csv([{"note": "x^2"} | row for row in rows]),
    "index column": lambda rows: pd.DataFrame(rows).to_csv(),
    "notes over two lines": lambda rows: format_csv([row | {"note": "a,b\nc"} for row in rows]),
    "shuffled": lambda rows: format_csv(shuffle_rows(rows)),
    "by step": lambda rows: format_csv(sorted(rows, key=lambda row: row["step"])),
    "text episodes": lambda rows: format_csv(shuffle_rows(map_columns(rows, episode="bus {}".format))),
    "whole floats": lambda rows: format_csv(map_columns(rows, episode=float, step=float)),
    "Unix time": lambda rows: format_csv(map_columns(rows, step=lambda t: 1_700_000_000 + 60 * t)),
    "ISO dates": make_date_writer("%Y-%m-%d"),
    "day first": make_date_writer("%d/%m/%Y"),
    "month first": make_date_writer("%m/%d/%Y %I:%M %p"),
    "dotted dates": make_date_writer("%d.%m.%Y"),
    "month names": make_date_writer("%d %b %Y"),
    "zoned times": make_date_writer("%Y-%m-%dT%H:%M:%S+02:00", timedelta(hours=7)),
    "words and hours": make_date_writer("%b %d, %Y, %I:%M:%S %p", timedelta(hours=7)),
    "UTC": make_date_writer("%Y-%m-%d %H:%M:%S UTC", timedelta(hours=7)),
    "clock times": make_date_writer("%H:%M", timedelta(minutes=25)),
    "months": lambda rows: format_csv(map_columns(rows, step=lambda t: date(2023, t + 1, 1))),
    "TRUE": make_flag_writer("TRUE", "FALSE"),
    "yes": make_flag_writer("yes", "No"),
    "1.0": make_flag_writer(1.0, 0.0),
}


@pytest.fixture(params=[(), ("next_state",)], ids=["next_state", "next row"])
def rows(request):
    return drop_columns(ROWS, *request.param)


@pytest.mark.parametrize("variant", TEXT_WRITERS)
def test_text_variants(variant, rows, save, read_in_batches):
    path = save(TEXT_WRITERS[variant](rows))
    assert_counts(dro.read_log(path), rows)
    assert_counts(read_in_batches(path), rows)


WRITERS = {
    "log.parquet": lambda frame, path: frame.to_parquet(path),
    "no suffix": lambda frame, path: frame.astype({"state": "category"}).to_parquet(path),
    "log.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "log.ndjson.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "LOG.CSV.GZ": lambda frame, path: path.write_bytes(gzip.compress(frame.to_csv().encode())),
    "log.tsv.bz2": lambda frame, path: path.write_bytes(
        bz2.compress(frame.to_csv(sep="\t").encode("cp1252"))
    ),
    "log [1]; 'x'.csv": lambda frame, path: frame.to_csv(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_file_formats(name, rows, tmp_path, read_in_batches):
    WRITERS[name](pd.DataFrame(shuffle_rows(rows)), tmp_path / name)
    log = read_in_batches(tmp_path / name)
    assert_counts(log, rows)
    assert log.files == (str(tmp_path / name),)


FRAMES = {
    "pandas": pd.DataFrame,
    "objects": lambda rows: pd.DataFrame(rows, dtype=object),
    "categories": lambda rows: pd.DataFrame(rows).astype("category"),
    "nullable": lambda rows: pd.DataFrame(rows).convert_dtypes(),
    "indexed": lambda rows: pd.DataFrame(rows).set_index(["episode", "step"]),
    "stamps": lambda rows: pd.DataFrame(
        map_columns(rows, step=lambda t: pd.Timestamp(t, unit="D", tz="UTC"))
    ),
    "periods": lambda rows: pd.DataFrame(map_columns(rows, step=lambda t: pd.Period("2023-11") + t)),
    "polars": pl.DataFrame,
    "polars categories": lambda rows: pl.DataFrame(rows).cast({"state": pl.Categorical}),
    "polars dates": lambda rows: pl.DataFrame(map_columns(rows, step=lambda t: date(2024, 1, 1 + t))),
    "times of day": lambda rows: pl.DataFrame(map_columns(rows, step=lambda t: time(t, 30))),
    "lazy": pl.LazyFrame,
    "arrow": pa.Table.from_pylist,
}


@pytest.mark.parametrize("kind", FRAMES)
def test_frames(kind, rows, read_in_batches):
    assert_counts(read_in_batches(FRAMES[kind](rows)), rows)


def test_workbooks(tmp_path):
    rows = drop_columns(simulate_rows(2, states=[0, 1, 2]), "next_state")
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"about": ["notes"]}).to_excel(book, sheet_name="About")
        frame = pd.DataFrame(map_columns(rows, step=lambda t: datetime(2024, 1, 1 + t)))
        frame.to_excel(book, sheet_name="Log", startrow=3, startcol=1)
    assert_counts(dro.read_log(path), rows)
    with pd.ExcelWriter(path, mode="a") as book:
        pd.DataFrame(map_columns(rows, reward=lambda _: "?")).to_excel(book, sheet_name="Other")
    with pytest.raises(dro.InputError, match=r"'Log', 'Other'.*book.xlsx#Log"):
        dro.read_log(path)
    assert_counts(dro.read_log(f"{path}#Log"), rows)
    with pytest.raises(dro.InputError, match='#Other, row 2: reward is "\\?"'):
        dro.read_log(f"{path}#Other")


def test_hive_partition_columns(rows, tmp_path):
    pd.DataFrame(rows).to_parquet(tmp_path / "log", partition_cols=["action", "episode"])
    (tmp_path / "log" / "_SUCCESS").touch()
    assert_counts(dro.read_log(tmp_path / "log"), rows)


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
def test_float_after_many_integers(name, save, read_in_batches):
    rows = [{"state": 0, "action": 0, "reward": reward} for reward in [0] * 60 + [0.4]]
    text = format_csv(rows) if name == "log.csv" else "\n".join(map(json.dumps, rows))
    assert read_in_batches(save(text, name)).transition_counts.rewards.high.tolist() == [0.4]


def test_bus_engines():
    log = dro.read_log(DATA / "bus_engines.csv")
    assert (log.rows, log.starts.sum(), log.rows_without_successor) == (8260, 104, 104)
    assert (
        log.transition_counts.count[log.transition_counts.action == log.actions.index("replace")].sum() == 60
    )


def test_reading_imports_no_heavy_module():
    script = (
        "import sys, dro_lp.io as r; assert r.is_table('x') and not r.is_table([1]);"
        f"assert 'polars' not in sys.modules; r.read_log({str(DATA / 'bus_engines.csv')!r});"
        "print(sorted({'pandas', 'pyarrow', 'pyomo', 'scipy'} & {*sys.modules}))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.mark.parametrize(
    "states", [["1", "2"], ["007", "7"], [1, 2], [0.5, 1.0], [False, True], ["a/b", "c=d"]], ids=str
)
@pytest.mark.parametrize("has_next_state", [True, False])
@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_partition_values_keep_their_type(states, has_next_state, library, tmp_path):
    frame = pd.DataFrame({"state": states * 2, "action": "wait", "next_state": sorted(states * 2)})
    frame = frame if has_next_state else frame.drop(columns="next_state")
    if library == "pandas":
        frame.to_parquet(tmp_path / "log", partition_cols=["state"])
    else:
        pl.from_pandas(frame).write_parquet(tmp_path / "log", partition_by="state")
    log = dro.read_log(tmp_path / "log")
    assert repr(list(log.states)) == repr(states)
    assert log.transitions() == dro.read_log(frame).transitions()


@pytest.mark.parametrize("index", [pd.RangeIndex(2, -1, -1), pd.Index([7, 6, 5])], ids=["range", "values"])
def test_named_pandas_index_survives_parquet(index, tmp_path):
    frame = pd.DataFrame({"state": ["c", "b", "a"], "action": [0, 0, 1]}, index.rename("step"))
    frame.to_parquet(tmp_path / "log.parquet")
    expected = [("a", 1, "b"), ("b", 0, "c"), ("c", 0, None)]
    assert [
        row[:3] for row in dro.read_log(tmp_path / "log.parquet", batch_size=2).transitions().rows
    ] == expected


def test_range_index_lost_by_partitioning_is_rejected(tmp_path):
    frame = pd.DataFrame({"state": ["c", "b", "a"], "action": [0, 0, 1]}).rename_axis("step")
    frame.to_parquet(tmp_path / "log", partition_cols=["action"])
    with pytest.raises(dro.InputError, match="reset_index"):
        dro.read_log(tmp_path / "log")
