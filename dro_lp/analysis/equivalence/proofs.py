"""Methods that prove a containment by inequalities: elimination, and maps of the auxiliary variables.

A method returns the name of its proof, or None if it does not apply.
"""

import numpy as np
from scipy import sparse

from dro_lp.analysis.backend import create_array_model
from dro_lp.analysis.equivalence.cones import InconclusiveError, Steps, eliminate_columns
from dro_lp.analysis.equivalence.containment import Containment, Projection
from dro_lp.analysis.equivalence.normal_form import add_with_cancellation
from dro_lp.analysis.equivalence.oracles import PROOF_TOLERANCE, EmptySetError, Maximizer
from dro_lp.analysis.equivalence.system import Inequalities, build_inequalities
from dro_lp.core.arrays import Floats

MAX_AFFINE_MAP_ENTRIES = 2_000_000
_AFFINE_MAP_ENTRIES_PER_STEP = 20
_MAP_ROUNDING = 1e-11


def prove_by_elimination(containment: Containment) -> Steps[str | None]:
    """Project out the continuous auxiliary columns of `outer`, and check each row on `inner`."""
    outer, shared_count = containment.outer.system, containment.shared_count
    solved_row_count = containment.solved_row_count
    rows, coupled_rows = containment.outer.normal_form.split_rows(shared_count)
    yield from containment.check_rows(rows)
    yield from containment.check_integrality()
    if not len(coupled_rows):
        return "row by row" if containment.solved_row_count > solved_row_count else "normal form"
    is_eliminated = ~outer.integer & (np.arange(outer.column_count) >= shared_count)
    rows, integer_rows = (yield from eliminate_columns(coupled_rows, is_eliminated)).split_rows(shared_count)
    yield from containment.check_rows(rows)
    if not len(integer_rows):
        return "elimination"
    yield from _cover_by_slices(containment, integer_rows)
    return "case analysis"


def _cover_by_slices(containment: Containment, rows: Inequalities) -> Steps[None]:
    """Cover `inner` by the polyhedra that fixing the integer auxiliary columns of `outer` gives.

    A region is the part of `inner` that violates one row of each polyhedron found so far, and satisfies
    the rows before it. Its deepest point is a counterexample, or lies in one more polyhedron.
    """
    inner, shared_count = containment.inner.system, containment.shared_count
    directions, integer_part = rows.matrix[:, :shared_count].toarray(), rows.matrix[:, shared_count:]
    is_nonzero = directions.any(axis=1)
    directions, integer_part, rhs = directions[is_nonzero], integer_part[is_nonzero], rows.rhs[is_nonzero]
    # The last column is the depth: the least violation of the violated rows.
    regions = [inner.add_columns(sparse.csr_array((len(inner.row_lower), 1)), 0, 1)]
    depth = np.append(np.zeros(inner.column_count), 1)
    directions = np.pad(directions, ((0, 0), (0, len(depth) - shared_count)))
    while regions:
        region = regions.pop()
        maximizer = Maximizer(region, containment.deadline)
        yield maximizer.cost + containment.outer.membership.cost
        try:
            bound, point = maximizer.maximize(depth)
        except EmptySetError:
            continue
        if point is None:
            raise InconclusiveError("a bounded problem was reported as unbounded")
        if bound <= PROOF_TOLERANCE.absolute:
            continue
        limits = rhs - integer_part @ np.rint(containment.check_point(point[:-1])[shared_count:])
        for direction, limit, infinity in zip(
            directions[:, None], limits[:, None], np.full((len(rhs), 1), np.inf), strict=True
        ):
            regions.append(region.add_rows(direction - depth, limit, infinity))
            region = region.add_rows(direction, -infinity, limit)


def prove_by_matching_auxiliaries(containment: Containment) -> Steps[str | None]:
    """Prove the stronger claim in which the paired auxiliary columns are shared too."""
    if containment.namesakes is None or not len(containment.namesakes[0]):
        return None
    yield 1
    inner, outer = containment.inner.system, containment.outer.system
    inner_columns, outer_columns = containment.namesakes
    factor = np.ones(outer.column_count)
    factor[outer_columns] = inner.column_unit[inner_columns] / outer.column_unit[outer_columns]
    if (factor[outer.integer] != 1).any():
        raise InconclusiveError("a variable is integer in one model only")

    def give_up(point: Floats) -> None:
        others = np.setdiff1d(np.arange(inner.shared_count, inner.column_count), inner_columns)
        order = np.concatenate((np.arange(inner.shared_count), inner_columns, others))
        containment.refute(point[np.argsort(order)])
        raise InconclusiveError("the paired auxiliary variables take different values")

    lifted = Containment(
        Projection(inner.share_columns(inner_columns), containment.deadline),
        Projection(outer.rescale(factor).share_columns(outer_columns), containment.deadline),
        give_up,
    )
    yield from prove_by_elimination(lifted)
    return "matching auxiliaries"


def prove_by_affine_map(containment: Containment) -> Steps[str | None]:
    """Find auxiliary values y = K w + k for `outer` that are feasible at every point w of `inner`.

    With `inner` as P w ≤ p and `outer` as G w + H y ≤ h, Farkas' lemma makes this one LP:

        Λ P − H K = G,   Λ p + H k ≤ h,   Λ ≥ 0.
    """
    inner, outer, shared_count = containment.inner.system, containment.outer.system, containment.shared_count
    if outer.has_integer_auxiliaries or outer.column_count == shared_count:
        return None
    yield 1
    if not len(containment.outer.normal_form.split_rows(shared_count)[1]):
        return None
    known = build_inequalities(*inner.get_ranged_rows())
    rows, coupled = build_inequalities(*outer.get_ranged_rows()).split_rows(shared_count)
    auxiliary_part, width = coupled.matrix[:, shared_count:], inner.column_count + 1
    entry_count = len(coupled) * (known.matrix.nnz + len(known)) + auxiliary_part.nnz * width
    if entry_count > MAX_AFFINE_MAP_ENTRIES:
        raise InconclusiveError(f"its LP would have over {MAX_AFFINE_MAP_ENTRIES:,} coefficients")
    yield entry_count / _AFFINE_MAP_ENTRIES_PER_STEP

    # In homogeneous form: Λ [P, −p] − H [K, k] is G in the columns of w, and at least −h in the last.
    homogeneous = sparse.hstack([known.matrix, sparse.csr_array(-known.rhs[:, None])])
    blocks = (
        sparse.kron(sparse.eye_array(len(coupled)), homogeneous.T),
        -sparse.kron(auxiliary_part, sparse.eye_array(width)),
    )
    target = np.zeros((len(coupled), width))
    target[:, :shared_count], target[:, -1] = coupled.matrix[:, :shared_count].toarray(), -coupled.rhs
    upper = np.where(np.arange(width) == width - 1, np.inf, target)
    lower = np.repeat([0, -np.inf], [block.shape[1] for block in blocks])
    matrix, options = sparse.hstack(blocks, format="csr"), {"presolve": "on"}
    matrix.eliminate_zeros()
    model = create_array_model(
        matrix, target.ravel(), upper.ravel(), lower, np.full(len(lower), np.inf), options=options
    )
    solution = model.solve(containment.deadline, confirm=False)
    if not solution.is_optimal:
        raise InconclusiveError("no affine map was found")

    # The map is only a candidate until its rows are checked like any others.
    affine_map = solution.values[blocks[0].shape[1] :].reshape(-1, width)
    affine_map[abs(affine_map) < _MAP_ROUNDING] = 0
    mapped = add_with_cancellation(target, auxiliary_part @ affine_map)
    mapped[abs(mapped) < _MAP_ROUNDING] = 0
    yield from containment.check_rows(rows)
    yield from containment.check_rows(Inequalities(sparse.csr_array(mapped[:, :-1]), -mapped[:, -1]))
    yield from containment.check_integrality()
    containment.auxiliary_map = affine_map
    return "affine map"
