"""`WorstCaseExpectation`: normalise the loss, run a method, and certify its solution."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from dro_lp.ambiguity.certificate import certify_expectation, compute_value_tolerance
from dro_lp.ambiguity.divergence.ball import DivergenceBall
from dro_lp.ambiguity.methods import build_dual
from dro_lp.ambiguity.protocol import AmbiguitySet, Losses, Sense
from dro_lp.ambiguity.result import METHOD_NAMES, ExpectationResult
from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.core.arrays import Floats, freeze_arrays
from dro_lp.core.errors import InputError, SolveError
from dro_lp.core.progress import report_progress
from dro_lp.core.validation import align_rows, validate_array, validate_choice
from dro_lp.core.verification import Check, Verification, compare_methods, require_checks
from dro_lp.solvers.config import SolverConfig, SolverLike, SolverOptions
from dro_lp.transport.cost import ThresholdCost
from dro_lp.transport.plan import Optimum

if TYPE_CHECKING:
    from pyomo.core import Block, ConcreteModel, NumericValue

    from dro_lp.analysis.equivalence.parameters import ParameterRange
    from dro_lp.analysis.equivalence.reformulation import ModelBuilder
    from dro_lp.analysis.formulation_check import FormulationReport

METHODS = ("auto", "primal", "dual", "closed_form")
# Up to this many pairs, verify() also solves the two LPs of a Wasserstein ball with every pair.
_MAX_FULL_LP_PAIRS = 10_000
# Up to this many primal variables, verify() checks a user's model for equivalence with the LPs.
_MAX_EQUIVALENCE_VARIABLES = 2_500


def add_dual(block: Block, ambiguity: AmbiguitySet, losses: Losses, *, lazy: bool = False) -> NumericValue:
    """Add the set's dual to `block`, and return an expression whose minimum is `max E[loss]`.

    With `lazy`, a Wasserstein ball starts from each sample's nearest point and generates the other rows.
    """
    return ambiguity.create_methods().add_dual(block, losses, lazy)


class WorstCaseExpectation:
    """The maximum or minimum expectation of a given loss over an ambiguity set with a finite support.

    Parameters
    ----------
    loss : array-like of shape (n_points,), or callable
        The loss at each support point, or a function of one point. A pandas Series is aligned to the index
        of the support.
    ball : WassersteinBall, DivergenceBall or MomentSet
    sense : {"max", "min"}, default "max"

    Examples
    --------
    >>> ball = dro.WassersteinBall([0, 1], radius=0.5, support=[0, 1, 2])
    >>> dro.WorstCaseExpectation([0, 1, 4], ball).solve().value
    2.0
    """

    def __init__(
        self, loss: ArrayLike | Callable[..., float], ball: AmbiguitySet, sense: Sense = "max"
    ) -> None:
        if not isinstance(ball, AmbiguitySet):
            raise InputError(
                f"Expected ball to be a WassersteinBall, a DivergenceBall or a MomentSet, got a "
                f"{type(ball).__name__}. The loss is the first argument."
            )
        validate_choice("sense", sense, ("max", "min"))
        self.ambiguity, self.sense, self._methods = ball, sense, ball.create_methods()
        self.loss = _read_loss(loss, ball)
        # Every method maximises a loss of magnitude about 1. The offset is nonzero only for losses of one
        # sign, and the unit is a power of two, so neither loses precision.
        reachable_loss = self.loss[self._methods.support_indices]
        low, high = float(reachable_loss.min()), float(reachable_loss.max())
        if not math.isfinite(4 * (high - low)):
            raise InputError(f"The range of loss, from {low:g} to {high:g}, overflows. Use a larger unit.")
        self._offset = min(max(0.0, low), high)
        self._unit = math.ldexp(1 if sense == "max" else -1, math.frexp(high - low)[1])
        self._normalized_loss = (np.clip(self.loss, low, high) - self._offset) / self._unit
        freeze_arrays(self)

    def primal_model(self) -> ConcreteModel:
        """Build the LP over distributions.

        Returns
        -------
        ConcreteModel
            A model whose optimum is the worst case.

        Examples
        --------
        >>> problem = dro.WorstCaseExpectation([0, 1, 4], dro.WassersteinBall([0, 1], 0.5, [0, 1, 2]))
        >>> dro.solve(problem.primal_model()).objective
        2.0
        """
        return self._methods.build_primal(self.loss, self.sense)

    def dual_model(self) -> ConcreteModel:
        """Build the LP over the multipliers of the set's constraints.

        Returns
        -------
        ConcreteModel
            A model whose optimum is the worst case.

        Examples
        --------
        >>> problem = dro.WorstCaseExpectation([0, 1, 4], dro.WassersteinBall([0, 1], 0.5, [0, 1, 2]))
        >>> dro.solve(problem.dual_model()).objective
        2.0
        """
        return build_dual(self._methods, self.loss, self.sense)

    def solve(
        self,
        method: str = "auto",
        solver: SolverLike = "highs",
        *,
        time_limit: float | None = None,
        options: SolverOptions = None,
    ) -> ExpectationResult:
        """Compute the worst case, and certify it from the inputs.

        Parameters
        ----------
        method : {"auto", "closed_form", "primal", "dual"}, default "auto"
            "auto" uses the closed form, which is fastest, unless `solver` or `options` requests an LP.
        solver, time_limit, options
            As in `dro.solve`. Only the LP methods use them.

        Returns
        -------
        ExpectationResult

        Raises
        ------
        SolveError
            If the method fails, or its solution fails the certificate.

        Examples
        --------
        >>> problem = dro.WorstCaseExpectation([0, 1, 4], dro.WassersteinBall([0, 1], 0.5, [0, 1, 2]))
        >>> problem.solve("dual").value
        2.0
        """
        config = SolverConfig(solver, time_limit, options)
        if validate_choice("method", method, METHODS) != "auto":
            return self._solve_certified(method, config)
        if config.requests_lp:
            return self._solve_certified("primal", config)
        try:
            return self._solve_certified("closed_form", config)
        except SolveError:
            if not self._methods.can_stall:
                raise
        return self._solve_certified("primal", config)

    def verify(
        self,
        model: ConcreteModel | ModelBuilder | None = None,
        solver: SolverLike = "highs",
        *,
        time_limit: float | None = None,
        options: SolverOptions = None,
    ) -> Verification:
        """Compare the methods, and report the certificate of each.

        Parameters
        ----------
        model : ConcreteModel or callable, optional
            Your own formulation, which is solved in place. If it shares variable names with `primal_model()`
            or `dual_model()`, it must be equivalent to that model. A function that builds it from the
            keywords `loss` (an array over the support) and `radius` is also checked on other losses and
            radii.
        solver, time_limit, options
            As in `dro.solve`.

        Returns
        -------
        Verification

        Examples
        --------
        >>> problem = dro.WorstCaseExpectation([0, 1, 4], dro.WassersteinBall([0, 1], 0.5, [0, 1, 2]))
        >>> problem.verify(model=problem.dual_model()).ok
        True
        """
        config, is_lp_fast = SolverConfig(solver, time_limit, options), self._methods.is_lp_fast
        values, checks = dict[str, float](), list[Check]()
        notes = [] if is_lp_fast else ["The LPs are skipped at this size. The certificate proves the value."]
        for method, name in METHOD_NAMES.items() if is_lp_fast else [("closed_form", "closed form")]:
            try:
                optimum = self._run_method(method, config)
            except SolveError:
                if method != "closed_form" or not is_lp_fast:
                    raise
                notes.append("The closed form stalled, so only the LPs are compared.")
                continue
            certificate = self._certify(optimum)
            values[name] = optimum.value
            checks += [check.with_prefix(name) for check in certificate.checks]
            notes += certificate.notes
        ball = self.ambiguity
        if isinstance(ball, WassersteinBall) and _count_primal_variables(ball) <= _MAX_FULL_LP_PAIRS:
            primal = self._methods.build_primal(self._normalized_loss, "max")
            dual = build_dual(self._methods, self._normalized_loss, "max")
            for name, full_model in ("primal LP, every pair", primal), ("dual LP, every pair", dual):
                values[name] = self._offset + self._unit * config.solve(full_model).objective
        if model is not None:
            report = self._verify_user_model(model, config)
            values["your model"], checks, notes = report.value, checks + report.checks, notes + report.notes
        tolerance = compute_value_tolerance(self.loss, optimum.distribution, optimum.value)
        return Verification(compare_methods(values, tolerance), checks, notes)

    def _verify_user_model(
        self, model: ConcreteModel | ModelBuilder, config: SolverConfig
    ) -> FormulationReport:
        from dro_lp.analysis.formulation_check import Reference, verify_formulation

        ball, max_loss = self.ambiguity, np.full(len(self.loss), np.abs(self.loss).max() or 1.0)
        baseline: dict[str, object] = {"loss": self.loss}
        ranges: dict[str, ParameterRange] = {"loss": (-max_loss, max_loss)}
        if isinstance(ball, WassersteinBall | DivergenceBall):
            baseline["radius"], ranges["radius"] = ball.radius, _choose_radius_range(ball)

        def build_reference(loss: Floats, radius: float | None = None) -> Reference:
            varied = (
                ball.with_radius(radius)
                if isinstance(ball, WassersteinBall | DivergenceBall) and radius is not None
                else ball
            )
            problem = WorstCaseExpectation(loss, varied, self.sense)
            result = problem.solve()
            tolerance = compute_value_tolerance(problem.loss, result.distribution, result.value)
            is_small = _count_primal_variables(ball) <= _MAX_EQUIVALENCE_VARIABLES
            return Reference(
                result.value, tolerance, [problem.primal_model, problem.dual_model] if is_small else []
            )

        return verify_formulation(model, build_reference, config, baseline, ranges)

    def _run_method(self, method: str, config: SolverConfig) -> Optimum:
        """Return the method's solution in the units of `loss`."""
        methods, loss = self._methods, self._normalized_loss
        with report_progress("Worst-case expectation"):
            if method == "closed_form":
                optimum = methods.solve_closed_form(loss)
            else:
                optimum = (methods.solve_primal if method == "primal" else methods.solve_dual)(loss, config)
        value = optimum.value
        if abs(value) < 1e-6 * (optimum.distribution @ np.abs(loss)):
            value = math.fsum(optimum.distribution * loss)  # The terms cancel.
        multipliers = abs(self._unit) * optimum.multipliers
        return Optimum(self._offset + self._unit * value, optimum.distribution, multipliers, optimum.plan)

    def _certify(self, optimum: Optimum) -> Verification:
        return certify_expectation(self.loss, self.sense, optimum, self.ambiguity.certify_optimum)

    def _solve_certified(self, method: str, config: SolverConfig) -> ExpectationResult:
        optimum, loss = self._run_method(method, config), self._normalized_loss
        certificate = self._certify(optimum)
        if not certificate.ok:
            require_checks([check.with_prefix(METHOD_NAMES[method]) for check in certificate.checks])
        binds = bool(optimum.distribution @ (loss < loss.max()) > 1e-12)
        multiplier = float(optimum.multipliers[0]) if binds else 0.0
        return ExpectationResult(
            value=optimum.value,
            distribution=optimum.distribution,
            plan=optimum.plan,
            multiplier=None if self.ambiguity.radius is None else multiplier,
            binds=binds,
            method=method,
            sense=self.sense,
            ambiguity=self.ambiguity,
            loss=self.loss,
            certificate=certificate,
        )


def _count_primal_variables(ambiguity: AmbiguitySet) -> int:
    return (ambiguity.size or 0) * (len(ambiguity.weights) if isinstance(ambiguity, WassersteinBall) else 1)


def _choose_radius_range(ball: WassersteinBall | DivergenceBall) -> tuple[float, float]:
    """Return radii from the smallest valid one to one at which most losses no longer bind."""
    if isinstance(ball, DivergenceBall):
        return 0.0, max(ball.radius, 1.0)
    assert ball.cost is not None
    distances = ball.cost.distance if isinstance(ball.cost, ThresholdCost) else ball.cost
    diameter = distances.compute_maximum() ** (1 / ball.order if ball.order < math.inf else 1)
    return ball.min_radius, max(ball.radius, diameter)


def _read_loss(loss: ArrayLike | Callable[..., float], ambiguity: AmbiguitySet) -> Floats:
    if callable(loss):
        if ambiguity.layout is None or ambiguity.points is None:
            raise InputError("A ball from from_cost has no points to call loss on. Pass loss as an array.")
        loss = [loss(point) for point in ambiguity.layout.iterate_points(ambiguity.points)]
    values = validate_array("loss", align_rows("loss", loss, ambiguity.point_index))
    if values.shape not in ((ambiguity.size,), (ambiguity.size, 1)):
        raise InputError(
            f"Expected loss to have one number for each of the {ambiguity.size:,} support points, "
            f"got shape {values.shape}."
        )
    return values.ravel()
