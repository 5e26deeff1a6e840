"""The certificate of a worst case over a moment set on a box.

With `δ = ξ − mean` and the covariance Σ, any vector q and any matrix `Q ⪰ 0` give the upper bound

    max_δ (loss − q·δ − δᵀQδ) + √(γ₁ qᵀΣq) + γ₂ ⟨Q, Σ⟩

whose maximum over the box is a bounded least-squares problem for each affine piece.
"""

import numpy as np
from scipy.optimize import lsq_linear

from dro_lp.ambiguity.moments.moment_set import MomentSet
from dro_lp.ambiguity.supports import Box
from dro_lp.core.arrays import Floats
from dro_lp.core.verification import TOLERANCE, Check
from dro_lp.modeling.certificate.bounds import Certificate, certify_value
from dro_lp.modeling.certificate.numeric_loss import (
    convexify_loss,
    evaluate_loss,
    tabulate_pieces,
)
from dro_lp.modeling.certificate.parser import Sum
from dro_lp.modeling.worst_case_solution import WorstCaseSolution

# Q gains this multiple of the inverse covariance, relative to the loss's slopes, so that it is definite.
_REGULARIZATION = 1e-9


def certify_moment_solution(
    moments: MomentSet, loss: Sum, level: float | None, solution: WorstCaseSolution
) -> Certificate:
    assert isinstance(moments.support, Box)
    slopes, constants = tabulate_pieces(convexify_loss(loss), len(moments.mean))
    values = constants + slopes @ moments.mean
    if level is not None:
        threshold = np.nan if solution.threshold is None else solution.threshold
        slopes = np.vstack((0 * slopes[0], slopes / (1 - level)))
        values = threshold + np.append(0, values - threshold) / (1 - level)
    lower, upper = moments.support.lower - moments.mean, moments.support.upper - moments.mean
    deviations = solution.points - moments.mean
    if moments.covariance is None:
        root = np.diag(upper - lower + 1e-300)
        residuals = slopes - solution.duals[0]
        upper_bound = float((values + np.maximum(residuals * lower, residuals * upper).sum(axis=1)).max())
    else:
        units = np.sqrt(moments.covariance.diagonal())
        variances, axes = np.linalg.eigh(moments.covariance / np.outer(units, units))
        root = units[:, None] * axes * np.sqrt(variances)
        upper_bound = _bound_by_quadratic(moments, root, slopes, values, (lower, upper), *solution.duals)
    overshoots = deviations - np.clip(deviations, lower, upper)
    z, outside = (np.linalg.solve(root, vectors.T).T for vectors in (deviations, overshoots))
    shift = np.linalg.norm(solution.weights @ z) - moments.gamma_1**0.5
    tolerance = TOLERANCE + 1e-13 * float(abs(np.linalg.solve(root, moments.mean))[upper > lower].sum())
    distance = float(solution.weights @ abs(outside).sum(axis=1))
    membership = [Check("the distribution lies in the support", distance, tolerance)]
    membership.append(Check("the mean matches", max(float(shift), 0), tolerance))
    if moments.covariance is not None:
        excess = np.linalg.eigvalsh(z.T @ (solution.weights[:, None] * z)) / moments.gamma_2 - 1
        residual = abs(excess).max() if moments.is_exact else max(excess.max(), 0)
        membership.append(Check("the covariance matches", float(residual), tolerance))
    losses, magnitudes = evaluate_loss(loss, solution.points)
    return certify_value(
        solution.value,
        losses,
        magnitudes,
        solution.weights,
        level,
        upper_bound=upper_bound,
        # The conic solve is accurate relative to the change of the loss over one standard deviation.
        sensitivity=float(abs(slopes @ root).max()),
        membership=membership,
    )


def _bound_by_quadratic(
    moments: MomentSet,
    root: Floats,
    slopes: Floats,
    values: Floats,
    bounds: tuple[Floats, Floats],
    linear: Floats,
    quadratic: Floats,
) -> float:
    """`root · rootᵀ` is the covariance, and piece p is `values[p] + slopes[p] · δ`."""
    curvatures, axes = np.linalg.eigh(root.T @ quadratic @ root)
    curvatures = np.maximum(curvatures, 0) + _REGULARIZATION * abs(slopes @ root).max() + 1e-300
    scale = curvatures.max()
    # δᵀQδ = scale · ‖factor · δ / units‖²
    units = np.linalg.norm(root, axis=1)
    factor = np.sqrt(curvatures / scale)[:, None] * (axes.T @ np.linalg.inv(root)) * units
    lower, upper = bounds[0] / units, np.maximum(bounds[1] / units, bounds[0] / units + 1e-14)
    maxima = []
    for slope, value in zip((slopes - linear) * units / scale, values, strict=True):
        target = np.linalg.solve(factor.T, slope / 2)
        point = lsq_linear(factor, target, (lower, upper), method="bvls", tol=1e-15).x
        maxima.append(value + scale * (slope @ point - np.sum((factor @ point) ** 2)))
    mean_term = moments.gamma_1**0.5 * np.linalg.norm(linear @ root)
    return float(max(maxima) + mean_term + moments.gamma_2 * curvatures.sum())
