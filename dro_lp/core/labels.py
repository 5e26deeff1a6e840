"""The user's names for states and actions, and their indices in arrays."""

import enum
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dro_lp.core.arrays import Ints

type Label = Any


class SpecialLabel(enum.Enum):
    """Names that evaluation adds. None equals a user's label, however that is spelled."""

    END = "(end)"
    ELSEWHERE = "(elsewhere)"
    START = "(start)"
    ANY = "(any)"
    BEST = "(best)"
    NO_DATA = "(no data)"
    NO_SUCCESSOR = "(no successor)"
    REWARD = "(reward)"
    AS_LOGGED = "(as logged)"
    SHIFTED = "(shifted)"

    def __repr__(self) -> str:
        return str(self.value)

    __str__ = __repr__


END, ELSEWHERE, START = SpecialLabel.END, SpecialLabel.ELSEWHERE, SpecialLabel.START


@dataclass(frozen=True, repr=False)
class AbsorbingCopy:
    """The episode ended in a state from which other episodes go on."""

    state: Label

    def __repr__(self) -> str:
        return f"(end at {self.state})"


def to_python_label(label: Label) -> Label:
    """A NumPy scalar as the Python value that it equals."""
    if isinstance(label, tuple | list):
        return tuple(map(to_python_label, label))
    return label.item() if isinstance(label, np.generic) else label


def get_sort_key(label: Label) -> tuple[Any, ...]:
    """A sort key for labels of mixed types: numbers, then text, then tuples."""
    if isinstance(label, tuple):
        return 2, tuple(map(get_sort_key, label))
    return (0, label) if isinstance(label, int | float) else (1, str(label))


class Labels(Sequence[Label]):
    """Distinct labels in a fixed order. The labels 0 … n − 1 are held as a range, with no dictionary."""

    def __init__(self, labels: Iterable[Label]) -> None:
        values = labels if isinstance(labels, range) else tuple(labels)
        self.is_range = values == range(len(values)) or (
            set(map(type, values)) <= {int} and tuple(values) == tuple(range(len(values)))
        )
        self._values: Sequence[Label] = range(len(values)) if self.is_range else values

    @cached_property
    def _index(self) -> dict[Label, int]:
        return {label: index for index, label in enumerate(self._values)}

    def get_index(self, label: Label) -> int:
        """Return the label's index, or raise KeyError."""
        return self._index[label]

    def find_indices(self, labels: Sequence[Label]) -> Ints:
        """Return each label's index, or −1 for a missing one."""
        if isinstance(labels, Labels) and labels.is_range and self.is_range:
            indices = np.arange(len(labels))
            return np.where(indices < len(self), indices, -1)
        find = self._index.get
        return np.fromiter((find(label, -1) for label in labels), np.intp, len(labels))

    def union(self, others: Sequence[Label]) -> Labels:
        """These labels at their indices, then the new ones in sorted order."""
        new = {others[i] for i in np.flatnonzero(self.find_indices(others) < 0).tolist()}
        return Labels((*self, *sorted(new, key=get_sort_key))) if new else self

    def take(self, indices: Ints) -> list[Label]:
        return [self._values[index] for index in indices.tolist()]

    def __getitem__(self, index: Any) -> Any:
        return self._values[index]

    def __iter__(self) -> Iterator[Label]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __contains__(self, label: object) -> bool:
        return label in self._index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return f"[{format_labels(self, 10)}]"


def format_labels(labels: Sequence[Label], max_count: int = 5) -> str:
    """The first few labels, for a message."""
    text = ", ".join(repr(labels[i]) for i in range(min(max_count, len(labels))))
    return text if len(labels) <= max_count else f"{text} and {len(labels) - max_count:,} more"
