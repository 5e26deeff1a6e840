"""The result of solving a Pyomo model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pyomo.core import Constraint, Var
from pyomo.core.base.component import ComponentData

from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError, SolveError
from dro_lp.core.report import Report


@dataclass(frozen=True, eq=False)
class Multipliers:
    """The duals of constraints, or the reduced costs of variables."""

    components: Sequence[ComponentData]
    values: Floats

    @cached_property
    def _value_of(self) -> dict[int, float]:
        return dict(zip(map(id, self.components), self.values.tolist(), strict=True))

    def look_up(self, component: Constraint | Var | ComponentData) -> Floats:
        members = component.values() if component.is_indexed() else [component]
        value_of = self._value_of
        return np.array([value_of.get(id(member), 0.0) for member in members], float)

    def __getstate__(self) -> dict[str, object]:
        return {"components": self.components, "values": self.values}


@dataclass(frozen=True, eq=False, repr=False)
class Solution(Report):
    """An optimum. The values are loaded into the model's variables.

    Attributes
    ----------
    objective : float
        The optimal value.
    solver : str
        The solver that found it.
    seconds : float
        The wall time, with compilation and checks.

    Examples
    --------
    >>> import pyomo.environ as pyo
    >>> model = pyo.ConcreteModel()
    >>> model.x = pyo.Var(["wheat", "corn"], within=pyo.NonNegativeReals)
    >>> model.land = pyo.Constraint(expr=model.x["wheat"] + model.x["corn"] <= 10)
    >>> model.profit = pyo.Objective(expr=3 * model.x["wheat"] + 2 * model.x["corn"], sense=pyo.maximize)
    >>> solution = dro.solve(model)
    >>> solution.objective, solution.duals(model.land), solution.get_reduced_costs(model.x)
    (30.0, array([3.]), array([ 0., -1.]))
    """

    objective: float
    solver: str
    seconds: float
    _duals: Multipliers | None
    _reduced_costs: Multipliers | None

    def duals(self, constraint: Constraint | ComponentData) -> Floats | None:
        """Return the derivative of the objective in the right-hand side of each row of a constraint.

        Parameters
        ----------
        constraint : pyomo.Constraint
            A constraint of the model, or one member of it.

        Returns
        -------
        ndarray of shape (row_count,) or None
            In the order of `constraint.values()`, with 0 for a row that was not in the solve. None for a
            model with integer variables, or a solver that gives no duals.

        Examples
        --------
        >>> import pyomo.environ as pyo
        >>> model = pyo.ConcreteModel()
        >>> model.x = pyo.Var()
        >>> model.demand, model.cost = pyo.Constraint(expr=model.x >= 4), pyo.Objective(expr=5 * model.x)
        >>> dro.solve(model).duals(model.demand)
        array([5.])
        """
        _check_component("constraint", constraint, Constraint)
        return None if self._duals is None else self._duals.look_up(constraint)

    def get_duals(self, constraint: Constraint | ComponentData) -> Floats:
        """Return `duals(constraint)`, and raise `SolveError` where that is None.

        Parameters
        ----------
        constraint : pyomo.Constraint
            A constraint of the model, or one member of it.

        Returns
        -------
        ndarray of shape (row_count,)

        Examples
        --------
        >>> import pyomo.environ as pyo
        >>> model = pyo.ConcreteModel()
        >>> model.x = pyo.Var()
        >>> model.demand, model.cost = pyo.Constraint(expr=model.x >= 4), pyo.Objective(expr=5 * model.x)
        >>> dro.solve(model).get_duals(model.demand)
        array([5.])
        """
        if (duals := self.duals(constraint)) is None:
            raise SolveError(
                f"The solution from {self.solver} has no duals. Fix any integers, and use highs."
            )
        return duals

    def get_reduced_costs(self, variable: Var | ComponentData) -> Floats | None:
        """Return the derivative of the objective in the active bound, or the fixed value, of a variable.

        Parameters
        ----------
        variable : pyomo.Var
            A variable of the model, or one member of it.

        Returns
        -------
        ndarray of shape (member_count,) or None
            In the order of `variable.values()`, with 0 for a member between its bounds. None where there
            are no duals.

        Examples
        --------
        >>> import pyomo.environ as pyo
        >>> model = pyo.ConcreteModel()
        >>> model.x = pyo.Var(bounds=(1, 5))
        >>> model.cost = pyo.Objective(expr=7 * model.x)
        >>> dro.solve(model).get_reduced_costs(model.x)
        array([7.])
        """
        _check_component("variable", variable, Var)
        return None if self._reduced_costs is None else self._reduced_costs.look_up(variable)

    @property
    def has_duals(self) -> bool:
        """Whether `duals` and `get_reduced_costs` return arrays."""
        return self._duals is not None

    def sections(self) -> Sequence[str]:
        return [f"Optimal: {self.objective:.10g}, by {self.solver} in {self.seconds:.3g} s."]


def _check_component(name: str, component: object, ctype: type) -> None:
    if getattr(component, "ctype", None) is not ctype:
        raise InputError(f"Expected {name} to be a Pyomo {ctype.__name__}, got {type(component).__name__}.")
