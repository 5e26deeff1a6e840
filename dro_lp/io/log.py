"""`read_log`: files, frames and arrays to a `Log`."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import chain
from types import EllipsisType

import numpy as np

from dro_lp.core import validation
from dro_lp.core.errors import InputError
from dro_lp.core.progress import report_progress
from dro_lp.io.bins import BIN_STRATEGIES, Bins, compute_bin_edges
from dro_lp.io.cells import format_cells, normalize_label, normalize_texts
from dro_lp.io.column_names import ROLE_NAMES
from dro_lp.io.labels import find_near_duplicates
from dro_lp.io.layout import FLAG_ROLES, STATE_ROLES, Layout, RoleNames, open_layout
from dro_lp.io.linking import LogBuilder
from dro_lp.io.ordering import RowOrderError
from dro_lp.io.parsing import LogParser
from dro_lp.io.sources import File, list_partitions
from dro_lp.io.table import DEFAULT_BATCH_SIZE, Column, quote_cell
from dro_lp.io.values import parse_flags
from dro_lp.mdp.log import Log
from dro_lp.mdp.roles import Role

# A column's name, None to ignore the role, or ... to recognise the column by its name.
type ColumnArgument = str | EllipsisType | None

_SECONDS_PER_UNIT = {"s": 1, "min": 60, "h": 3600, "d": 86400, "w": 604800}


def read_log(
    source: object,
    *,
    state: ColumnArgument | Sequence[str] = ...,
    action: ColumnArgument = ...,
    reward: ColumnArgument = ...,
    cost: ColumnArgument = ...,
    next_state: ColumnArgument | Sequence[str] = ...,
    episode: ColumnArgument = ...,
    step: ColumnArgument = ...,
    terminated: ColumnArgument = ...,
    truncated: ColumnArgument = ...,
    count: ColumnArgument = ...,
    propensity: ColumnArgument = ...,
    target_probability: ColumnArgument = ...,
    cluster: ColumnArgument = ...,
    bins: Bins | None = None,
    bin_strategy: str = "uniform",
    max_gap: float | str | timedelta | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    exact_labels: bool = False,
    workers: int | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
) -> Log:
    """Read a log that has one row for each decision.

    Each column argument names a column. If it is omitted, the column is recognised by that name or by the
    name that Gymnasium, D4RL, Minari or RLlib gives it. None reads the log without that role.

    Parameters
    ----------
    source : path, data frame, dict of arrays, or list
        A file, glob or directory; a pandas, Polars or Arrow frame; a dict of arrays; a list of files or
        frames; or a list of episodes.
    state, next_state : str or list of str, optional
        Several columns give tuples as labels. Without a next state, a row leads to its episode's next row.
        Without a state, the log has the single state 0.
    action : str, optional
    reward, cost : str, optional
        The logged value, of which more or less is better. A log has at most one of the two.
    episode, step : str, optional
        The episode's id, and a number, date or time that orders its rows.
    terminated, truncated : str, optional
        Flags for rows after which the process ended, or only the logging did.
    count : str, optional
        The number of identical rows that each row represents.
    propensity, target_probability : str, optional
        The probability of the logged action under the logging policy, and under the target policy.
    cluster : str, optional
        The id of a group of dependent rows, such as a customer.
    bins : int, list of edges, or dict of those by column, optional
        Bins for numeric state columns and vectors. `other_log.bins` reuses another log's edges.
    bin_strategy : {"uniform", "quantile"}, default "uniform"
        Whether a number of bins gives equal widths or equal row counts.
    max_gap : float, str or timedelta, optional
        The longest jump in `step` between consecutive rows, such as 10, "3d" or "inf".
    decimal : {".", ","}, optional
    day_first : bool, optional
        The notation of numbers and dates, needed only if no cell determines it.
    exact_labels : bool, default False
        Allow labels such as "keep" and "Keep" in one column.
    workers : int, optional
        The number of files to parse at once. The default follows `joblib.parallel_config`.
    batch_size : int, default 262144
        About how many rows are parsed at once. Rows beyond 16 batches are kept in a temporary file.

    Returns
    -------
    Log

    Raises
    ------
    InputError
        If a row is invalid, or a column is ambiguous. The message gives the row, the column and the remedy.

    Examples
    --------
    >>> visits = {"patient": [1, 1, 2], "age": [64, 65, 30], "action": ["wait", "treat", "wait"]}
    >>> log = dro.read_log(visits, episode="patient", state="age", bins=[65])
    >>> log
    Log: 3 rows in 2 episodes; 2 states, 2 actions; 2 rows without a successor.
    >>> log.states
    ['[-inf, 65)', '[65, inf)']
    """
    arguments = (state, action, reward, cost, next_state, episode, step, terminated, truncated, count)
    names = _validate_column_arguments((*arguments, propensity, target_probability, cluster))
    if day_first not in (None, True, False):
        raise InputError(f"Expected True, False or None as day_first, got {day_first!r}.")
    if decimal not in (None, ".", ","):
        raise InputError(f'Expected "." or "," as decimal, got {decimal!r}.')
    if not isinstance(workers, int | None) or workers == 0:
        raise InputError(f"Expected a count, or -1 for one for each core, as workers, got {workers!r}.")
    validation.validate_choice("bin_strategy", bin_strategy, BIN_STRATEGIES)
    batch_size = validation.validate_integer("batch_size", batch_size, low=1)
    max_gap = _parse_max_gap(max_gap)

    partitions = list_partitions(source)
    files = tuple(str(partition.path) for partition in partitions if isinstance(partition, File))
    layout = open_layout(partitions[0], names, bins is not None)
    name = layout.table.name + f" (with {len(partitions) - 1:,} more)" * (len(partitions) > 1)
    # A single table is opened once, which matters for a workbook. Of several, one is open at a time.
    partitions = partitions if len(partitions) > 1 else [layout]
    parser = LogParser(layout, decimal, day_first, batch_size)
    with report_progress("Reading"):
        if bins is not None:
            parser.edges = compute_bin_edges(bins, bin_strategy, parser, partitions)
        make_builder = partial(LogBuilder, parser, max_gap, _includes_timeouts(layout, parser, partitions))
        for sort in (False, True):
            with suppress(RowOrderError):
                log = make_builder().build_log(parser.iterate_batches(partitions, workers), name, sort)
                break
    _check_labels(log, layout, partial(parser.iterate_columns, partitions), exact_labels)
    columns = {name: parser.edges.get(index) for index, name in enumerate(parser.state_names or ["state"])}
    (action_column,), roles = layout.get_spellings(Role.ACTION), frozenset(layout.columns)
    return replace(log, roles=roles, state_columns=columns, action_column=action_column, files=files)


def _validate_column_arguments(arguments: Sequence[ColumnArgument | Sequence[str]]) -> RoleNames:
    validated = {}
    for role, argument in zip(Role, arguments, strict=True):
        if argument is not ...:
            names = argument if isinstance(argument, list | tuple) else [argument] * (argument is not None)
            validated[role] = tuple(dict.fromkeys(str(name) for name in names if isinstance(name, str)))
            is_too_long = len(names) > 1 and role not in STATE_ROLES
            if len(validated[role]) < len(names) or is_too_long or (role is Role.ACTION and not names):
                expected = "a column name" + " or a list of distinct names" * (role in STATE_ROLES)
                raise InputError(f"Expected {expected} as {role}, got {argument!r}.")
    return validated


def _parse_max_gap(max_gap: object) -> float | None:
    if isinstance(max_gap, timedelta | np.timedelta64):
        max_gap = float(np.timedelta64(max_gap) / np.timedelta64(1, "s"))
    elif isinstance(max_gap, str):
        units = "|".join(_SECONDS_PER_UNIT)
        if not (match := re.fullmatch(rf"(inf|[0-9]*\.?[0-9]+) ?({units})?", max_gap.strip().lower())):
            raise InputError(f'Expected a number, "inf" or a time in {units} as max_gap, got {max_gap!r}.')
        max_gap = float(match[1]) * _SECONDS_PER_UNIT[match[2] or "s"]
    if max_gap is None:
        return None
    return math.inf if max_gap == math.inf else validation.validate_number("max_gap", max_gap, low=0)


def _includes_timeouts(layout: Layout, parser: LogParser, partitions: Sequence[object]) -> bool:
    """Return whether the terminated column has another name, such as done, and is true on truncated rows."""
    if FLAG_ROLES - layout.columns.keys() or layout.has_name(Role.TERMINATED, *ROLE_NAMES[Role.TERMINATED]):
        return False
    batches = parser.iterate_columns(partitions, Role.TERMINATED, Role.TRUNCATED)
    return all((parse_flags(done) >= parse_flags(truncated)).all() for done, truncated in batches)


def _check_labels(log: Log, layout: Layout, read: Callable[..., Iterable[list[Column]]], exact: bool) -> None:
    """Reject labels that are most likely mistakes, although each row is valid by itself."""

    def reject_label(text: str, roles: Sequence[Role], reason: str, remedy: str) -> None:
        for column in chain.from_iterable(read(*roles)):
            texts = format_cells(column.cells)
            texts = texts if column.is_typed else normalize_texts(texts)
            column.reject_cells(texts.eq_missing(text).to_numpy(), reason, remedy)

    state, (action,) = ([*map(normalize_label, layout.get_names(role))] for role in (Role.STATE, Role.ACTION))
    if action in log.actions and (not state or (tuple(state) if len(state) > 1 else state[0]) in log.states):
        reject_label(action, [Role.ACTION], "so the header is repeated", "Remove that row.")
    for labels, roles in ((log.states, STATE_ROLES), (log.actions, [Role.ACTION])):
        if not exact and (pair := find_near_duplicates(labels)):
            remedy = "Write it one way, or pass exact_labels=True if they are different."
            reject_label(pair[0], roles, f"and elsewhere {quote_cell(pair[1])}", remedy)
