"""Columns in memory: pandas, Polars and Arrow frames, and NumPy arrays."""

from collections.abc import Callable, Collection, Iterator
from functools import cache
from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl

from dro_lp.core.errors import InputError
from dro_lp.io.cells import build_series, format_label
from dro_lp.io.formats.episodes import collect_columns
from dro_lp.io.sources import File, get_frame_library
from dro_lp.io.table import Block, Table

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa


def open_in_memory(source: object, name: str, action_names: Collection[str]) -> Table:
    library = get_frame_library(source)
    columns: list[tuple[object, object]]
    if library == "pandas":
        frame = cast("pd.DataFrame", source)
        levels = [(label or "", frame.index.get_level_values(i)) for i, label in enumerate(frame.index.names)]
        columns = [*(level for level in levels if level[0] not in list(frame.columns)), *frame.items()]
    elif library == "polars":
        columns = list(cast("pl.DataFrame", source).lazy().collect().to_dict().items())
    elif library == "pyarrow":
        table = cast("pa.Table", source)
        columns = list(zip(table.schema.names, table.columns, strict=True))
    else:
        columns = list(collect_columns(source, name, action_names).items())
    convert: Callable[..., pl.Series] = pl.Series if library in ("polars", "pyarrow") else _convert_array
    convert_column = cache(lambda index: convert(columns[index][1]))

    def read_blocks(indices: Collection[int], batch_size: int) -> Iterator[Block]:
        row_count = len(convert_column(min(indices)))
        for start in range(0, row_count, batch_size):
            cells = {index: convert_column(index).slice(start, batch_size) for index in indices}
            yield range(start + 1, min(start + batch_size, row_count) + 1), cells

    return Table(name, [format_label(label) for label, _ in columns], read_blocks, range(len(columns)))


def open_npz(file: File, action_names: Collection[str]) -> Table:
    try:
        with np.load(file.path, allow_pickle=False) as archive:
            arrays = dict(archive)
    except ValueError, TypeError:
        raise InputError(
            f"{file.name} cannot be read: it is not a .npz archive, or it holds pickled objects. "
            "Save arrays of numbers or text with numpy.savez."
        ) from None
    return open_in_memory(arrays, file.name, action_names)


def _convert_array(array: object) -> pl.Series:
    """Convert a column. Masked entries and pandas' missing values become null."""
    if isinstance(array, np.ma.MaskedArray):
        mask = np.ma.getmaskarray(array).reshape(len(array), -1).any(axis=1)
        return _convert_array(array.data).gather(pl.Series(np.arange(len(mask))).set(pl.Series(mask), None))
    if not isinstance(array, np.ndarray):
        column = cast("pd.Series", array)
        if isinstance(column.dtype, np.dtype) and column.dtype != object:
            return _convert_array(column.to_numpy())
        if column.dtype == object:
            return build_series(column.to_numpy(na_value=None).tolist())
        if getattr(column.dtype, "storage", None) == "pyarrow":
            return cast(pl.Series, pl.from_pandas(column))
        codes, distinct = column.factorize()
        values = np.asarray(distinct, {"f": None, "M": "M8[us]"}.get(column.dtype.kind, object))
        return _convert_array(values).gather(pl.Series(codes).replace(-1, None))
    if array.ndim > 1:
        array = array.reshape(len(array), int(np.prod(array.shape[1:])))
        if array.shape[1] == 1:
            return _convert_array(array[:, 0])
    if array.dtype.kind in "mM":
        return pl.Series(array.astype(f"{array.dtype.kind}8[us]"))
    if array.dtype.kind in "biuf":
        return pl.Series(array.astype(array.dtype.newbyteorder("="), copy=False))
    return build_series((array.astype(str) if array.dtype.kind == "S" else array).tolist())
