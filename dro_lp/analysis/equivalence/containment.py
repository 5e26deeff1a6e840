"""One direction of an equivalence: whether the projection of `inner` lies in that of `outer`."""

from collections.abc import Callable
from functools import cached_property
from typing import NoReturn

import numpy as np
from scipy import sparse

from dro_lp.analysis.equivalence.cones import InconclusiveError, Steps
from dro_lp.analysis.equivalence.normal_form import RowIndex, compute_normal_form
from dro_lp.analysis.equivalence.oracles import (
    PROOF_TOLERANCE,
    Maximizer,
    MembershipTest,
)
from dro_lp.analysis.equivalence.system import Inequalities, LinearSystem
from dro_lp.core.arrays import Bools, Floats, Ints
from dro_lp.core.deadline import Deadline

NEAR_MISS = (
    "the models differ by more than the tolerance of a proof, and by less than that of a counterexample"
)
# A row is first tested on a small part of a system with this many entries, if that is this much smaller.
_MIN_LOCALIZED_ENTRIES, _LOCALIZATION_GAIN = 5_000, 10


class Projection:
    """A system with the derived data that both directions of an equivalence use."""

    def __init__(self, system: LinearSystem, deadline: Deadline) -> None:
        self.system, self.deadline = system, deadline

    @cached_property
    def normal_form(self) -> Inequalities:
        return compute_normal_form(self.system, self.deadline)

    @cached_property
    def known_rows(self) -> RowIndex:
        return RowIndex(self.normal_form)

    @cached_property
    def maximizer(self) -> Maximizer:
        return Maximizer(self.system, self.deadline)

    @cached_property
    def relaxed_maximizer(self) -> Maximizer:
        return Maximizer(self.system.relax(), self.deadline) if self.system.integer.any() else self.maximizer

    @cached_property
    def membership(self) -> MembershipTest:
        return MembershipTest(self.system, self.deadline)

    @cached_property
    def _column_major_matrix(self) -> sparse.csc_array:
        return self.system.matrix.tocsc()

    def build_local_relaxation(self, is_used: Bools) -> Maximizer | None:
        """Keep only the rows whose columns are all used. Return None unless that saves most of the work."""
        system = self.system
        if system.matrix.nnz < _MIN_LOCALIZED_ENTRIES or not is_used.any():
            return None
        matrix = self._column_major_matrix[:, is_used]
        counts = np.bincount(matrix.indices, minlength=len(system.row_lower))
        rows = (counts > 0) & (counts == np.diff(system.matrix.indptr))
        if _LOCALIZATION_GAIN * counts[rows].sum() > system.matrix.nnz:
            return None
        bounds = system.row_lower[rows], system.row_upper[rows], system.lower[is_used], system.upper[is_used]
        local = LinearSystem(
            matrix[rows].tocsr(),
            *bounds,
            ~is_used[is_used],
            0,
            0,
            system.column_unit[is_used],
            system.row_scale[rows],
        )
        return Maximizer(local, self.deadline)


def satisfies_row(direction: Floats, rhs: float, bound: float, point: Floats | None) -> bool:
    """Whether the maximum `bound` of `direction @ x`, attained at `point`, is at most `rhs`."""
    if point is None:
        return False
    return bound - rhs <= PROOF_TOLERANCE.compute_limit(float(abs(direction) @ abs(point[: len(direction)])))


class Containment:
    """The shared steps of all methods.

    `refute` receives each point of `inner` that appears to be outside `outer`. It raises if the point
    is a counterexample. `namesakes` pairs auxiliary columns of `inner` and `outer` that may be equal.
    """

    def __init__(
        self,
        inner: Projection,
        outer: Projection,
        refute: Callable[[Floats], None],
        namesakes: tuple[Ints, Ints] | None = None,
    ) -> None:
        self.inner, self.outer, self.refute, self.namesakes = inner, outer, refute, namesakes
        self.shared_count, self.deadline = inner.system.shared_count, inner.deadline
        self.solved_row_count = 0
        self.auxiliary_map: Floats | None = None
        is_implied = inner.system.integer[: self.shared_count] | ~outer.system.integer[: self.shared_count]
        self._unchecked_integers = np.flatnonzero(~is_implied).tolist()

    def reject(self, point: Floats) -> NoReturn:
        """End a method at a point that contradicts its proof."""
        self.refute(point)
        raise InconclusiveError(NEAR_MISS)

    def check_point(self, point: Floats) -> Floats:
        """Return the values of the columns of `outer` for a point of `inner`."""
        completion = self.outer.membership.complete(point)
        if completion.exceeds(PROOF_TOLERANCE):
            self.reject(point)
        return completion.values

    def check_rows(self, rows: Inequalities) -> Steps[None]:
        """Show that every row holds on `inner`: by matching, by its LP relaxation, or by a MILP."""
        inner, is_conclusive = self.inner, True
        for row in np.flatnonzero(~inner.known_rows.find_implied(rows)).tolist():
            direction, rhs = rows.get_row(row, inner.system.column_count), rows.rhs[row]
            self.solved_row_count += 1
            if (local := inner.build_local_relaxation(direction != 0)) is not None:
                yield local.cost
                coefficients = direction[direction != 0]
                if satisfies_row(coefficients, rhs, *local.maximize(coefficients, confirm=False)):
                    continue
            yield inner.relaxed_maximizer.cost
            maximum = inner.relaxed_maximizer.maximize(direction, confirm=not inner.system.integer.any())
            if inner.system.integer.any() and not satisfies_row(direction, rhs, *maximum):
                yield inner.maximizer.cost
                maximum = inner.maximizer.maximize(direction)
            if not satisfies_row(direction, rhs, *maximum):
                self.refute_row(direction, rhs, maximum[1])
                is_conclusive = False  # Another row may still give a clear counterexample.
        if not is_conclusive:
            raise InconclusiveError(NEAR_MISS)

    def refute_row(self, direction: Floats, rhs: float, maximizer: Floats | None) -> None:
        """Offer points that violate `direction @ x ≤ rhs`. `maximizer` is None if it is unbounded."""
        if maximizer is not None:
            return self.refute(maximizer)
        for margin in (1, 1e3, 1e6):
            self.refute(self.inner.maximizer.find_point_above(direction, rhs + margin * max(1, abs(rhs))))

    def check_integrality(self) -> Steps[None]:
        """Show that the shared columns which are integer in `outer` take only integer values in `inner`."""
        while self._unchecked_integers:
            column, system = self._unchecked_integers[-1], self.inner.system
            # Maximise d subject to k + d ≤ x ≤ k + 1 − d, for an integer k.
            system = system.add_columns(sparse.csr_array((len(system.row_lower), 2)), -np.inf, np.inf)
            system.integer[-2] = True
            rows = np.zeros((3, system.column_count))
            rows[:, [column, -2, -1]] = [[-1, 1, 1], [1, -1, 1], [0, 0, -1]]
            maximizer = Maximizer(
                system.add_rows(rows, np.full(3, -np.inf), np.array([0.0, 1.0, 0.0])), self.deadline
            )
            yield maximizer.cost
            distance, point = maximizer.maximize(-rows[2])
            if point is None or distance > PROOF_TOLERANCE.absolute:
                self.reject(maximizer.feasible_point[:-2] if point is None else point[:-2])
            self._unchecked_integers = [other for other in self._unchecked_integers if other != column]
