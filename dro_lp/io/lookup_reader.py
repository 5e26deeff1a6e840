"""`read_lookup_table`: a policy, rewards or any other lookup table, under the log's labels."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import chain

import numpy as np

from dro_lp.core import validation
from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError
from dro_lp.core.labels import Label, SpecialLabel
from dro_lp.io.cells import find_blanks, list_labels
from dro_lp.io.formats import open_table
from dro_lp.io.lookup_table import LookupTable
from dro_lp.io.matching import build_matchers
from dro_lp.io.sources import list_partitions
from dro_lp.io.table import DEFAULT_BATCH_SIZE, INDEX_NAME, Column, Table, quote_cell
from dro_lp.io.values import classify_flags, parse_flags, parse_numbers
from dro_lp.mdp.log import Log

# Numbers in a lookup table. Each takes a few Python references on its way to an array.
MAX_TABLE_ENTRIES = 50_000_000
# For each kind of table, the names that its value column may have.
_VALUE_NAMES = {
    "policy": ("probability", "prob"),
    "rewards": ("reward",),
    "possible": ("possible", "probability", "prob"),
    "initial": ("probability", "prob"),
    "radius": ("radius",),
    "states": (),
    "coordinates": (),
    "metric": ("distance",),
}
# The key beside the state. In a wide table, its labels are the headers of the value columns.
_SECOND_KEYS = {"policy": "action", "rewards": "action", "metric": "next_state"}
_NUMERIC = re.compile(r"[\W\deE]*\d[\W\deE]*|True|False")


def read_lookup_table(source: object, kind: str, *, argument: str, log: Log) -> LookupTable:
    """Read the table given as `argument`. docs/input-formats.md has the columns of each `kind`."""
    validation.validate_choice("kind", kind, _VALUE_NAMES)
    if len(partitions := list_partitions(source)) > 1:
        raise InputError(f"Expected one file as {argument}, got {len(partitions):,}.")
    value_names = ("cost",) if argument == "costs" else _VALUE_NAMES[kind]
    states = [prefix + name for prefix in ("", "next_") for name in ("state", *log.state_columns)]
    table = open_table(partitions[0], [*states, "action", log.action_column, *value_names], argument)
    return _LookupReader(table, kind, value_names, log).read_table()


class _LookupReader:
    """Finds the columns of each key, and of the values. Without a value column, every value is 1."""

    def __init__(self, table: Table, kind: str, value_names: Sequence[str], log: Log) -> None:
        self._table, self._kind, self._log = table, kind, log
        self._keys, self._values = keys, values = self._find_keys(), table.find_columns(value_names)[:1]
        used, second_key = {*values, *chain(*keys.values())}, _SECOND_KEYS.get(kind)
        others = [index for index in range(len(table.header)) if not (index in used or self._is_index(index))]
        is_wide = kind == "coordinates" or (second_key is not None and second_key not in keys)
        if kind == "rewards" and is_wide:
            is_wide = bool(others) and not values and "next_state" not in keys
            is_wide = is_wide and all(label in log.actions for label in self._match_headers(others, "action"))
        self._header_key = second_key if is_wide else None
        # Without a value column, a policy or `possible` lists what is certain, unless that one is misnamed.
        lists_keys = kind in ("policy", "states") or (kind == "possible" and not self._drop_remarks(others))
        if not (values or is_wide or lists_keys):
            remedy = "Add it, or rename the column that holds those values."
            raise table.make_missing_error(f"column {quote_cell(value_names[0])}", remedy)
        if kind == "possible":
            if "next_state" not in keys or len(keys) < 2:
                missing = "column state or action" if "next_state" in keys else 'column "next_state"'
                raise table.make_missing_error(missing, "It needs next_state, with state, action or both.")
        elif kind == "rewards" and not is_wide:
            if not keys:
                raise table.make_missing_error("column state, action or next_state", "Add at least one.")
        else:
            state = keys.get("state") or self._find_unnamed_state(is_ambiguous=bool(others) and not is_wide)
            self._keys = {"state": state} | {role: keys[role] for role in keys.keys() & {second_key}}
        if is_wide:
            # Several state columns may be their own coordinates.
            self._values = self._drop_remarks(others) or state * (kind == "coordinates" and len(state) > 1)
            if not self._values:
                missing = f"column {quote_cell(second_key)}" if second_key else "column of coordinates"
                raise table.make_missing_error(missing, "Add it.")

    def _find_keys(self) -> dict[str, list[int]]:
        table, log = self._table, self._log
        keys: dict[str, list[int]] = {"state": [], "action": table.find_columns(["action"]), "next_state": []}
        # If the log's action column is named after an action, such as "treat", a wide table has that header.
        if build_matchers(log, "action")[0].match_cell(log.action_column) not in log.actions:
            keys["action"] = keys["action"] or table.find_columns([log.action_column])
        for role in ("state", "next_state"):
            names = [role.removesuffix("state") + name for name in log.state_columns]
            if len(columns := table.find_columns(names)) < len(names):
                # A table keyed by part of the state would otherwise be read as not keyed by the state at all.
                required = (table.require_column(name, "Give every column of the state.") for name in names)
                columns = table.find_columns([role]) or (list(required) if columns else [])
            keys[role] = columns
        return {role: columns for role, columns in keys.items() if columns}

    def _is_index(self, column: int) -> bool:
        name = self._table.header[column]
        return bool(INDEX_NAME.fullmatch(name)) and name not in self._log.actions

    def _find_unnamed_state(self, is_ambiguous: bool) -> list[int]:
        """No columns stand for the log's only state."""
        if self._kind == "policy" and self._log.roles and "state" not in self._log.roles:
            return []
        # A table indexed by state has no name over its first column. But that column may be a row counter, if
        # another could be the state.
        if self._table.header and self._is_index(0) and not is_ambiguous and self._kind != "coordinates":
            return [0]
        names = " and ".join(map(quote_cell, self._log.state_columns))
        raise self._table.make_missing_error(f"column {names}", "Give the column of states that name.")

    def _drop_remarks(self, columns: Sequence[int]) -> list[int]:
        """A column without a number holds remarks, unless it has flags or its header is a label."""
        labels = self._log.actions if self._header_key == "action" else self._log.states
        return [
            index
            for index, column in sorted(self._table.read_sample(columns, DEFAULT_BATCH_SIZE).items())
            if any(_NUMERIC.fullmatch(str(cell)) for cell in list_labels(column.cells))
            or (self._kind == "possible" and (classify_flags(column.cells) >= 0).any())
            or (self._kind != "possible" and self._table.header[index].strip() in labels)
        ]

    def _match_headers(self, columns: Sequence[int], role: str) -> list[Label]:
        (matcher,) = build_matchers(self._log, role, 1, bool(self._table.typed_columns))
        return [matcher.match_cell(self._table.header[column]) for column in columns]

    def _match_key(self, columns: Sequence[Column], role: str) -> list[Label]:
        """Return one label for each row. Several columns give a tuple."""
        matchers, parts = build_matchers(self._log, role, len(columns), bool(self._table.typed_columns)), []
        for column, matcher in zip(columns, matchers, strict=True):
            column.reject_cells(find_blanks(column.cells))
            parts.append(list(map(cache(matcher.match_cell), list_labels(column.cells))))
        if len(parts) == 1:
            return parts[0]
        return [key[0] if isinstance(key[0], SpecialLabel) else key for key in zip(*parts, strict=True)]

    def _parse_values(self, column: Column) -> Floats:
        has_flags = self._kind == "possible" and self._table.find_column("possible") is not None
        values = parse_flags(column).astype(float) if has_flags else parse_numbers(column)
        if self._kind not in ("rewards", "coordinates"):
            column.reject_cells(values < 0, "which is negative")
        return np.sign(values) if self._kind == "possible" else values

    def read_table(self) -> LookupTable:
        table, blocks, row_numbers = self._table, [], list[int]()
        keys: dict[str, list[Label]] = {role: [] for role in self._keys}
        for batch in table.iterate_batches(chain(self._values, *self._keys.values())):
            row_numbers.extend(rows := next(iter(batch.values())).row_numbers)
            size, remedy = len(row_numbers) * (len(self._values) or 1), "Pass an array."
            validation.check_limit(f"The number of entries in {table.name}", size, MAX_TABLE_ENTRIES, remedy)
            for role, indices in self._keys.items():
                columns = [batch[index] for index in indices]
                keys[role] += self._match_key(columns, role) if columns else [self._log.states[0]] * len(rows)
            blocks.append([self._parse_values(batch[i]) for i in self._values] or [np.ones(len(rows))])
        if not blocks:
            raise InputError(f"{table.name} has a header but no rows. Add them.")
        if repeat := _find_repeat(list(zip(*keys.values(), strict=True))):
            text = ", ".join(f"{role} {quote_cell(labels[repeat[1]])}" for role, labels in keys.items())
            first, second = (row_numbers[index] for index in repeat)
            raise InputError(f"{table.name}, row {second:,}: {text} is also in row {first:,}. Keep one.")
        if key := self._header_key:
            if repeat := _find_repeat(headers := self._match_headers(self._values, key)):
                first, second = (self._values[index] + 1 for index in repeat)
                problem = f"columns {first} and {second} are both the {key} {quote_cell(headers[repeat[0]])}"
                raise InputError(f"{table.name}: {problem}. Keep one of them.")
            states = [label for label in keys["state"] for _ in headers]
            keys = {"state": states, key: headers * len(row_numbers)}
        values = np.concatenate(blocks, axis=1).T
        return LookupTable(table.name, keys, values if self._kind == "coordinates" else values.ravel())


def _find_repeat(keys: Sequence[Label]) -> tuple[int, int] | None:
    """Return the indices of the first two equal keys."""
    first_indices: dict[Label, int] = {}
    for index, key in enumerate(keys):
        if (first := first_indices.setdefault(key, index)) != index:
            return first, index
    return None
