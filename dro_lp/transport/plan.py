"""Transport plans, Kantorovich potentials, and the solution of a worst-case expectation."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike
from scipy.sparse import csr_array, issparse

from dro_lp.core.arrays import Floats, Ints, freeze_arrays, sum_by_group
from dro_lp.core.limits import MAX_ARRAY_ENTRIES
from dro_lp.core.validation import check_limit

# The rounding error of a difference of two probabilities.
MASS_ROUNDING = 1e-15


class Plan(NDArrayOperatorsMixin):
    """A sparse transport plan that also behaves as a NumPy array.

    Parameters
    ----------
    origins, destinations : ndarray of int, shape (n_entries,)
        The row and the column of each entry.
    mass : ndarray, shape (n_entries,)
        The mass of each entry. Only positive entries are stored.
    shape : (int, int)
        The numbers of origins and destinations.

    Examples
    --------
    >>> plan = dro.wasserstein_distance([0, 1], [1, 2]).plan
    >>> plan.origins, plan.destinations, plan.mass
    (array([0, 1]), array([0, 1]), array([0.5, 0.5]))
    >>> plan.sum(axis=0)  # Sums and indexing do not build the dense array.
    array([0.5, 0.5])
    >>> plan.sparse.nnz
    2
    """

    def __init__(self, origins: Ints, destinations: Ints, mass: Floats, shape: tuple[int, ...]) -> None:
        entries = np.flatnonzero(mass > 0)
        self.origins, self.destinations, self.mass = origins[entries], destinations[entries], mass[entries]
        self.shape = shape
        freeze_arrays(self)

    @property
    def sparse(self) -> csr_array:
        """The plan as a SciPy sparse array."""
        return csr_array((self.mass, (self.origins, self.destinations)), self.shape)

    def toarray(self) -> Floats:
        """Return the plan as a dense array."""
        entry_count = self.shape[0] * self.shape[1]
        check_limit(
            "The number of entries of the dense plan", entry_count, MAX_ARRAY_ENTRIES, "Use plan.sparse."
        )
        return self.sparse.toarray()

    def sum(self, axis: int | None = None, **options: Any) -> Floats:
        """Sum like `numpy.sum`."""
        if axis is None or any(option is not None for option in options.values()):
            return (self.toarray() if options.get("keepdims") else self.mass).sum(axis, **options)
        return sum_by_group((self.destinations, self.origins)[axis], self.mass, self.shape[::-1][axis])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Floats:
        return np.asarray(self.toarray(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **options: Any) -> Any:
        if any(isinstance(target, Plan) for target in options.get("out", ())):
            return NotImplemented
        operands = (operand.toarray() if isinstance(operand, Plan) else operand for operand in inputs)
        return getattr(ufunc, method)(*operands, **options)

    def __getitem__(self, key: object) -> Floats:
        selection = self.sparse[np.asarray(key) if isinstance(key, list) else key]
        return selection.toarray() if issparse(selection) else selection

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in dir(np.ndarray):
            raise AttributeError(f"A Plan has no attribute {name!r}")
        return getattr(self.toarray(), name)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        if self.shape[0] * self.shape[1] <= 1000:
            return np.array2string(self.toarray())
        return f"Plan({self.shape[0]:,} × {self.shape[1]:,}, {len(self.mass):,} nonzeros)"


class Potentials(NamedTuple):
    """Kantorovich potentials: `x[i] + y[j] ≤ cost[i, j]`, with equality where the plan has mass."""

    x: Floats
    y: Floats


@dataclass(frozen=True, eq=False)
class Optimum:
    """A primal-dual solution of `max E[loss]`.

    `multipliers` are proportional to the loss and independent of its offset. For a ball, the first is the
    multiplier of the radius constraint.
    """

    value: float
    distribution: Floats
    multipliers: Floats
    plan: Plan | None = None
