"""The results of a radius sweep and of cross-validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError
from dro_lp.core.figures import open_figure
from dro_lp.core.output import PathLike
from dro_lp.core.report import Records, Report


@dataclass(frozen=True, eq=False, repr=False)
class RadiusCurve(Report):
    """The in-sample objective (`promised`) and the out-of-sample objective (`delivered`) at each radius."""

    radii: Floats
    promised: Floats
    delivered: Floats | None
    is_minimization: bool

    @property
    def best_radius(self) -> float:
        """The radius with the best out-of-sample objective; the smallest one, among ties.

        Examples
        --------
        >>> import pyomo.environ as pyo
        >>> m = pyo.ConcreteModel()
        >>> m.cost = dro.worst_case(dro.WassersteinBall([2], 0, dro.Box()), lambda xi: xi)
        >>> m.objective = pyo.Objective(expr=m.cost.expectation)
        >>> dro.sweep_radius(m, [0, 1, 2], score=lambda m: abs(m.cost.value() - 3)).best_radius
        1.0
        """
        if self.delivered is None:
            raise InputError(
                "There is no out-of-sample objective. Pass score=, or use cross_validate_radius."
            )
        costs = self.delivered if self.is_minimization else -self.delivered
        if not np.isfinite(costs).any():
            raise InputError("At every radius, a held-out sample has no feasible second stage. Add a slack.")
        return float(self.radii[np.isclose(costs, costs.min(), rtol=1e-12, atol=0)].min())

    def _get_columns(self) -> dict[str, Floats]:
        columns = {"radius": self.radii, "promised": self.promised}
        return columns if self.delivered is None else {**columns, "delivered": self.delivered}

    def records(self) -> Records:
        """Return a table with one row for each radius.

        Examples
        --------
        >>> import pyomo.environ as pyo
        >>> m = pyo.ConcreteModel()
        >>> m.cost = dro.worst_case(dro.WassersteinBall([2], 0, dro.Box()), lambda xi: xi)
        >>> m.objective = pyo.Objective(expr=m.cost.expectation)
        >>> dro.sweep_radius(m, [0, 1]).records()[1]["promised"]
        3.0
        """
        columns = self._get_columns()
        return Records(tuple(columns), np.column_stack(list(columns.values())).tolist())

    def sections(self) -> Sequence[str | Records]:
        if self.delivered is None or not np.isfinite(self.delivered).any():
            return [self.records()]
        return [self.records(), f"The best out-of-sample objective is at radius {self.best_radius:g}."]

    def _compute_fold_range(self) -> Floats | None:
        return None

    def plot(self, path: PathLike | None = None) -> object:
        """Plot both objectives against the radius.

        Parameters
        ----------
        path : str or Path, optional
            The file to save the figure to.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import pyomo.environ as pyo
        >>> m = pyo.ConcreteModel()
        >>> m.cost = dro.worst_case(dro.WassersteinBall([2], 0, dro.Box()), lambda xi: xi)
        >>> m.objective = pyo.Objective(expr=m.cost.expectation)
        >>> dro.sweep_radius(m, [0, 1]).plot().axes[0].get_xlabel()
        'radius'
        """
        order = np.argsort(self.radii)
        radii, positive = self.radii[order], self.radii[self.radii > 0]
        with open_figure(path) as figure:
            axes = figure.subplots()
            axes.plot(radii, self.promised[order], "o-", label="in sample (promised)")
            if self.delivered is not None and np.isfinite(self.delivered).any():
                (line,) = axes.plot(radii, self.delivered[order], "s-", label="out of sample (delivered)")
                axes.axvline(self.best_radius, color="grey", linestyle=":", label="best radius")
                if (fold_range := self._compute_fold_range()) is not None:
                    axes.fill_between(radii, *fold_range[:, order], color=line.get_color(), alpha=0.2)
            if len(positive) and positive.max() > 30 * positive.min():
                axes.set_xscale("symlog", linthresh=positive.min())
            direction = "lower" if self.is_minimization else "higher"
            axes.set(xlabel="radius", ylabel=f"objective ({direction} is better)")
            axes.legend()
        return figure


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(RadiusCurve):
    """The result of `sweep_radius`.

    Attributes
    ----------
    radii, promised : ndarray of shape (n,)
        The radii, and the optimal objective at each.
    delivered : ndarray of shape (n,) or None
        What `score` returned at each radius.
    decisions : sequence of n dicts
        The values of the model's own variables, by name.

    Examples
    --------
    >>> import pyomo.environ as pyo
    >>> m = pyo.ConcreteModel()
    >>> m.x = pyo.Var()
    >>> m.cost = dro.worst_case(dro.WassersteinBall([2], 0, dro.Box()), lambda xi: abs(xi - m.x))
    >>> m.objective = pyo.Objective(expr=m.cost.expectation)
    >>> dro.sweep_radius(m, [1]).decisions[0]
    {'x': 2.0}
    """

    decisions: Sequence[Mapping[str, float]]


@dataclass(frozen=True, eq=False, repr=False)
class Validation(RadiusCurve):
    """The result of `cross_validate_radius`, whose docstring has an example.

    Attributes
    ----------
    radii, promised, delivered : ndarray of shape (n,)
        The radii, and the mean in-sample and out-of-sample objectives over the folds.
    promised_by_fold, delivered_by_fold : ndarray of shape (folds, n)
    """

    promised_by_fold: Floats
    delivered_by_fold: Floats

    @property
    def reliability(self) -> Floats:
        """The fraction of folds whose out-of-sample objective is at least as good as the in-sample one.

        Examples
        --------
        >>> import pyomo.environ as pyo
        >>> def build(ball):
        ...     m = pyo.ConcreteModel()
        ...     m.cost = dro.worst_case(ball, lambda xi: xi)
        ...     m.objective = pyo.Objective(expr=m.cost.expectation)
        ...     return m
        >>> ball = dro.WassersteinBall([1, 3], 0, dro.Box())
        >>> dro.cross_validate_radius(build, ball, [0, 5], folds=2).reliability.tolist()
        [0.5, 1.0]
        """
        excess = (self.delivered_by_fold - self.promised_by_fold) * (1 if self.is_minimization else -1)
        return np.asarray((excess <= 1e-12 * abs(self.promised_by_fold)).mean(axis=0))

    def _get_columns(self) -> dict[str, Floats]:
        return {**super()._get_columns(), "reliability": self.reliability}

    def _compute_fold_range(self) -> Floats:
        return np.array([self.delivered_by_fold.min(axis=0), self.delivered_by_fold.max(axis=0)])
