"""What may be passed as a table: paths, globs, directories, sheets, frames, arrays and episodes."""

import glob
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from dro_lp.core.errors import InputError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_FRAME_CLASS = re.compile(r"(pandas|polars|pyarrow)\b.*\.(DataFrame|LazyFrame|Table|RecordBatch)")


@dataclass(frozen=True)
class File:
    """`name` is for messages. `path` is absolute, so that workers find the same file."""

    name: str
    path: Path
    sheet: str | None = None


def get_frame_library(source: object) -> str | None:
    """Return the library of which `source` is a frame, without importing any."""
    matches = (_FRAME_CLASS.fullmatch(f"{cls.__module__}.{cls.__name__}") for cls in type(source).__mro__)
    return next((match[1] for match in matches if match), None)


def is_table(source: object) -> bool:
    """Return whether `source` is a path, a pandas or Polars frame, or an Arrow table."""
    return isinstance(source, str | os.PathLike) or get_frame_library(source) is not None


def list_source_files(source: object) -> tuple[str, ...]:
    """Return the files that reading `source` opens, which no output may overwrite."""
    tables = filter(is_table, source if isinstance(source, list | tuple) else [source])
    partitions = (partition for table in tables for partition in list_partitions(table))
    return tuple(str(partition.path) for partition in partitions if isinstance(partition, File))


def list_partitions(source: object) -> list[object]:
    """Return each `File`, frame, dict of arrays or list of episodes that `source` consists of, in order."""
    if isinstance(source, str | os.PathLike):
        return [*_find_files(os.path.expanduser(os.fspath(source)))]
    if get_frame_library(source) or isinstance(source, Mapping):
        return [source]
    if names := getattr(getattr(source, "dtype", None), "names", None):
        return [{name: cast(Mapping[str, object], source)[name] for name in names}]  # A structured array.
    items = list(source) if isinstance(source, Iterable) and not isinstance(source, bytes) else []
    if not items or hasattr(source, "shape"):
        raise InputError(
            "Expected a path, a glob, a data frame, a dict of arrays, or a nonempty list of files or "
            f"episodes as source, got {type(source).__name__}."
        )
    if not any(map(is_table, items)):
        return [items]
    partitions = [partition for item in items for partition in list_partitions(item)]
    seen = set()
    for file in (partition for partition in partitions if isinstance(partition, File)):
        if (identity := (file.path.resolve(), file.sheet)) in seen:
            raise InputError(f"{file.name} is named twice, so its rows would count twice. Name it once.")
        seen.add(identity)
    return partitions


def _find_files(name: str) -> list[File]:
    if os.path.isfile(name):
        return [File(name, Path(name).absolute())]
    workbook, _, sheet = name.rpartition("#")
    if workbook.lower().endswith(WORKBOOK_SUFFIXES) and os.path.isfile(workbook):
        return [File(name, Path(workbook).absolute(), sheet)]
    if os.path.isdir(name):
        # Spark and Hive write marker files such as _SUCCESS beside the partitions.
        entries = glob.glob("**", root_dir=name, recursive=True)
        paths = [os.path.join(name, entry) for entry in entries if not re.search(r"(^|[/\\])_", entry)]
    elif os.path.exists(name):
        raise InputError(f"{name} is not a regular file, so it cannot be read twice. Save it to a file.")
    else:
        paths = glob.glob(name, recursive=True)
    paths = sorted(filter(os.path.isfile, paths), key=_get_natural_sort_key)
    if not paths:
        remedy = "Download it first." if "://" in name else "Check the path."
        raise InputError(f"No file is found at {name!r}. {remedy}")
    return [File(path, Path(path).absolute()) for path in paths]


def _get_natural_sort_key(name: str) -> list[int | str]:
    """Sort part-2 before part-10."""
    return [int(token) if index % 2 else token for index, token in enumerate(re.split(r"([0-9]+)", name))]
