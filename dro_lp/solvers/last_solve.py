"""Each model's last solve, stored outside the model so that the model still clones and pickles."""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from pyomo.core.base.block import BlockData
from scipy import sparse

from dro_lp.core.arrays import Ints
from dro_lp.solvers.compiler import CompiledModel
from dro_lp.solvers.conic_program import ConicProgram
from dro_lp.solvers.program import LinearProgram, PrimalDualSolution


class _LastSolve(NamedTuple):
    """Holds the ids of components, since a component would keep the model alive."""

    program: LinearProgram
    conic: ConicProgram | None
    constraint_ids: list[int]
    variable_ids: list[int]
    solution: PrimalDualSolution
    solver: str


_last_solves: WeakKeyDictionary[BlockData, _LastSolve] = WeakKeyDictionary()


def record_solve(
    model: BlockData, compiled: CompiledModel, solution: PrimalDualSolution, solver: str
) -> None:
    ids = list(map(id, compiled.constraints)), list(map(id, compiled.variables))
    without_basis = PrimalDualSolution(solution.values, solution.duals)
    _last_solves[model] = _LastSolve(compiled.program, compiled.conic, *ids, without_basis, solver)


def discard_last_solve(model: BlockData) -> None:
    _last_solves.pop(model, None)


def was_solved(model: BlockData) -> bool:
    return model in _last_solves


def get_last_solve(model: BlockData, compiled: CompiledModel) -> tuple[PrimalDualSolution, str] | None:
    """Return the last optimum in the order of `compiled`, and its solver; None after any change."""
    last = _last_solves.get(model)
    if last is None or not (compiled.is_linear or compiled.conic):
        return None
    rows = _find_indices(last.constraint_ids, compiled.constraints)
    columns = _find_indices(last.variable_ids, compiled.variables)
    if (rows < 0).any() or (columns < 0).any() or bool(last.conic) != bool(compiled.conic):
        return None
    old = _list_data(last.program, last.conic, rows, columns)
    new = _list_data(compiled.program, compiled.conic, np.arange(len(rows)), np.arange(len(columns)))
    if not all(map(np.array_equal, old, new, strict=True)):
        return None
    values, duals = last.solution.values, last.solution.duals
    return PrimalDualSolution(values[columns], None if duals is None else duals[rows]), last.solver


def _list_data(
    program: LinearProgram, conic: ConicProgram | None, rows: Ints, columns: Ints
) -> list[ArrayLike]:
    """Return the numbers of these rows and columns, and counts that show if there are others."""
    matrices = [program.to_matrix()[rows], *([conic.cone_matrix, conic.hessian[columns]] if conic else [])]
    counts = program.shape[0], len(program.row), int(np.count_nonzero(program.cost))
    return [
        (program.offset, program.objective_scale, *counts, *(conic.cone_constant if conic else ())),
        [vector[columns] for vector in (program.cost, program.lower, program.upper, program.integer)],
        (program.row_lower[rows], program.row_upper[rows]),
        *(sparse.find(matrix[:, columns]) for matrix in matrices),
    ]


def _find_indices(ids: list[int], components: Sequence[object]) -> Ints:
    index_of = {key: index for index, key in enumerate(ids)}
    return np.array([index_of.get(id(component), -1) for component in components], np.intp)
