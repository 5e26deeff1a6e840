"""Scarf's newsvendor, by his closed form and by an LP over a grid of demands."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from dro_lp.ambiguity.expectation import WorstCaseExpectation
from dro_lp.ambiguity.moments.moment_set import MomentSet
from dro_lp.applications.scarf.certificate import Market, certify_lower_bound, certify_upper_bound
from dro_lp.applications.scarf.closed_form import compute_best_order
from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError
from dro_lp.core.report import Records, Report
from dro_lp.core.validation import validate_array, validate_choice, validate_number
from dro_lp.core.verification import Check, Verification, compare_methods, require_checks
from dro_lp.solvers.config import SolverConfig, SolverLike, SolverOptions

if TYPE_CHECKING:
    from pyomo.core import ConcreteModel

# Steps of the default grid from the mean to each of the closed form's two demands.
_GRID_STEPS = 100
_METHOD_NAMES = {"closed_form": "closed form", "lp": "LP"}


@dataclass(frozen=True, eq=False, repr=False)
class ScarfResult(Report):
    """A certified order.

    Attributes
    ----------
    order : float
    profit : float
        The order's worst-case expected profit.
    demands, probabilities : ndarray
        A demand distribution against which no order earns more.
    method : {"closed_form", "lp"}
    """

    order: float
    profit: float
    demands: Floats
    probabilities: Floats
    method: str

    def sections(self) -> Sequence[str | Records]:
        summary = f"Order {self.order:.10g}, for an expected profit of at least {self.profit:.10g}"
        rows = list(zip(self.demands.tolist(), self.probabilities.tolist(), strict=True))
        return [
            f"{summary}, by the {_METHOD_NAMES[self.method]}",
            Records(("worst demand", "probability"), rows),
        ]


class ScarfNewsvendor:
    """The order with the best worst-case profit, given only the mean and standard deviation of demand.

    Parameters
    ----------
    mean, std : float
        The demand's mean and standard deviation.
    price, cost, salvage : float
        What a sold unit earns, what an ordered unit costs, and what an unsold unit earns.
    demand : array-like of shape (demand_count,), optional
        The demands that can occur. By default any nonnegative demand can.

    Examples
    --------
    >>> round(dro.ScarfNewsvendor(mean=100, std=20, price=10, cost=4).solve().order, 2)
    104.08
    """

    def __init__(
        self,
        mean: float,
        std: float,
        price: float,
        cost: float,
        *,
        salvage: float = 0,
        demand: ArrayLike | None = None,
    ) -> None:
        self.mean, self.std = validate_number("mean", mean, low=0), validate_number("std", std, low=0)
        price, cost = validate_number("price", price), validate_number("cost", cost)
        salvage = validate_number("salvage", salvage)
        if not salvage < cost < price:
            raise InputError(f"Expected salvage < cost < price, got {salvage=:g}, {cost=:g}, {price=:g}.")
        if self.mean == 0 < self.std:
            raise InputError(f"mean=0 with std={self.std:g} would need a negative demand. Check both.")
        self.demand = None if demand is None else validate_array("demand", demand, ndim=[1], low=0)
        self._market = Market(self.mean, self.std, price, cost, salvage)
        self._unit_costs = price - cost, cost - salvage
        self._closed_form = ScarfResult(
            *compute_best_order(self.mean, self.std, *self._unit_costs), "closed_form"
        )

    def model(self) -> ConcreteModel:
        """Build the LP.

        Returns
        -------
        pyomo.core.ConcreteModel
            A model whose objective is the worst-case expected profit.

        Examples
        --------
        >>> round(dro.solve(dro.ScarfNewsvendor(mean=100, std=20, price=10, cost=4).model()).objective, 2)
        502.02
        """
        return self._build_model(origin=0.0)

    def solve(
        self,
        method: str = "auto",
        solver: SolverLike = "highs",
        *,
        time_limit: float | None = None,
        options: SolverOptions = None,
    ) -> ScarfResult:
        """Compute the best order, and certify it.

        Parameters
        ----------
        method : {"auto", "closed_form", "lp"}
            "auto" is the closed form, unless `demand` is given.
        solver, time_limit, options
            As in `dro_lp.solve`.

        Returns
        -------
        ScarfResult

        Examples
        --------
        >>> round(dro.ScarfNewsvendor(mean=100, std=20, price=10, cost=4).solve("lp").profit, 2)
        502.02
        """
        validate_choice("method", method, ("auto", *_METHOD_NAMES))
        if method == "closed_form" and self.demand is not None:
            raise InputError('The closed form allows every demand. Omit demand, or use method="lp".')
        uses_lp = method == "lp" or self.demand is not None
        result = self._solve_lp(SolverConfig(solver, time_limit, options)) if uses_lp else self._closed_form
        require_checks(self._certify(result))
        return result

    def verify(
        self,
        model: ConcreteModel | None = None,
        solver: SolverLike = "highs",
        *,
        time_limit: float | None = None,
        options: SolverOptions = None,
    ) -> Verification:
        """Compare the methods, and show the certificate of each.

        Parameters
        ----------
        model : pyomo.core.ConcreteModel, optional
            A model of your own, whose optimum should equal the profit.
        solver, time_limit, options
            As in `dro_lp.solve`.

        Returns
        -------
        Verification

        Examples
        --------
        >>> dro.ScarfNewsvendor(mean=100, std=20, price=10, cost=4).verify().ok
        True
        """
        config, notes = SolverConfig(solver, time_limit, options), list[str]()
        results = [self._closed_form] * (self.demand is None) + [self._solve_lp(config)]
        values = {_METHOD_NAMES[result.method]: result.profit for result in results}
        if model is not None:
            values["your model"] = config.solve_user_model(model, notes)
        checks = [check.with_prefix(_METHOD_NAMES[r.method]) for r in results for check in self._certify(r)]
        return Verification(compare_methods(values, self._market.tolerance), checks, notes)

    @cached_property
    def _demands(self) -> Floats:
        """The default grid contains the closed form's two demands, so the LP's profit is exact."""
        steps = np.arange(2 * _GRID_STEPS + 1) / _GRID_STEPS
        grid = np.unique(np.maximum(self.mean + np.outer(self._closed_form.demands - self.mean, steps), 0))
        return grid if self.demand is None else self.demand

    @cached_property
    def _moments(self) -> MomentSet:
        return MomentSet(self._demands, self.mean, self.std**2)

    def _build_model(self, origin: float) -> ConcreteModel:
        from dro_lp.applications.scarf.formulation import build_newsvendor_model

        return build_newsvendor_model(self._moments, *self._unit_costs, origin)

    def _solve_lp(self, config: SolverConfig) -> ScarfResult:
        model = self._build_model(origin=self.mean)
        solution = config.solve_with_duals(model)
        probabilities = abs(solution.get_duals(model.worst_case.loss_is_covered))
        demands = self._demands[list(model.worst_case.loss_is_covered)]
        order, profit = model.order.value + self.mean, solution.objective + self._unit_costs[0] * self.mean
        return ScarfResult(order, profit, demands[probabilities > 0], probabilities[probabilities > 0], "lp")

    def _certify(self, result: ScarfResult) -> list[Check]:
        market = self._market
        if result.method == "closed_form":
            lower_bound = certify_lower_bound(market, result.profit, result.order)
        else:
            profits = market.compute_profits(result.order, self._demands)
            residual = WorstCaseExpectation(profits, self._moments, "min").solve().value - result.profit
            lower_bound = Check("the order earns the profit against every demand", residual, market.tolerance)
        return [
            lower_bound,
            *certify_upper_bound(market, result.profit, result.demands, result.probabilities),
        ]
