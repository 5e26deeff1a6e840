"""Solve (I − P) x = b for a discounted transition matrix P."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.sparse import coo_array, csr_array, eye_array
from scipy.sparse.linalg import LinearOperator, SuperLU, bicgstab, spilu

from dro_lp.core.arrays import Floats, Ints, sum_by_group
from dro_lp.core.errors import SolveError

# Up to this many states, dense linear algebra is faster than sparse.
DENSE_SIZE = 160
_KRYLOV_ITERATIONS = 60
# Coarse factors are cheap on any graph. Fine factors fill in, so they are the fallback.
_DROP_TOLERANCES = (1e-2, 1e-4, 1e-8)


@dataclass(frozen=True)
class TransitionMatrix:
    """A square matrix as a sum of terms, since adding sparse terms costs more than multiplying by each."""

    terms: tuple[Floats | coo_array | csr_array, ...]

    @classmethod
    def from_entries(cls, row: Ints, column: Ints, value: Floats, size: int) -> TransitionMatrix:
        """Build the matrix from coordinates. Duplicate entries are summed."""
        if size <= DENSE_SIZE:
            return cls((sum_by_group(row * size + column, value, size * size).reshape(size, size),))
        return cls((coo_array((value, (row, column)), shape=(size, size)),))

    def transpose(self) -> TransitionMatrix:
        return TransitionMatrix(tuple(term.T for term in self.terms))

    def __matmul__(self, vector: Floats) -> Floats:
        product = self.terms[0] @ vector
        for term in self.terms[1:]:
            product += term @ vector
        return product

    def subtract_from_identity(self) -> csr_array:
        """Return I − P."""
        return eye_array(self.terms[0].shape[0], format="csr") - sum(map(csr_array, self.terms))


class LinearSolver:
    """Solves a sequence of similar systems, and reuses the preconditioner between them.

    If the chain mixes rapidly, only the constant vector converges slowly, and the Richardson iteration is
    fastest with that eigenvector deflated. Otherwise BiCGSTAB takes over. On long chains, cycles and grids it
    stalls too, and is preconditioned with incomplete LU factors.
    """

    def __init__(self) -> None:
        self._factors: SuperLU | None = None
        self._drop_tolerance_index = 0
        self._deflation: tuple[Floats, float] | None = None
        self.mixes_rapidly = True

    def solve(
        self, matrix: TransitionMatrix, rhs: Floats, reduction: float, transpose: bool = False
    ) -> Floats:
        """Return an x that should shrink the residual by the factor `reduction`. The caller checks it."""
        if len(rhs) <= DENSE_SIZE:
            system = np.eye(len(rhs)) - sum(matrix.terms)
            *_, solution, info = lapack.dgesv(system.T if transpose else system, rhs, overwrite_a=True)
            return solution if info == 0 else np.full(len(rhs), np.nan)
        if self.mixes_rapidly and not transpose:
            if (solution := self._run_richardson(matrix, rhs, reduction)) is not None:
                return solution
            self.mixes_rapidly = False
        iterations = _KRYLOV_ITERATIONS // (2 if self._drop_tolerance_index else 1)
        solution, converged = self._run_bicgstab(matrix, rhs, reduction, transpose, iterations)
        while not converged:
            self._factorize(matrix)
            is_finest = self._drop_tolerance_index == len(_DROP_TOLERANCES) - 1
            iterations = _KRYLOV_ITERATIONS * (20 if is_finest else 2)
            solution, converged = self._run_bicgstab(matrix, rhs, reduction, transpose, iterations)
            converged |= is_finest
            self._drop_tolerance_index += not converged
        return solution

    def _run_richardson(self, matrix: TransitionMatrix, rhs: Floats, reduction: float) -> Floats | None:
        """Return None unless the products with the matrix halve the residual, on average."""
        precondition, residual = self._get_preconditioner(matrix, False), rhs
        solution = step = precondition(rhs)
        initial = previous = limit = np.abs(rhs).max()
        while previous > 0:
            residual = residual - step + matrix @ step
            if not (norm := np.abs(residual).max()) <= limit:
                return None
            step = precondition(residual)
            solution = solution + step
            # The last step is assumed to shrink the residual like the one before it.
            if norm * (norm / previous) <= reduction * initial:
                break
            previous, limit = norm, limit / 2
        return solution

    def _run_bicgstab(
        self, matrix: TransitionMatrix, rhs: Floats, reduction: float, transpose: bool, iterations: int
    ) -> tuple[Floats, bool]:
        shape, oriented = (len(rhs), len(rhs)), matrix.transpose() if transpose else matrix
        system = LinearOperator(shape, lambda vector: vector - oriented @ vector, dtype=float)
        inverse = LinearOperator(shape, self._get_preconditioner(matrix, transpose), dtype=float)
        # BiCGSTAB breaks down on a structured first residual, such as a unit vector or a constant.
        is_structured = transpose or np.count_nonzero(rhs) < len(rhs) / 2
        x0 = 1e-2 * np.sin(np.arange(len(rhs))) if is_structured else None
        # Its breakdown tests are absolute.
        norm = np.abs(rhs).max() or 1.0
        with np.errstate(all="ignore"):
            solution, info = bicgstab(system, rhs / norm, x0, rtol=reduction, maxiter=iterations, M=inverse)
        return solution * norm, info == 0

    def _get_preconditioner(self, matrix: TransitionMatrix, transpose: bool) -> Callable[[Floats], Floats]:
        if (factors := self._factors) is not None:
            return lambda vector: factors.solve(vector, "T" if transpose else "N")
        if self._deflation is None:
            row_sums: Floats = np.sum([term.sum(axis=1) for term in matrix.terms], axis=0)
            ones = (row_sums > 0).astype(float)
            count = ones.sum() or 1.0
            eigenvalue = (row_sums if ones.all() else matrix @ ones).sum() / count
            self._deflation = ones, eigenvalue / (1 - eigenvalue) / count if eigenvalue < 1 else 0.0
        ones, factor = self._deflation
        return lambda vector: vector + factor * (ones @ vector) * ones

    def _factorize(self, matrix: TransitionMatrix) -> None:
        system, tolerance = matrix.subtract_from_identity(), _DROP_TOLERANCES[self._drop_tolerance_index]
        try:
            # An M-matrix needs no pivoting. `fill_factor` bounds the memory on any graph.
            self._factors = spilu(system.tocsc(), drop_tol=tolerance, fill_factor=30, diag_pivot_thresh=0)
        except RuntimeError:
            self._factors = None


def solve_accurately(
    matrix: TransitionMatrix, rhs: Floats, solver: LinearSolver, transpose: bool = False
) -> Floats:
    """Solve x = rhs + P x, or x = rhs + x P with `transpose`, by iterative refinement."""
    solution, residual = np.zeros(len(rhs)), rhs
    for _ in range(5):
        solution += solver.solve(matrix, residual, 1e-10, transpose)
        residual = rhs + (matrix.transpose() if transpose else matrix) @ solution - solution
        if np.abs(residual).sum() <= 1e-9 * np.abs(rhs).sum() + 1e-13 * np.abs(solution).sum():
            return solution
    raise SolveError(
        "A linear system in the transition matrix did not converge. Use a smaller discount or a horizon."
    )
