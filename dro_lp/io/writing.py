"""Tables as CSV files that a spreadsheet shows unchanged, and that `read_lookup_table` reads back."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from dro_lp.core.errors import InputError
from dro_lp.core.labels import Label, Labels, SpecialLabel, to_python_label
from dro_lp.core.output import PathLike, check_output, write_atomically
from dro_lp.core.report import Records
from dro_lp.mdp.policy import Policy

# Any other suffix promises a format that is not written, and may belong to a file that would be destroyed.
CSV_SUFFIXES = (".csv", ".txt")
# Text that a spreadsheet would evaluate. It is written with an apostrophe before it.
FORMULA = re.compile(r"(?![-+][0-9.]+\Z)['\s]*[-+=@]|'*[\t\r]")


def check_table_path(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Reject a path that cannot be written, or whose suffix names another format. It may have no suffix."""
    check_output(path, inputs)
    if Path(path).suffix:
        check_output(path, (), CSV_SUFFIXES)


def write_table(path: PathLike, records: Records, inputs: Iterable[PathLike] = ()) -> None:
    """Write `records` atomically, and never over one of `inputs`."""
    check_table_path(path, inputs)
    with write_atomically(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerow(map(_format_cell, records.columns))
        writer.writerows(map(_format_cell, row) for row in records.rows)


def write_policy(path: PathLike, policy: Policy, inputs: Iterable[PathLike] = ()) -> None:
    """Write the state, the action and the probability of every action that the policy may take."""
    _check_distinct_spellings(policy.states)
    _check_distinct_spellings(policy.actions)
    state, action = np.nonzero(policy.probabilities)
    names, states = list(policy.state_columns), policy.states.take(state)
    keys: list[tuple[Label, ...]]
    if len(names) == 1 or {"action", "probability"} & {name.strip().lower() for name in names}:
        names, keys = ["state"], [(label,) for label in states]
    else:
        keys = [(label,) * len(names) if isinstance(label, SpecialLabel) else label for label in states]
    rows = zip(keys, policy.actions.take(action), policy.probabilities[state, action].tolist(), strict=True)
    records = Records((*names, "action", "probability"), [(*key, *rest) for key, *rest in rows])
    write_table(path, records, inputs)


def _format_cell(value: object) -> int | float | str | None:
    label = to_python_label(value)
    if label is None or isinstance(label, int | float):
        return label
    return f"'{label}" if FORMULA.match(str(label)) else str(label)


def _check_distinct_spellings(labels: Labels) -> None:
    first_labels: dict[str, Label] = {}
    for label in labels:
        if (other := first_labels.setdefault(str(label), label)) != label:
            raise InputError(f"The labels {other!r} and {label!r} would be the same in a file. Rename one.")
