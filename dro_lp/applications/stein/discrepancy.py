"""The distance from a sample to a density that is known only through its score."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyomo.core as pyo
from numpy.typing import ArrayLike

from dro_lp.ambiguity.supports import Box
from dro_lp.applications.stein import formulation, matrix_form
from dro_lp.applications.stein.certificate import RawSamples, certify
from dro_lp.applications.stein.graph import CoordinateSolution, SteinGraph
from dro_lp.applications.stein.spanner import build_greedy_spanner
from dro_lp.core import validation
from dro_lp.core.arrays import Floats, Ints, sum_by_group
from dro_lp.core.errors import InputError, SolveError
from dro_lp.core.limits import MAX_LP_COEFFICIENTS
from dro_lp.core.points import read_points
from dro_lp.core.progress import track_progress
from dro_lp.core.report import Report
from dro_lp.core.verification import TOLERANCE, Check, Verification, compare_methods, require_checks
from dro_lp.solvers.config import SolverConfig, SolverLike, SolverOptions

# The greedy spanner holds a distance for each pair of points.
MAX_SPANNER_POINTS = 5_000
_SIZE_HINT = "Thin the sample."
# Up to this many points, "auto" takes the LP, whose vertex solution is exact.
_INTERIOR_POINT_THRESHOLD = 5
# Up to this many points, verify() solves the LP too.
_LP_THRESHOLD = 1_000
_METHOD_NAMES = {"interior_point": "interior-point method", "lp": "LP"}


@dataclass(frozen=True, eq=False, repr=False)
class SteinResult(Report):
    """A certified Stein discrepancy, and the test function that attains it.

    Attributes
    ----------
    value : float
    parts : ndarray of shape (dimension,)
        Each coordinate's part of `value`.
    points : ndarray of shape (point_count, dimension)
        The distinct samples, sorted.
    g : ndarray of shape (point_count, dimension)
        The test function at each point.
    gradient : ndarray of shape (point_count, dimension, dimension)
        `gradient[i, j]` is the gradient of the test function's coordinate j at point i.
    method : {"interior_point", "lp"}
    """

    value: float
    parts: Floats
    points: Floats
    g: Floats
    gradient: Floats
    method: str

    def __float__(self) -> float:
        return self.value

    def sections(self) -> Sequence[str]:
        count, method = len(self.points), _METHOD_NAMES[self.method]
        return [f"Graph Stein discrepancy: {self.value:.8g}, on {count:,} distinct points, by the {method}."]


class SteinDiscrepancy:
    """Gorham and Mackey's graph Stein discrepancy between `samples` and a density p.

    Parameters
    ----------
    samples : array-like of shape (sample_count,) or (sample_count, dimension)
        Equal samples are merged.
    score : callable or array-like
        ∇ log p, as a function of one sample or as an array with the shape of `samples`.
    support : Box, optional
        Where p is positive. The default is the whole space.
    weights : array-like of shape (sample_count,), optional
        The samples' probabilities. The default is uniform.
    graph : {"spanner", "complete"}
        The edges on which the test function's smoothness is enforced.
    factors : sequence of 3 floats
        Bounds on the test function, its gradient, and the gradient's Lipschitz constant.

    Examples
    --------
    >>> round(dro.SteinDiscrepancy([3], score=lambda x: -x).solve().value, 6)
    4.0
    """

    def __init__(
        self,
        samples: ArrayLike,
        score: Callable[..., ArrayLike] | ArrayLike,
        *,
        support: Box | None = None,
        weights: ArrayLike | None = None,
        graph: str = "spanner",
        factors: Sequence[float] = (1, 1, 1),
    ) -> None:
        (points, layout), row_index = read_points("samples", samples), validation.get_row_index(samples)
        probabilities = validation.validate_probabilities("weights", weights, len(points), row_index)
        if support is not None and (not isinstance(support, Box) or support.categories):
            raise InputError(
                f"Expected support to be a dro.Box without categories, or None, got {support!r}."
            )
        box = (support or Box()).bind(points, layout)
        bounds = validation.validate_array("factors", factors, ndim=[1], low=0)
        if len(bounds) != 3 or not bounds.all():
            raise InputError(f"Expected factors to be three positive numbers, got {factors!r}.")
        rows = np.flatnonzero(probabilities)
        distinct, point_index = np.unique(points[rows], axis=0, return_inverse=True)
        edges = _build_edges(distinct, validation.validate_choice("graph", graph, ("spanner", "complete")))
        if callable(score):
            scores = layout.align("score", [score(point) for point in layout.iterate_points(distinct)])[
                point_index
            ]
        else:
            scores = layout.align("score", validation.align_rows("score", score, row_index))
            if len(scores) != len(points):
                raise InputError(
                    f"score has {len(scores):,} rows. Pass one for each of {len(points):,} samples."
                )
            scores = scores[rows]
        self._samples = RawSamples(points[rows], probabilities[rows], scores, point_index)
        merged_weights = sum_by_group(point_index, probabilities[rows], len(distinct))
        weighted_scores = [
            sum_by_group(point_index, probabilities[rows] * s, len(distinct)) for s in scores.T
        ]
        mean_scores = np.column_stack(weighted_scores) / merged_weights[:, None]
        self._graph = SteinGraph(
            distinct, merged_weights, mean_scores, box.lower, box.upper, edges, tuple(bounds.tolist())
        )

    @property
    def edges(self) -> Ints:
        """The graph, of shape (edge_count, 2), as indices into the sorted distinct samples.

        Examples
        --------
        >>> dro.SteinDiscrepancy([0, 1, 2], score=lambda x: -x).edges.tolist()
        [[0, 1], [1, 2]]
        """
        return self._graph.edges

    def model(self) -> pyo.ConcreteModel:
        """Build the LP.

        Returns
        -------
        pyomo.core.ConcreteModel
            A model with a block `part[j]` for each coordinate of the test function.

        Examples
        --------
        >>> round(dro.solve(dro.SteinDiscrepancy([3], score=lambda x: -x).model()).objective, 6)
        4.0
        """
        dimension = self._graph.points.shape[1]
        _check_size(
            len(self.edges) * dimension, dimension, "Use solve, which takes one coordinate at a time."
        )
        return formulation.build_stein_model(self._graph, range(dimension))

    def solve(
        self,
        method: str = "auto",
        solver: SolverLike = "highs",
        *,
        time_limit: float | None = None,
        options: SolverOptions = None,
    ) -> SteinResult:
        """Compute the discrepancy, and certify it from the samples.

        Parameters
        ----------
        method : {"auto", "interior_point", "lp"}
            "auto" is Clarabel's interior-point method above 5 points. It is the LP if `solver` or
            `options` is given, or if the interior-point solution fails its certificate.
        solver, time_limit, options
            As in `dro_lp.solve`.

        Returns
        -------
        SteinResult

        Examples
        --------
        >>> dro.SteinDiscrepancy([3], score=lambda x: -x).solve("lp").g
        array([[-1.]])
        """
        validation.validate_choice("method", method, ("auto", *_METHOD_NAMES))
        config = SolverConfig(solver, time_limit, options)
        method, solutions, checks = self._solve_certified(method, config)
        require_checks(checks)
        values, g, gradient, _ = zip(*solutions, strict=True)
        points = self._graph.points
        return SteinResult(
            sum(values), np.array(values), points, np.stack(g, 1), np.stack(gradient, 1), method
        )

    def verify(
        self,
        model: pyo.ConcreteModel | None = None,
        solver: SolverLike = "highs",
        *,
        time_limit: float | None = None,
        options: SolverOptions = None,
    ) -> Verification:
        """Compare the methods, and show the certificate of each.

        Parameters
        ----------
        model : pyomo.core.ConcreteModel, optional
            A model of your own, whose optimum should equal the discrepancy.
        solver, time_limit, options
            As in `dro_lp.solve`.

        Returns
        -------
        Verification

        Examples
        --------
        >>> dro.SteinDiscrepancy([3], score=lambda x: -x).verify().ok
        True
        """
        config, notes = SolverConfig(solver, time_limit, options), list[str]()
        method, solutions, checks = self._solve_certified("auto", config)
        results = {method: (solutions, checks)}
        if method != "lp" and len(self._graph.points) <= _LP_THRESHOLD:
            results["lp"] = self._solve_certified("lp", config)[1:]
        elif method != "lp":
            notes.append(f"The LP was not solved, since there are over {_LP_THRESHOLD:,} points.")
        values = {_METHOD_NAMES[m]: sum(part.value for part in parts) for m, (parts, _) in results.items()}
        checks = [
            c.with_prefix(_METHOD_NAMES[m]) for m, (_, certificate) in results.items() for c in certificate
        ]
        tolerance = TOLERANCE * abs(values[_METHOD_NAMES[method]])
        if model is not None:
            values["your model"] = config.solve_user_model(model, notes)
        return Verification(compare_methods(values, tolerance), checks, notes)

    def _solve_certified(
        self, method: str, config: SolverConfig
    ) -> tuple[str, list[CoordinateSolution], list[Check]]:
        """Return the method that was used, its solutions, and their certificate."""
        if (
            method == "auto"
            and len(self._graph.points) > _INTERIOR_POINT_THRESHOLD
            and not config.requests_lp
        ):
            with suppress(SolveError):  # At the time limit, the LP raises the error again.
                result = self._solve_certified("interior_point", config)
                require_checks(result[2])
                return result
        method = "lp" if method == "auto" else method
        solutions = self._solve_coordinates(method, config)
        return method, solutions, certify(self._samples, self._graph, solutions)

    def _solve_coordinates(self, method: str, config: SolverConfig) -> list[CoordinateSolution]:
        graph, dimension, solutions = self._graph, self._graph.points.shape[1], []
        for j in track_progress(range(dimension), "Coordinates", dimension):
            if method == "interior_point":
                solutions.append(matrix_form.solve_coordinate(graph, j, config.deadline))
            else:
                model = formulation.build_stein_model(graph, [j])
                solution = config.solve_with_duals(model, algorithm="interior" if dimension > 1 else "dual")
                solutions.append(
                    formulation.decode_coordinate(model.part[j], solution.objective, solution.get_duals)
                )
        return solutions


def _check_size(edge_count: int, dimension: int, hint: str = _SIZE_HINT) -> None:
    validation.check_limit(
        "The LP's coefficients", edge_count * (6 + 4 * dimension), MAX_LP_COEFFICIENTS, hint
    )


def _build_edges(points: Floats, graph: str) -> Ints:
    count, dimension = points.shape
    _check_size(count * (count - 1) // 2 if graph == "complete" else count - 1, dimension)
    if graph == "complete":
        return np.column_stack(np.triu_indices(count, 1))
    if dimension == 1:  # The constraints between neighbours imply all the others.
        return np.column_stack((np.arange(count - 1), np.arange(1, count)))
    validation.check_limit("The number of distinct samples", count, MAX_SPANNER_POINTS, _SIZE_HINT)
    edges = build_greedy_spanner(points)
    _check_size(len(edges), dimension)
    return edges
