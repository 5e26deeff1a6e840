"""The Wasserstein distance between two weighted sets of points."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from dro_lp.core.arrays import Floats
from dro_lp.core.points import read_points
from dro_lp.core.progress import report_progress
from dro_lp.core.report import Report
from dro_lp.core.validation import get_row_index, validate_probabilities
from dro_lp.core.verification import Verification, compare_methods, require_checks
from dro_lp.solvers.config import SolverConfig, SolverLike, SolverOptions
from dro_lp.transport.certificate import RawCost, certify_distance
from dro_lp.transport.cost import Metric, PointCost, read_scale
from dro_lp.transport.network_simplex import iterate_refined_solutions
from dro_lp.transport.plan import Plan, Potentials
from dro_lp.transport.sorting import solve_by_sorting

if TYPE_CHECKING:
    from pyomo.core import ConcreteModel

# Up to this many pairs, verify() solves the primal and the dual LP, and checks a user's model against them.
_MAX_VERIFIED_LP_PAIRS, _MAX_EQUIVALENCE_PAIRS = 20_000, 2_500
# Refinement stops once each residual is at most this fraction of its tolerance.
_TARGET_RESIDUAL_FRACTION = 1e-2


@dataclass(frozen=True, eq=False, repr=False)
class Distance(Report):
    """The result of `wasserstein_distance`.

    Attributes
    ----------
    value : float
        The distance. The plan, the potentials and the LPs give `value ** order`.
    plan : Plan, shape (n_x, n_y)
        An optimal transport plan.
    potentials : (ndarray of shape (n_x,), ndarray of shape (n_y,))
        Optimal dual variables.
    order : float
    method : {"sorting", "network simplex"}
    x_weights, y_weights : ndarray, shapes (n_x,) and (n_y,)
    certificate : Verification
        The primal and dual residuals, recomputed from the inputs.

    Examples
    --------
    >>> distance = dro.wasserstein_distance([0, 1], [2, 5])
    >>> distance.value, distance.certificate.ok
    (3.0, True)
    """

    value: float
    plan: Plan
    potentials: Potentials
    order: float
    method: str
    x_weights: Floats
    y_weights: Floats
    certificate: Verification
    _cost: PointCost
    _raw_cost: RawCost

    def __float__(self) -> float:
        return self.value

    def primal_model(self) -> ConcreteModel:
        """Build the transport LP.

        Returns
        -------
        ConcreteModel
            A model in `plan[i, j]` whose optimum is `value ** order`.

        Examples
        --------
        >>> dro.solve(dro.wasserstein_distance([0, 1], [2, 5]).primal_model()).objective
        3.0
        """
        from dro_lp.transport.formulation import build_primal

        return build_primal(self._cost, self.x_weights, self.y_weights)

    def dual_model(self) -> ConcreteModel:
        """Build the Kantorovich dual LP.

        Returns
        -------
        ConcreteModel
            A model in `x_potential[i]` and `y_potential[j]` whose optimum is `value ** order`.

        Examples
        --------
        >>> dro.solve(dro.wasserstein_distance([0, 1], [2, 5]).dual_model()).objective
        3.0
        """
        from dro_lp.transport.formulation import build_dual

        return build_dual(self._cost, self.x_weights, self.y_weights)

    def verify(
        self,
        model: ConcreteModel | None = None,
        solver: SolverLike = "highs",
        *,
        time_limit: float | None = None,
        options: SolverOptions = None,
    ) -> Verification:
        """Recompute the certificate, and compare `value ** order` with the optima of the two LPs.

        Parameters
        ----------
        model : ConcreteModel, optional
            Your own formulation, which is solved in place. If it shares variable names with `primal_model()`
            or `dual_model()`, it must be equivalent to that model.
        solver, time_limit, options
            As in `dro.solve`.

        Returns
        -------
        Verification

        Examples
        --------
        >>> dro.wasserstein_distance([0, 1], [2, 5]).verify().ok
        True
        """
        config, total_cost = SolverConfig(solver, time_limit, options), self.value**self.order
        weights = self.x_weights, self.y_weights
        certificate = certify_distance(self._raw_cost, weights, self.plan, self.potentials, total_cost)
        values, checks, notes = {self.method: total_cost}, list(certificate.checks), list(certificate.notes)
        pair_count, tolerance = self.plan.shape[0] * self.plan.shape[1], checks[-1].tolerance
        if pair_count <= _MAX_VERIFIED_LP_PAIRS:
            values["primal LP"] = config.solve(self.primal_model()).objective
            values["dual LP"] = config.solve(self.dual_model()).objective
        else:
            notes.append("The LPs are skipped at this size. The certificate proves the value.")
        if model is not None:
            from dro_lp.analysis.formulation_check import Reference, verify_formulation

            builders = [self.primal_model, self.dual_model] if pair_count <= _MAX_EQUIVALENCE_PAIRS else []
            report = verify_formulation(model, lambda: Reference(total_cost, tolerance, builders), config)
            values["your model"], checks, notes = report.value, checks + report.checks, notes + report.notes
        if self.order != 1:
            notes.append(f"The values are the distance to the power {self.order:g}.")
        return Verification(compare_methods(values, tolerance), checks, notes)

    def sections(self) -> Sequence[str]:
        summary = f"Wasserstein distance of order {self.order:g}: {self.value:.10g}, by {self.method}"
        return [summary, *self.certificate.notes]


def wasserstein_distance(
    x: ArrayLike,
    y: ArrayLike,
    metric: Metric = "cityblock",
    *,
    x_weights: ArrayLike | None = None,
    y_weights: ArrayLike | None = None,
    order: float = 1,
    scale: object = None,
) -> Distance:
    """Compute the Wasserstein distance between two weighted sets of points.

    Parameters
    ----------
    x, y : array-like or data frame, shapes (n_x, d) and (n_y, d), or (n_x,) and (n_y,)
        The points. The columns of data frames are matched by name.
    metric : str or callable, default "cityblock"
        A metric name of `scipy.spatial.distance.cdist`, or a function of two points.
    x_weights, y_weights : array-like, shapes (n_x,) and (n_y,), optional
        Probabilities; uniform by default. A pandas Series is aligned to the index of its points.
    order : float, default 1
        The exponent p ≥ 1 of the cost `metric ** p`.
    scale : float, array-like of shape (d,), or dict, optional
        The weight of each coordinate.

    Returns
    -------
    Distance
        The certified distance, with a plan and potentials.

    Raises
    ------
    SolveError
        If the solution fails its primal-dual certificate.

    Examples
    --------
    >>> dro.wasserstein_distance([[0, 0], [1, 0]], [[3, 4], [4, 4]], "euclidean", order=2).value
    5.0
    """
    origins, layout = read_points("x", x)
    destinations = layout.align("y", y)
    weights = (
        validate_probabilities("x_weights", x_weights, len(origins), get_row_index(x)),
        validate_probabilities("y_weights", y_weights, len(destinations), get_row_index(y)),
    )
    cost = PointCost(origins, destinations, metric, order, scale, layout)
    if cost.table is None:
        raw_cost = RawCost.from_points(origins, destinations, str(metric), order, read_scale(scale, layout))
    else:
        raw_cost = RawCost.from_table(cost.table.matrix, order)
    is_line = cost.norm is not None and layout.dimension == 1
    method, distance = "sorting" if is_line else "network simplex", None
    with report_progress("Wasserstein distance"):
        solutions = (
            [solve_by_sorting(cost, *weights)] if is_line else iterate_refined_solutions(cost, *weights)
        )
        for plan, potentials in solutions:
            value = float(plan.mass @ cost.compute_pairs(plan.origins, plan.destinations)) ** (1 / order)
            certificate = certify_distance(raw_cost, weights, plan, potentials, value**order)
            if certificate.ok:
                distance = Distance(
                    value, plan, potentials, float(order), method, *weights, certificate, cost, raw_cost
                )
            if all(
                abs(check.residual) <= _TARGET_RESIDUAL_FRACTION * check.tolerance
                for check in certificate.checks
            ):
                break
    if distance is None:
        require_checks([check.with_prefix(method) for check in certificate.checks])
    assert distance is not None
    return distance
