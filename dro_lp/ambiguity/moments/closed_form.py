"""The maximum expectation over a moment set, by a specialised interior-point method.

The dual has few variables, however many points there are:

    min targets · y   s.t.   features_k · y ≥ loss_k,   Σ_j y_j B_j ⪰ 0

The matrix inequality holds Q ⪰ 0 and ‖q‖ ≤ t of a Delage-Ye set, and is absent for exact moments. The method
is Mehrotra's predictor-corrector, with the search direction of Helmberg, Kojima and Monteiro.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from dro_lp.ambiguity.moments.standardization import StandardMoments, make_empty_set_error
from dro_lp.core.arrays import Floats
from dro_lp.core.errors import SolveError
from dro_lp.transport.plan import Optimum

_MAX_STEPS = 200
# For the duality gap and the moment residuals: the target, and the maximum accepted after a stall.
_TARGET_ERROR, _MAX_ERROR = 1e-11, 1e-8
_MIN_SINGULAR_VALUE, _MIN_SCALE = 1e-10, 1e-13
_MAX_LOSS_RATIO = 1e5


class _Iterate(NamedTuple):
    """The dual variables y with their slacks and matrix, and the complementary primal variables."""

    y: Floats
    slack: Floats
    matrix: Floats
    weight: Floats
    psd_slack: Floats

    def compute_gap(self) -> float:
        return float(self.weight.dot(self.slack) + np.vdot(self.psd_slack, self.matrix))


def maximize_expectation(moments: StandardMoments, loss: Floats) -> Optimum:
    optimum = _solve_conic_dual(moments, loss)
    # Rounding errors are relative to the largest loss. Raising very low losses gives a relaxation that has
    # smaller errors, and is exact if those points still get no weight.
    floor = -_MAX_LOSS_RATIO * (optimum.distribution @ np.abs(loss))
    if loss.min() < 2 * floor < 0 and not optimum.distribution[loss < floor].any():
        refined = maximize_expectation(moments, np.maximum(loss, floor))
        if not refined.distribution[loss < floor].any():
            return refined
    return optimum


def _solve_conic_dual(moments: StandardMoments, loss: Floats) -> Optimum:
    loss_unit = np.abs(loss).max()
    unit_loss = loss / (loss_unit or 1.0)
    rows, targets, matrices, y = _build_conic_dual(moments)
    # On some supports the moments are linearly dependent. Then y is restricted to the row space.
    triangle = np.linalg.qr(np.vstack((rows, matrices.reshape(len(y), -1).T)), "r")
    unit = np.maximum(np.linalg.norm(triangle, axis=0), 1)
    _, singular_values, directions = np.linalg.svd(triangle / unit, full_matrices=False)
    directions = directions[singular_values > _MIN_SINGULAR_VALUE]
    if np.abs(targets / unit @ directions.T @ directions - targets / unit).max() > _MAX_ERROR:
        raise make_empty_set_error()
    basis = np.diag(1 / unit) if len(directions) == len(y) else directions / unit
    rows, targets, matrices = rows @ basis.T, basis @ targets, np.tensordot(basis, matrices, 1)
    y = basis @ (y * unit**2)
    # The dual starts feasible and stays feasible. The primal starts well inside its cone.
    slack, psd_slack = rows @ y - unit_loss, 10 * max(1, moments.moment_bound) * np.eye(matrices.shape[1])
    best = _iterate_to_optimum(
        _Iterate(y, slack, np.tensordot(y, matrices, 1), 10 / slack, psd_slack),
        rows,
        targets,
        matrices,
        unit_loss,
    )
    distribution = _drop_negligible_weights(best.weight, moments, unit_loss)
    multipliers = loss_unit * (best.y @ basis)[1 : 1 + moments.features.shape[1]]
    return Optimum(float(distribution @ loss), distribution, multipliers)


def _build_conic_dual(moments: StandardMoments) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the rows, the objective, the matrices B and a strictly feasible y = (η, q, Q, t)."""
    dimension, has_ellipsoid = moments.dimension, moments.shift_bound > 0
    rows = np.column_stack(
        (np.ones(moments.size), moments.features, np.zeros((moments.size, int(has_ellipsoid))))
    )
    targets = np.concatenate(([1], moments.targets, [moments.shift_bound] * has_ellipsoid))
    order = 0 if moments.is_exact else dimension + (dimension + 1) * has_ellipsoid
    matrices, start = np.zeros((len(targets), order, order)), np.zeros(len(targets))
    start[0] = 2
    for j, (a, b) in enumerate(moments.pairs if order else [], 1 + dimension):
        matrices[j, a, b] = matrices[j, b, a] = 1 if a == b else 0.5
        start[j] = a == b
    if has_ellipsoid:
        # ‖q‖ ≤ t if and only if [[t I, q], [qᵀ, t]] is positive semidefinite.
        for a in range(dimension):
            matrices[1 + a, dimension + a, -1] = matrices[1 + a, -1, dimension + a] = 1
        matrices[-1, dimension:, dimension:] = np.eye(dimension + 1)
        start[-1] = 1
    return rows, targets, matrices, start


def _iterate_to_optimum(
    point: _Iterate, rows: Floats, targets: Floats, matrices: Floats, loss: Floats
) -> _Iterate:
    flat_matrices, magnitudes, min_loss = matrices.reshape(len(matrices), -1), np.abs(loss), loss.min()
    best, min_error = point, np.inf
    for _ in range(_MAX_STEPS):
        if targets.dot(point.y) < min_loss - 1e-3:
            raise make_empty_set_error()
        residual, gap = (
            targets - point.weight.dot(rows) - flat_matrices.dot(point.psd_slack.ravel()),
            point.compute_gap(),
        )
        error = max(gap, np.abs(residual).max(), abs(residual.dot(point.y)))
        if error < max(min_error, _TARGET_ERROR):
            best, min_error = point, error
        # An outlying loss may get no weight, so the target is relative to the losses that do.
        scale = max(point.weight.dot(magnitudes), _MIN_SCALE)
        if (
            error <= _TARGET_ERROR and gap <= _TARGET_ERROR * scale
        ) or not _TARGET_ERROR * _MIN_SCALE < gap < 1e30:
            break
        try:
            point = _take_newton_step(point, gap, rows, matrices, residual)
        except np.linalg.LinAlgError:
            break
    if not min_error <= _MAX_ERROR:
        raise SolveError(
            f'The interior-point method stalled at an error of {min_error:.0e}. Use method="primal".'
        )
    return best


def _take_newton_step(
    point: _Iterate, gap: float, rows: Floats, matrices: Floats, residual: Floats
) -> _Iterate:
    # Small problems are dominated by call overhead, so this uses LAPACK and `dot` directly.
    matrix_root, slack_root = _invert_cholesky(point.matrix), _invert_cholesky(point.psd_slack)
    inverse, ratio = matrix_root.T.dot(matrix_root), point.weight / point.slack
    flat = matrices.reshape(len(matrices), -1)
    system = (rows.T * ratio).dot(rows) + flat.dot(
        (point.psd_slack @ matrices @ inverse).reshape(flat.shape).T
    )
    # Near a degenerate optimum the system is singular, so its diagonal is regularised.
    unit = np.sqrt(system.diagonal()) + 1e-150
    system /= unit[:, None] * unit
    system.flat[:: len(unit) + 1] += 1e-14
    factors, pivots, is_singular = lapack.dgetrf(system)
    if is_singular:
        raise np.linalg.LinAlgError

    def solve_direction(weight_rhs: Floats, psd_rhs: Floats, round_count: int) -> _Iterate:
        """Rounds after the first are iterative refinement."""
        y, weight, psd_slack = np.zeros(len(unit)), weight_rhs, psd_rhs
        for _ in range(round_count):
            y += (
                lapack.dgetrs(
                    factors, pivots, (weight.dot(rows) + flat.dot(psd_slack.ravel()) - residual) / unit
                )[0]
                / unit
            )
            slack, matrix = rows.dot(y), y.dot(flat).reshape(inverse.shape)
            weight, psd_slack = weight_rhs - ratio * slack, psd_rhs - point.psd_slack.dot(matrix).dot(inverse)
        return _Iterate(y, slack, matrix, weight, (psd_slack + psd_slack.T) / 2)

    def advance(step: _Iterate, fraction: float) -> _Iterate:
        """Take the full step, or `fraction` of the distance to the boundary of the cones."""
        dual = fraction / max(
            fraction, -(step.slack / point.slack).min(), -_compute_min_eigenvalue(matrix_root, step.matrix)
        )
        primal = fraction / max(
            fraction,
            -(step.weight / point.weight).min(),
            -_compute_min_eigenvalue(slack_root, step.psd_slack),
        )
        return _Iterate(
            point.y + dual * step.y,
            point.slack + dual * step.slack,
            point.matrix + dual * step.matrix,
            point.weight + primal * step.weight,
            point.psd_slack + primal * step.psd_slack,
        )

    predictor = solve_direction(-point.weight, -point.psd_slack, 1)
    barrier = max(0.01, advance(predictor, 1).compute_gap() / gap) ** 2 * gap / (len(rows) + len(inverse))
    weight_rhs = (barrier - predictor.weight * predictor.slack) / point.slack - point.weight
    psd_rhs = barrier * inverse - predictor.psd_slack.dot(predictor.matrix).dot(inverse) - point.psd_slack
    return advance(solve_direction(weight_rhs, psd_rhs, 2), 0.98)


def _invert_cholesky(matrix: Floats) -> Floats:
    """Return the inverse of the lower Cholesky factor."""
    if not len(matrix):
        return matrix
    factor, is_indefinite = lapack.dpotrf(matrix, lower=True)
    if is_indefinite:
        raise np.linalg.LinAlgError
    return lapack.dtrtri(factor, lower=True)[0]


def _compute_min_eigenvalue(root: Floats, matrix: Floats) -> float:
    """Return the minimum eigenvalue of `root · matrix · rootᵀ`; 0 for an empty matrix."""
    return lapack.dsyev(root.dot(matrix).dot(root.T), compute_v=False)[0][0] if len(root) else 0.0


def _drop_negligible_weights(weights: Floats, moments: StandardMoments, loss: Floats) -> Floats:
    """An interior point is dense. Zero the weights whose total effect on moments and value is negligible."""
    relative_loss = np.abs(loss) / max(weights @ np.abs(loss), _MIN_SCALE)
    effect = weights * (1 + (moments.points**2).sum(axis=1) + relative_loss)
    order = np.argsort(effect)
    distribution = weights.copy()
    distribution[order[np.cumsum(effect[order]) < 1e-9]] = 0
    return distribution / distribution.sum()
