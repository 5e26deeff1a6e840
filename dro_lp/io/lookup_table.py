"""A lookup table, such as a policy or rewards, as it is read from a file, a frame or a dict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dro_lp.core.arrays import Floats
from dro_lp.core.labels import Label


@dataclass(frozen=True, eq=False)
class LookupTable:
    """Finite numbers under distinct keys.

    `keys` maps some of "state", "action" and "next_state" to one label for each row. `values` has shape
    (row_count,), or (row_count, dimension) for coordinates. `source` is its name in messages.
    """

    source: str
    keys: Mapping[str, Sequence[Label]]
    values: Floats
