"""Which column of a log has which role."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from dro_lp.core import validation
from dro_lp.core.errors import InputError
from dro_lp.io.cells import build_series, list_labels
from dro_lp.io.column_names import DONE_NAMES, ROLE_NAMES, WEIGHT_NAMES
from dro_lp.io.formats import open_table
from dro_lp.io.table import INDEX_NAME, Block, Table, normalize_name, quote_cell
from dro_lp.mdp.roles import Role

# The longest vector that can be binned by coordinate.
MAX_VECTOR_LENGTH = 1_000
STATE_ROLES = (Role.STATE, Role.NEXT_STATE)
FLAG_ROLES = frozenset([Role.TERMINATED, Role.TRUNCATED])

# The column names that the caller gave. A role with no names is ignored, and an absent one is recognised.
type RoleNames = Mapping[Role, tuple[str, ...]]
type RoleColumns = dict[Role, list[int]]


@dataclass(frozen=True)
class Layout:
    """An opened table, and the indices of the columns of each role that it has."""

    table: Table
    columns: RoleColumns
    given: RoleNames
    has_bins: bool

    def count_columns(self) -> Counter[Role]:
        return Counter({role: len(indices) for role, indices in self.columns.items()})

    def get_spellings(self, role: Role) -> list[str]:
        """Return the caller's names for a role's columns, or else the table's. `State` is spelled `state`."""
        if len(given := self.given.get(role, ())) == len(names := self.get_names(role)):
            return list(given)
        return [str(role)] if self.has_name(role, role) else names

    def get_names(self, role: Role) -> list[str]:
        return [self.table.header[index].strip() for index in self.columns.get(role, ())]

    def has_name(self, role: Role, *names: str) -> bool:
        return not {*map(normalize_name, self.get_names(role))}.isdisjoint(map(normalize_name, names))

    def find_unused_columns(self, names: Sequence[str] | None = None) -> list[int]:
        """Return the columns without a role, or those of `names` among them."""
        header, used = self.table.header, {index for indices in self.columns.values() for index in indices}
        for column, components in self.table.components.items():
            used |= {column, *components} if used & {column, *components} else {*components}
        candidates = range(len(header)) if names is None else self.table.find_columns(names)
        return [index for index in candidates if not (index in used or INDEX_NAME.fullmatch(header[index]))]


def open_layout(partition: object, given: RoleNames, has_bins: bool) -> Layout:
    names = {**ROLE_NAMES, **given}
    expected_names = [name for role_names in names.values() for name in role_names]
    table = open_table(partition, expected_names, "the data frame", names[Role.ACTION])
    # A state column is expanded if it is to be binned, or if one of its coordinates is named.
    state_names = names[Role.STATE] + names[Role.NEXT_STATE]
    if vectors := [name.partition("[")[0] for name in state_names if has_bins or "[" in name]:
        vectors += [*(f"next_{name}" for name in vectors), *ROLE_NAMES[Role.NEXT_STATE]]
        table = _expand_vectors(table, table.find_columns(vectors))
    columns = {
        role: [table.require_column(name, f"Name the right one with {role}=.") for name in role_names]
        for role, role_names in given.items()
    }
    for role in Role:
        if role not in given:
            columns[role] = _recognize_columns(table, role, columns, given)
    for role in STATE_ROLES if has_bins else ():
        columns[role] = [each for index in columns[role] for each in table.components.get(index, [index])]
    layout = Layout(table, {role: indices for role, indices in columns.items() if indices}, given, has_bins)
    _resolve_done_column(layout)
    _check_ambiguous_columns(layout)
    _check_required_columns(layout)
    return layout


def _expand_vectors(table: Table, columns: Collection[int]) -> Table:
    """Append the columns `name[0]`, `name[1]`, … for each of `columns` that holds vectors."""
    header, components = list(table.header), {}
    for index, column in table.read_sample(columns).items():
        for cell in list_labels(column.cells.drop_nulls().head(1)):
            if isinstance(cell, tuple):
                description = f"{table.name}: the number of coordinates of {table.format_column(index)}"
                validation.check_limit(description, len(cell), MAX_VECTOR_LENGTH, "Use fewer features.")
                components[index] = range(len(header), len(header) + len(cell))
                header += [f"{header[index]}[{coordinate}]" for coordinate in range(len(cell))]
    origins = {derived: column for column, indices in components.items() for derived in indices}

    def read_blocks(requested: Collection[int], batch_size: int) -> Iterator[Block]:
        for rows, block in table.read_blocks({origins.get(index, index) for index in requested}, batch_size):
            cells = dict(block)
            for column in {origins[index] for index in requested if index in origins}:
                indices = components[column]
                cells |= zip(indices, _split_vectors(cells[column], len(indices)), strict=True)
            yield rows, cells

    typed = {*table.typed_columns, *origins}
    return replace(table, header=header, read_blocks=read_blocks, components=components, typed_columns=typed)


def _split_vectors(vectors: pl.Series, length: int) -> list[pl.Series]:
    """A vector of another length gives missing coordinates."""
    if isinstance(vectors.dtype, pl.Array):
        return [vectors.arr.get(index, null_on_oob=True) for index in range(length)]
    cells = [
        cell if isinstance(cell, list | tuple | np.ndarray) and len(cell) == length else [None] * length
        for cell in vectors.to_list()
    ]
    return [build_series([cell[index] for cell in cells]) for index in range(length)]


def _recognize_columns(table: Table, role: Role, columns: RoleColumns, given: RoleNames) -> list[int]:
    # The step may be part of the state, and anything may identify a cluster.
    others = () if role in (Role.STATE, Role.STEP) else columns.keys() - {Role.CLUSTER}
    assigned = {index for other in others for index in columns[other]}
    if role is Role.NEXT_STATE:
        return [index for index in _find_next_state(table, columns[Role.STATE]) if index not in assigned]
    if role in (Role.REWARD, Role.COST) and (given.get(Role.REWARD) or given.get(Role.COST)):
        return []
    # RLlib's name for the step could mean anything in another log.
    names = ROLE_NAMES[role] + ("t",) * (role is Role.STEP and table.find_column("eps_id") is not None)
    return [index for index in table.find_columns(names) if index not in assigned][:1]


def _find_next_state(table: Table, state_columns: Sequence[int]) -> list[int]:
    states = [table.header[index].strip() for index in state_columns]
    if table.find_columns(names := [f"next_{name}" for name in states]):
        return [table.require_column(name, "Name the next-state columns with next_state=.") for name in names]
    # A column such as next_state belongs to the column of that name, if the table has one.
    vectors = {name.partition("[")[0] for name in states}
    owners = table.find_columns(ROLE_NAMES[Role.STATE])[:1]
    if len(vectors) == 1 and owners in ([], table.find_columns(vectors)):
        for prefix in ROLE_NAMES[Role.NEXT_STATE]:
            indices = table.find_columns(prefix + "".join(name.partition("[")[1:]) for name in states)
            if len(indices) == len(states):
                return indices
    return []


def _resolve_done_column(layout: Layout) -> None:
    """Beside one of terminated and truncated, a done column supplies the other."""
    unfilled = set(FLAG_ROLES - layout.columns.keys() - layout.given.keys())
    for column in layout.find_unused_columns(DONE_NAMES):
        if unfilled == FLAG_ROLES:
            name = quote_cell(layout.table.format_column(column))
            raise InputError(
                f"{layout.table.name} has a column {name}, which may mean that the process or only the "
                f"logging ended. Pass terminated={name} or truncated={name}, or terminated=None to ignore it."
            )
        if unfilled and FLAG_ROLES & layout.columns.keys():
            layout.columns[unfilled.pop()] = [column]


def _check_ambiguous_columns(layout: Layout) -> None:
    table, columns, given = layout.table, layout.columns, layout.given
    if Role.REWARD in columns and Role.COST in columns:
        raise InputError(f"{table.name} has both a reward and a cost column. Pass cost=None or reward=None.")
    # Among consecutive rows, a count is more likely a feature of the state.
    has_flags = not FLAG_ROLES.isdisjoint(columns)
    is_sequence = columns.keys() & {Role.EPISODE, Role.STEP} or (has_flags and Role.NEXT_STATE not in columns)
    if Role.COUNT not in given and (Role.COUNT not in columns or is_sequence):
        for column in columns.get(Role.COUNT) or layout.find_unused_columns(WEIGHT_NAMES):
            name = quote_cell(table.format_column(column))
            raise InputError(
                f"{table.name} has a column {name}, which may be the number of identical rows that each row "
                f"represents. Pass count={name} if so, or else count=None."
            )
    role_of: dict[int, Role] = {}
    for role, column in ((role, column) for role, indices in columns.items() for column in indices):
        if role not in (Role.STEP, Role.CLUSTER) and role_of.setdefault(column, role) is not role:
            raise InputError(
                f"{table.name}: the column {quote_cell(table.format_column(column))} is named as "
                f"{role_of[column]} and as {role}. Give each its own column."
            )


def _check_required_columns(layout: Layout) -> None:
    table, columns, given = layout.table, layout.columns, layout.given
    if not (Role.STATE in columns or Role.STATE in given or _is_bandit_log(layout)):
        remedy = "Name the right one with state=, or pass state=None for a log that has no states."
        raise table.make_missing_error('column "state"', remedy)
    if Role.ACTION not in columns:
        raise table.make_missing_error('column "action"', "Name the right one with action=.")
    state_count, next_state_count = (len(columns.get(role, ())) for role in STATE_ROLES)
    if next_state_count not in (0, state_count):
        raise InputError(f"Expected {state_count} columns as next_state, like state, got {next_state_count}.")


def _is_bandit_log(layout: Layout) -> bool:
    """Return whether the lack of a state column is evidently intended, and not a name that was forgotten."""
    roles = layout.columns.keys()
    if layout.find_unused_columns(ROLE_NAMES[Role.NEXT_STATE]):
        return False
    if roles >= {Role.PROPENSITY, Role.TARGET_PROBABILITY}:
        return True  # Importance weights need no state.
    is_one_step = roles.isdisjoint({Role.STEP, *FLAG_ROLES})
    return is_one_step and (Role.PROPENSITY in roles or not layout.find_unused_columns())
