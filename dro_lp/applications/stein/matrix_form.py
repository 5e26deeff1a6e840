"""One coordinate j of a graph Stein discrepancy in matrix form, solved by Clarabel's interior-point method.

The variables are the values g, the gradients G, and a difference quotient v for each edge (a, b) of length h:

    g_a − g_b = h v,   |v| ≤ c₂,   |v − G_e · (x_a − x_b) / h| ≤ c₃ h / 2   at both endpoints e

Without v the Taylor bounds are c₃ h² / 2, which is below rounding error on the short edges of a large sample.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from dro_lp.applications.stein.graph import CoordinateSolution, Multipliers, SteinGraph
from dro_lp.core.arrays import Floats, divide_or_zero
from dro_lp.core.deadline import Deadline
from dro_lp.solvers.clarabel_solver import ClarabelBackend
from dro_lp.solvers.program import LinearProgram

# The dual bound sums the residuals of all columns, so each must be far below the certificate's tolerance.
_SETTINGS = {
    "direct_solve_method": "qdldl",
    "equilibrate_enable": False,
    "static_regularization_constant": 1e-10,
    "tol_feas": 1e-12,
    "tol_gap_abs": 1e-12,
    "tol_gap_rel": 1e-9,
}


def solve_coordinate(graph: SteinGraph, j: int, deadline: Deadline) -> CoordinateSolution:
    """Return Clarabel's last iterate, which the caller must certify."""
    (point_count, dimension), (c1, c2, c3) = graph.points.shape, graph.factors
    a, b = graph.edges.T
    step = graph.points[a] - graph.points[b]
    h = abs(step).sum(axis=1)
    faces = np.array([graph.lower[j], graph.upper[j]])
    t = graph.points[:, [j]] - faces[np.isfinite(faces)]
    column_count = point_count * (1 + dimension) + len(h)
    g, flat_gradient, v = np.split(np.arange(column_count), [point_count, column_count - len(h)])
    gradient = flat_gradient.reshape(point_count, dimension)

    def build_rows(*terms: tuple[ArrayLike, ArrayLike]) -> sparse.csr_array:
        """Each term is its columns and its coefficients, which broadcast to one entry a row."""
        arrays = np.broadcast_arrays(*(part for term in terms for part in term))
        columns, coefficients = (np.stack(arrays[start::2], -1).ravel() for start in (0, 1))
        offsets = np.arange(0, len(columns) + 1, len(terms))
        return sparse.csr_array((coefficients, columns, offsets), (len(offsets) - 1, column_count))

    directional = [(gradient[graph.edges, k], -(step[:, k] / h)[:, None]) for k in range(dimension)]
    matrices, row_bounds = zip(
        (build_rows((a, 1.0), (b, -1.0), (v, -h)), np.zeros(len(h))),
        (build_rows((v[:, None], 1.0), *directional), np.repeat(c3 * h / 2, 2)),
        (build_rows((gradient[a], 1.0), (gradient[b], -1.0)), np.repeat(c3 * h, dimension)),
        (build_rows((g[:, None], 1.0), (gradient[:, [j]], -t)), c3 * t.ravel() ** 2 / 2),
        strict=True,
    )
    face_distance = abs(t).min(axis=1, initial=np.inf)
    cost, column_bound = np.zeros(column_count), np.full(column_count, c2)
    cost[g], cost[gradient[:, j]] = graph.weights * graph.scores[:, j], graph.weights
    column_bound[g] = np.minimum(c1, c2 * face_distance)
    column_bound[np.delete(gradient, j, axis=1)] = np.minimum(c2, c3 * face_distance)[:, None]

    column_bound[v] = np.minimum(c2, 4 * c1 / h)  # The second bound is redundant, and gives v its scale.

    x, duals = _maximize(cost, sparse.vstack(matrices), np.concatenate(row_bounds), column_bound, deadline)
    difference, taylor, smoothness, face = np.split(
        duals, np.cumsum([len(bound) for bound in row_bounds[:-1]])
    )
    multipliers = Multipliers(
        difference, taylor.reshape(-1, 2) / h[:, None], smoothness.reshape(step.shape), face.reshape(t.shape)
    )
    return CoordinateSolution(float(cost @ x), x[g], x[gradient], multipliers)


def _maximize(
    cost: Floats, matrix: sparse.csr_array, row_bound: Floats, column_bound: Floats, deadline: Deadline
) -> tuple[Floats, Floats]:
    """Maximise cost · x for |matrix · x| ≤ row_bound and |x| ≤ column_bound. Returns x and the rows' duals.

    Each variable and each row is measured against its largest possible magnitude.
    """
    max_activity: Floats = abs(matrix) @ column_bound
    row_scale, cost_unit = divide_or_zero(np.ones(len(row_bound)), max_activity), abs(cost) @ column_bound
    scaled_matrix = sparse.diags_array(row_scale) @ matrix @ sparse.diags_array(column_bound)
    bound, ones = np.where(max_activity > 0, np.minimum(row_bound * row_scale, 2), 2), np.ones(len(cost))
    program = LinearProgram.from_matrix(
        -cost * column_bound / cost_unit, scaled_matrix, -bound, bound, lower=-ones, upper=ones
    )
    solution, _ = ClarabelBackend(_SETTINGS).solve_with_cones(program, deadline.get_remaining_seconds())
    assert solution.duals is not None
    return column_bound * solution.values, -cost_unit * row_scale * solution.duals
