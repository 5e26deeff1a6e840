"""The worst distribution of a numeric loss `max_p a_p·z + b_p` over a moment set on a box.

In standard coordinates z, piece p gets the mass `q_p` at the point `m_p / q_p`:

    max Σ_p a_p·m_p + b_p q_p
    Σ_p q_p = 1,   ‖Σ_p m_p‖ ≤ √γ₁,   Σ_p m_p m_pᵀ / q_p ⪯ γ₂ I,   m_p / q_p in the box

By a Schur complement, the matrix inequality is `[[γ₂ I, M], [Mᵀ, diag(q)]] ⪰ 0`. A set without a covariance
has no such constraint. An exact covariance is then reached by a mean-preserving spread, which does not lower
a convex loss.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dro_lp.ambiguity.moments.moment_set import MomentSet
from dro_lp.ambiguity.supports import Box
from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError
from dro_lp.solvers.clarabel_solver import Cones, solve_conic_program
from dro_lp.solvers.time_limit import get_deadline

# In standard deviations: where an infinite bound is truncated for a spread.
_FAR = 1e12


@dataclass(frozen=True, eq=False)
class MomentProgram:
    """`ξ − mean = factor · z`. `lower` and `upper` bound `ξ − mean`. `gamma_2` is None for a mean alone."""

    factor: Floats
    lower: Floats
    upper: Floats
    gamma_1: float
    gamma_2: float | None
    has_exact_covariance: bool

    @classmethod
    def from_set(cls, moments: MomentSet) -> MomentProgram:
        assert isinstance(moments.support, Box)
        lower, upper = moments.support.lower - moments.mean, moments.support.upper - moments.mean
        if moments.covariance is None:
            if np.isinf([lower, upper]).any():
                raise InputError(
                    "Expected a bounded Box for a MomentSet with only a mean. Pass bounds or a covariance."
                )
            return cls(np.diag(np.where(upper > lower, upper - lower, 1)), lower, upper, 0.0, None, False)
        if moments.is_exact and len(lower) > 1 and np.isfinite([lower, upper]).any():
            raise InputError(
                "An exact covariance on a bounded Box has no tractable worst case in several dimensions. "
                "Pass gamma_2=1, which makes the covariance an upper bound, or use dro.Box()."
            )
        try:
            factor = np.linalg.cholesky(moments.covariance)
        except np.linalg.LinAlgError:
            raise InputError(
                "Expected a positive definite covariance on a Box. Drop a redundant coordinate."
            ) from None
        if moments.is_exact and len(lower) == 1 and np.isfinite([lower, upper]).any():
            largest = float(np.minimum(-lower, _FAR * factor[0])[0] * np.minimum(upper, _FAR * factor[0])[0])
            if largest < factor[0, 0] ** 2 * (1 - 1e-12):
                raise InputError(
                    f"The MomentSet is empty: expected a variance of at most {largest:g} on this Box, got "
                    f"{factor[0, 0] ** 2:g}."
                )
        return cls(factor, lower, upper, moments.gamma_1, moments.gamma_2, moments.is_exact)

    def maximize(self, slopes: Floats, intercepts: Floats) -> tuple[Floats, Floats, tuple[Floats, Floats]]:
        """Return the atoms, measured from the mean, and their weights; and the dual witness.

        That is the vector and the matrix of a quadratic in `ξ − mean` whose shift majorises the loss.
        """
        (piece_count, dimension), gains = slopes.shape, slopes @ self.factor
        intercepts = intercepts - intercepts.max()
        unit = abs(gains).max() or 1.0
        blocks, cones = self._build_constraints(piece_count)
        matrix, rhs = sparse.vstack([rows for rows, _ in blocks]), np.concatenate([b for _, b in blocks])
        cost = -np.column_stack((intercepts, gains)).ravel() / unit
        solution = solve_conic_program(cost, matrix, rhs, cones, deadline=get_deadline())
        values = solution.values.reshape(piece_count, 1 + dimension)
        values = values[values[:, 0] > 0]
        atoms = np.clip(values[:, 1:] / values[:, :1] @ self.factor.T, self.lower, self.upper)
        duals = np.split(unit * solution.duals, np.cumsum([len(b) for _, b in blocks]))
        inverse, quadratic = np.linalg.inv(self.factor), np.zeros((dimension, dimension))
        if self.gamma_2 is not None:
            rows, columns = np.tril_indices(dimension)
            entries: Floats = duals[4][: len(rows)] / np.where(rows == columns, 1, 2**0.5)
            quadratic[rows, columns] = quadratic[columns, rows] = entries
        linear = duals[3][1:] if self.gamma_1 else duals[1]
        return atoms, values[:, 0] / values[:, 0].sum(), (inverse.T @ linear, inverse.T @ quadratic @ inverse)

    def _build_constraints(self, piece_count: int) -> tuple[list[tuple[sparse.sparray, Floats]], Cones]:
        """Return the blocks (A, b) of `b − A x` in the cones, where x lists (q_p, m_p) for each piece."""
        dimension, ones = len(self.factor), sparse.csr_array(np.ones((1, piece_count)))
        identity, width = np.eye(1 + dimension), piece_count * (1 + dimension)
        empty = sparse.csr_array((0, width)), np.zeros(0)
        total = sparse.kron(ones, identity, "csr")
        bounds, normals = np.concatenate((self.upper, -self.lower)), np.vstack((self.factor, -self.factor))
        faces = np.column_stack((-bounds, normals))[np.isfinite(bounds)]
        faces = np.vstack((-identity[:1], faces / np.linalg.norm(faces, axis=1, keepdims=True)))
        in_box = sparse.kron(sparse.eye_array(piece_count), faces, "csr")
        mean_is_exact, mean_is_near = (total[1:], np.zeros(dimension)), empty
        if self.gamma_1:
            shift = sparse.kron(ones, identity - np.diag(identity[0]), "csr")
            mean_is_exact, mean_is_near = empty, (shift, self.gamma_1**0.5 * identity[0])
        second_moment, order = empty, dimension + piece_count
        if self.gamma_2 is not None:
            # Clarabel lists the upper triangle by columns, with a factor √2 off the diagonal.
            columns, rows = np.tril_indices(order)
            entries = np.flatnonzero((columns >= dimension) & ((rows < dimension) | (rows == columns)))
            is_diagonal = rows[entries] == columns[entries]
            offsets = np.where(is_diagonal, 0, 1 + rows[entries])
            variables = (columns[entries] - dimension) * (1 + dimension) + offsets
            factors = -np.where(is_diagonal, 1, 2**0.5)
            matrix = sparse.csr_array((factors, (entries, variables)), (len(rows), width))
            second_moment = matrix, self.gamma_2 * ((rows == columns) & (rows < dimension))
        cones = Cones(
            zero=1 + len(mean_is_exact[1]),
            nonnegative=in_box.shape[0],
            second_order=[1 + dimension] if self.gamma_1 else [],
            semidefinite=[] if self.gamma_2 is None else [order],
        )
        total_is_one, is_in_box = (total[:1], np.ones(1)), (in_box, np.zeros(in_box.shape[0]))
        return [total_is_one, mean_is_exact, is_in_box, mean_is_near, second_moment], cones

    def match_covariance(self, atoms: Floats, weights: Floats) -> tuple[Floats, Floats, bool]:
        """Spread the distribution to the exact covariance. The flag says whether that is attained."""
        z = np.linalg.solve(self.factor, atoms.T).T
        deficits, axes = np.linalg.eigh(np.eye(len(self.factor)) - z.T @ (weights[:, None] * z))
        if not self.has_exact_covariance or deficits.max() < 1e-7:
            return atoms, weights, True
        if np.isinf(np.append(self.lower, self.upper)).all():
            steps = (self.factor @ axes * np.sqrt(len(axes) * np.maximum(deficits, 0))).T
            spread = atoms[:, None] + np.vstack((steps, -steps))
            return spread.reshape(-1, len(axes)), np.repeat(weights, 2 * len(axes)) / (2 * len(axes)), True
        deviation = self.factor[0, 0]
        left, right = min(-self.lower[0] / deviation, _FAR), min(self.upper[0] / deviation, _FAR)
        share = min(deficits[0] / (left * right - 1 + deficits[0]), 1)
        weights = np.append((1 - share) * weights, share * np.array([right, left]) / (left + right))
        ends = deviation * np.array([[-left], [right]])
        return np.vstack((atoms, ends)), weights, max(left, right) < _FAR
