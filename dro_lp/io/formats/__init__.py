"""The entry point for every format: a file or data in memory becomes a `Table`."""

from collections.abc import Collection, Iterable

from dro_lp.io.formats.frames import open_in_memory, open_npz
from dro_lp.io.formats.parquet import open_parquet
from dro_lp.io.formats.text import DECOMPRESSORS, open_delimited, open_json_lines
from dro_lp.io.formats.workbook import open_workbook
from dro_lp.io.sources import WORKBOOK_SUFFIXES, File
from dro_lp.io.table import Table, normalize_name, translate_read_errors


def open_table(
    partition: object, expected_names: Iterable[str], default_name: str, action_names: Collection[str] = ()
) -> Table:
    """`expected_names` identify the header among titles, and the sheet in a workbook."""
    action_names = set(map(normalize_name, action_names))
    if not isinstance(partition, File):
        with translate_read_errors(default_name):
            return open_in_memory(partition, default_name, action_names)
    *_, suffix = "", *(each for each in map(str.lower, partition.path.suffixes) if each not in DECOMPRESSORS)
    names = set(map(normalize_name, expected_names))
    with translate_read_errors(partition.name), partition.path.open("rb") as stream:
        # Hive's partition files have no suffix.
        if suffix in (".parquet", ".pq") or stream.read(5) == b"PAR1\x15":
            return open_parquet(partition)
        if suffix == ".npz":
            return open_npz(partition, action_names)
        if suffix in WORKBOOK_SUFFIXES:
            return open_workbook(partition, names)
        is_json = suffix in (".jsonl", ".ndjson", ".json")
        return (open_json_lines if is_json else open_delimited)(partition, names)
