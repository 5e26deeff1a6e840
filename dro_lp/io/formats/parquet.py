"""Parquet files, with the columns that pandas keeps in metadata and Hive keeps in directory names."""

import json
import re
from collections.abc import Collection, Iterator
from urllib.parse import unquote

import polars as pl

from dro_lp.core.errors import InputError
from dro_lp.io.sources import File
from dro_lp.io.table import Block, Table

_PANDAS_TYPES = {"unicode": pl.String(), "object": pl.String(), "bool": pl.Boolean(), "float": pl.Float64()}


def open_parquet(file: File) -> Table:
    scan = pl.scan_parquet(file.path, glob=False, hive_partitioning=False)
    schema, row_count = scan.collect_schema(), scan.select(pl.len()).collect().item()
    pandas_types, range_indexes = _read_pandas_metadata(file)
    derived: dict[str, pl.Expr] = {}
    untyped = set()
    for name, text in re.findall(r"/([^/=]+)=([^/]*)(?=/)", file.path.as_posix()):
        if (name := unquote(name)) not in schema:
            # A state column has the type of its next-state column. A value of unknown type reads as in CSV.
            sibling = schema.get(f"next_{name}") or schema.get(name.removeprefix("next_"))
            dtype = sibling or pandas_types.get(name)
            derived[name] = _build_partition_value(unquote(text), dtype)
            untyped |= {name} if dtype is None else set()
    header = list(dict.fromkeys([*schema, *derived, *range_indexes]))

    def read_blocks(columns: Collection[int], batch_size: int) -> Iterator[Block]:
        names = {index: header[index] for index in columns}
        expressions = dict(derived)
        for name in (range_indexes.keys() - {*schema, *derived}) & {*names.values()}:
            if len(values := range_indexes[name]) != row_count:
                raise InputError(
                    f"{file.name} lacks the values of the index {name!r}, which partitioning dropped. "
                    "Call reset_index() before to_parquet()."
                )
            expressions[name] = pl.row_index().cast(pl.Int64) * values.step + values.start
        query = scan.with_columns(**expressions).select(pl.selectors.by_name(*names.values()))
        for start in range(0, row_count, batch_size):
            frame = query.slice(start, batch_size).collect()
            yield range(start + 1, start + 1 + len(frame)), {i: frame[name] for i, name in names.items()}

    return Table(file.name, header, read_blocks, {i for i, name in enumerate(header) if name not in untyped})


def _read_pandas_metadata(file: File) -> tuple[dict[str, pl.DataType | None], dict[str, range]]:
    """Return each column's type, and the named range indexes, whose values pandas does not store."""
    with file.path.open("rb") as stream:
        text = pl.read_parquet_metadata(stream).get("pandas", '{"columns": [], "index_columns": []}')
    try:
        metadata = json.loads(text)
        types = {each["name"]: each["pandas_type"].rstrip("0123456789") for each in metadata["columns"]}
        indexes = [index for index in metadata["index_columns"] if isinstance(index, dict) and index["name"]]
        ranges = {str(each["name"]): range(each["start"], each["stop"], each["step"]) for each in indexes}
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file.name} has invalid pandas metadata ({error!r}). Save it again.") from None
    return {name: _PANDAS_TYPES.get(kind) for name, kind in types.items()}, ranges


def _build_partition_value(text: str, dtype: pl.DataType | None) -> pl.Expr:
    value = pl.lit(None if text == "__HIVE_DEFAULT_PARTITION__" else text, pl.String)
    if dtype == pl.Boolean:
        return value.str.to_lowercase() == "true"
    return value.cast(dtype) if dtype is not None and (dtype.is_numeric() or dtype == pl.Date) else value
