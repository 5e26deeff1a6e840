"""The graph Stein discrepancy (Gorham and Mackey, 2015), as one LP for each coordinate j of a test function.

With g_i its value at the point x_i, G_i its gradient there, and h = ‖x_a − x_b‖₁ on each edge (a, b):

    max  Σ_i w_i (g_i · score_j(x_i) + G_ij)
    s.t. |g_i| ≤ c₁,   |G_ik| ≤ c₂
         |g_a − g_b| ≤ c₂ h,   |G_ak − G_bk| ≤ c₃ h
         |g_a − g_b − G_e · (x_a − x_b)| ≤ c₃ h² / 2        at both endpoints e

The function vanishes on each finite face x_j = f. With the distance t = x_ij − f:

         |g_i| ≤ c₂ |t|,   |G_ik| ≤ c₃ |t| for k ≠ j,   |g_i − G_ij t| ≤ c₃ t² / 2

The discrepancy is the sum of the coordinates' optima.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.expr import NumericValue

from dro_lp.applications.stein.graph import CoordinateSolution, Multipliers, SteinGraph
from dro_lp.core.arrays import Floats
from dro_lp.solvers.expressions import dot, get_values, pause_garbage_collection

type Range = tuple[float, NumericValue, float]


@pause_garbage_collection()
def build_stein_model(graph: SteinGraph, coordinates: Iterable[int]) -> pyo.ConcreteModel:
    model = pyo.ConcreteModel("Graph Stein discrepancy", doc="maximise the mean of the Stein operator")
    point_count, dimension = graph.points.shape
    model.points = pyo.Set(initialize=range(point_count), doc="the distinct samples")
    model.axes = pyo.Set(initialize=range(dimension), doc="the coordinates of a sample")
    model.edges = pyo.Set(initialize=list(map(tuple, graph.edges.tolist())), dimen=2, doc="the graph")
    model.part = pyo.Block(list(coordinates), doc="one coordinate of the test function")
    means = [_add_coordinate(part, graph, j) for j, part in model.part.items()]
    model.discrepancy = pyo.Objective(expr=sum(means), sense=pyo.maximize, doc="Σ_i w_i (g_i score_i + G_ij)")
    return model


def _add_coordinate(part: BlockData, graph: SteinGraph, j: int) -> NumericValue:
    model, x, (c1, c2, c3) = part.model(), graph.points.tolist(), graph.factors
    faces = {"lower": float(graph.lower[j]), "upper": float(graph.upper[j])}
    finite_faces = [name for name, face in faces.items() if math.isfinite(face)]
    face_distance = [min(abs(point[j] - face) for face in faces.values()) for point in x]
    step = {(a, b): [p - q for p, q in zip(x[a], x[b], strict=True)] for a, b in model.edges}
    h = {edge: sum(map(abs, displacement)) for edge, displacement in step.items()}

    def bound_g(_: BlockData, i: int) -> tuple[float, float]:
        bound = min(c1, c2 * face_distance[i])
        return -bound, bound

    def bound_gradient(_: BlockData, i: int, k: int) -> tuple[float, float]:
        bound = c2 if k == j else min(c2, c3 * face_distance[i])
        return -bound, bound

    def bound_magnitude(body: NumericValue, bound: float) -> Range:
        return -bound, body, bound

    part.g = g = pyo.Var(model.points, bounds=bound_g, doc="the test function at each point")
    part.gradient = pyo.Var(model.points, model.axes, bounds=bound_gradient, doc="its gradient G")
    G = [[part.gradient[i, k] for k in model.axes] for i in model.points]

    @part.Constraint(model.edges, doc="|g_a − g_b| ≤ c₂ h")
    def value_is_smooth(_: BlockData, a: int, b: int) -> Range:
        return bound_magnitude(g[a] - g[b], c2 * h[a, b])

    @part.Constraint(model.edges, model.axes, doc="|G_ak − G_bk| ≤ c₃ h")
    def gradient_is_smooth(_: BlockData, a: int, b: int, k: int) -> Range:
        return bound_magnitude(G[a][k] - G[b][k], c3 * h[a, b])

    @part.Constraint(model.edges, [0, 1], doc="|g_b − g_a + G_e · (x_a − x_b)| ≤ c₃ h² / 2")
    def taylor(_: BlockData, a: int, b: int, endpoint: int) -> Range:
        remainder = dot([-1, 1, *step[a, b]], [g[a], g[b], *G[b if endpoint else a]])
        return bound_magnitude(remainder, c3 * h[a, b] ** 2 / 2)

    @part.Constraint(model.points, finite_faces, doc="|g_i − G_ij t| ≤ c₃ t² / 2")
    def vanishes(_: BlockData, i: int, face: str) -> Range:
        t = x[i][j] - faces[face]
        return bound_magnitude(g[i] - t * G[i][j], c3 * t**2 / 2)

    return dot(graph.weights * graph.scores[:, j], g.values()) + dot(graph.weights, [row[j] for row in G])


def decode_coordinate(
    part: BlockData, value: float, get_duals: Callable[[pyo.Constraint], Floats]
) -> CoordinateSolution:
    """Read one coordinate's test function and multipliers from a solved model."""
    point_count, dimension = len(part.g), len(part.model().axes)
    taylor = -get_duals(part.taylor).reshape(-1, 2)
    multipliers = Multipliers(
        difference=get_duals(part.value_is_smooth) + taylor.sum(axis=1),
        taylor=taylor,
        gradient=get_duals(part.gradient_is_smooth).reshape(-1, dimension),
        face=get_duals(part.vanishes).reshape(point_count, -1),
    )
    gradient = np.reshape(get_values(part.gradient.values()), (point_count, dimension))
    return CoordinateSolution(value, get_values(part.g.values()), gradient, multipliers)
