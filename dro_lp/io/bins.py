"""The `bins=` argument, as the edges of each binned state column."""

from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from dro_lp.core import validation
from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError
from dro_lp.core.labels import format_labels
from dro_lp.io.parsing import LogParser
from dro_lp.io.table import normalize_name
from dro_lp.io.values import parse_numbers
from dro_lp.mdp.roles import Role

MAX_BINS = 1_000_000
BIN_STRATEGIES = ("uniform", "quantile")

# A number of bins or their edges, for every state column or by column.
type Bins = ArrayLike | Mapping[str, ArrayLike]


def compute_bin_edges(
    bins: Bins, strategy: str, parser: LogParser, partitions: Sequence[object]
) -> dict[int, tuple[float, ...]]:
    """Return the edges of each binned column, by its index among the state columns."""
    names = parser.state_names
    edges, bin_counts = {}, {}
    for index, value in _assign_to_columns(bins, names).items():
        argument = f"bins[{names[index]!r}]"
        if isinstance(value, Real):
            bin_counts[index] = validation.validate_integer(argument, value, low=1)
            validation.check_limit("The number of bins", bin_counts[index], MAX_BINS, "Use fewer.")
        else:
            edges[index] = _validate_edges(argument, value)
    samples: dict[int, list[Floats]] = {index: [] for index in bin_counts}
    for columns in parser.iterate_columns(partitions if bin_counts else (), Role.STATE):
        for index, sample in samples.items():
            values = parse_numbers(columns[index], parser.decimal)
            sample.append(values if strategy == "quantile" else np.array([values.min(), values.max()]))
    for index, bin_count in bin_counts.items():
        edges[index] = _compute_edges(np.concatenate(samples[index] or [np.zeros(1)]), bin_count, strategy)
    return edges


def _assign_to_columns(bins: Bins, names: Sequence[str]) -> dict[int, object]:
    if not names:
        raise InputError("bins is given, but the log has no state column. Name one with state=.")
    assigned: dict[int, object] = {}
    for key, value in bins.items() if isinstance(bins, Mapping) else [(None, bins)]:
        # A vector's name stands for all its coordinates.
        indices = [index for index, name in enumerate(names) if key in (None, name)] or [
            index
            for index, name in enumerate(names)
            if normalize_name(str(key)) in (normalize_name(name), normalize_name(name.partition("[")[0]))
        ]
        if not indices:
            columns = format_labels(names)
            raise InputError(
                f"bins names {key!r}, which is not a state column ({columns}). Add it to state=."
            )
        values = list(value) if isinstance(value, list | tuple | np.ndarray) and np.iterable(value) else []
        if not any(map(np.iterable, values)):
            values = [value] * len(indices)
        elif len(values) != len(indices):
            raise InputError(f"Expected edges for {len(indices)} state columns in bins, got {len(values)}.")
        assigned.update(zip(indices, values, strict=True))
    return assigned


def _validate_edges(argument: str, value: object) -> tuple[float, ...]:
    if isinstance(value, list | tuple | np.ndarray) and np.iterable(value):
        # The outer bins are unbounded anyway.
        value = [edge for edge in value if not (isinstance(edge, float | np.floating) and np.isinf(edge))]
    edges = validation.validate_array(argument, value, ndim=[1])
    if (np.diff(edges) <= 0).any():
        raise InputError(f"Expected a bin count or increasing edges as {argument}, got {edges.tolist()}.")
    return tuple(edges.tolist())


def _compute_edges(values: Floats, bin_count: int, strategy: str) -> tuple[float, ...]:
    low, high, shares = values.min(), values.max(), np.arange(1, bin_count) / bin_count
    if not low < high:
        return ()
    # Edges appear in labels, so they keep only the digits that matter beside the narrowest bin.
    if strategy == "uniform":
        digits = 3 - int(np.floor(np.log10(high / bin_count - low / bin_count)))
        return tuple(sorted({round(edge, digits) for edge in (low * (1 - shares) + high * shares).tolist()}))
    # A bin includes its left edge, so a quantile at the minimum would leave the first bin empty.
    edges = np.unique(np.maximum(np.quantile(values, shares, method="higher"), values[values > low].min()))
    digits = 3 - int(np.floor(np.log10(np.diff(edges, prepend=low).min(initial=high - low))))
    # Rounding down keeps a value that equals its edge in the bin above it.
    rounded = ((edge, round(edge, digits)) for edge in edges.tolist())
    return tuple(near if near <= edge else round(near - 10.0**-digits, digits) for edge, near in rounded)
