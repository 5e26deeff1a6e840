"""Decisions that are affine in the uncertain point."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from numbers import Real
from typing import Self

import numpy as np
import pyomo.core as pyo
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike, NDArray
from pyomo.core.base.block import ScalarBlock
from pyomo.core.expr import LinearExpression, MonomialTermExpression, ProductExpression, SumExpression
from pyomo.core.expr.numvalue import NumericValue

from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError
from dro_lp.core.labels import Label, format_labels, to_python_label
from dro_lp.core.points import NamedPoint, PointLayout
from dro_lp.core.validation import check_limit, check_unmasked, get_row_index, validate_integer
from dro_lp.modeling.constraints.relations import ExpressionArray, as_arguments

MAX_SLOPES = 5_000_000


class DecisionRule(ScalarBlock):
    """Decisions that are taken after part of ξ is observed: `intercept[k] + Σ_j slope[k, j] ξ_j`.

    Call it inside a loss or a constraint's rule: `m.output(xi)[k]` is the expression of member `k`, and
    without an index `m.output(xi)` is the expression itself. An affine rule restricts the adaptive
    decisions, so the optimum bounds that of the unrestricted problem.

    Parameters
    ----------
    *index : Pyomo sets or iterables
        The index of the decisions, as for `pyomo.Var`.
    dimension : int or sequence of labels
        The number of coordinates of ξ, or their column labels.
    depends_on : callable, optional
        `depends_on(*k)` returns the coordinates that member `k` observes. The default is all of them.

    Attributes
    ----------
    intercept : Var, indexed by `index`
    slope : Var, indexed by member and observed coordinate

    Examples
    --------
    >>> import pyomo.environ as pyo
    >>> m = pyo.ConcreteModel()
    >>> m.output = dro.DecisionRule(range(3), dimension=3, depends_on=lambda t: range(t))
    >>> print(m.output([10, 20, 30])[2])
    output.intercept[2] + 10*output.slope[2,0] + 20*output.slope[2,1]
    """

    def __init__(
        self,
        *index: Iterable[Hashable],
        dimension: int | Iterable[Label],
        depends_on: Callable[..., Iterable[Label]] | None = None,
    ) -> None:
        super().__init__(concrete=True)
        if isinstance(dimension, Iterable) and not isinstance(dimension, str):
            labels = tuple(map(to_python_label, dimension))
            if not labels or len(set(labels)) < len(labels):
                raise InputError(f"Expected dimension to hold unique labels, got {list(labels)}.")
            self.layout = PointLayout(len(labels), labels)
        else:
            self.layout = PointLayout(validate_integer("dimension", dimension, low=1))
            labels = tuple(range(self.layout.dimension))
        if not (depends_on is None or callable(depends_on)):
            raise InputError(
                f"Expected depends_on to be a function, such as lambda t: range(t), got {depends_on!r}."
            )
        self.intercept = pyo.Var(*index, doc="The decision at ξ = 0")
        columns = {label: j for j, label in enumerate(labels)}
        # The indices of the coordinates that each member observes.
        self.observed: dict[Hashable, Sequence[int]] = {}
        slope_count = 0
        for member in self.intercept:
            observed = (
                range(len(labels)) if depends_on is None else _list_observed(depends_on, member, columns)
            )
            self.observed[member], slope_count = observed, slope_count + len(observed)
            check_limit("The slopes of this DecisionRule", slope_count, MAX_SLOPES, "Restrict depends_on.")
        keys = [(*as_arguments(k), labels[j]) for k, observed in self.observed.items() for j in observed]
        self.slope = pyo.Var(keys, doc="The change in the decision for a unit of one observed coordinate")
        slopes = iter(self.slope.values())
        self.slopes_by_member = {k: [next(slopes) for _ in observed] for k, observed in self.observed.items()}

    def __call__(self, xi: ArrayLike | NumericValue) -> DecisionValues | NumericValue:
        """Return the decisions at `xi`, as expressions in `intercept` and `slope`."""
        check_unmasked("xi", xi)
        labels = xi.columns if isinstance(xi, NamedPoint) and xi.columns else get_row_index(xi)
        coordinates = [xi] if isinstance(xi, NumericValue | Real) else np.asarray(xi).ravel().tolist()
        if len(coordinates) != self.layout.dimension:
            raise InputError(
                f"Expected a point with dimension={self.layout.dimension} coordinates for {self.name}, got "
                f"{len(coordinates)}. Pass the whole xi, and restrict what is observed with depends_on."
            )
        if labels is not None:
            order = self.layout.find_column_order("xi", list(labels))
            coordinates = np.array(coordinates, object)[order].tolist()
        values = DecisionValues(self, coordinates)
        return values if self.intercept.is_indexed() else values[None]

    def evaluate(self, points: ArrayLike) -> Floats:
        """Compute the decisions at each of `points`, from the current values of the variables.

        Parameters
        ----------
        points : array or DataFrame of shape (n, dimension)

        Returns
        -------
        array of shape (n, *sizes), with one axis for each index set

        Examples
        --------
        >>> import pyomo.environ as pyo
        >>> m = pyo.ConcreteModel()
        >>> m.order = dro.DecisionRule(dimension=1)
        >>> m.order.intercept, m.order.slope[0] = 5, 2
        >>> m.order.evaluate([1, 10])
        array([ 7., 25.])
        """
        coordinates = self.layout.align("points", points)
        decisions = np.empty((len(coordinates), len(self.observed)))
        for column, (member, observed) in enumerate(self.observed.items()):
            variables = [self.intercept[member], *self.slopes_by_member[member]]
            for name in (variable.name for variable in variables if variable.value is None):
                raise InputError(f"{name} has no value. Solve the model first, or set its value.")
            intercept, *slopes = (variable.value for variable in variables)
            decisions[:, column] = intercept + coordinates[:, list(observed)] @ np.array(slopes, float)
        return decisions.reshape(len(coordinates), *self.get_shape())

    def get_shape(self) -> tuple[int, ...]:
        """Return the size of each index set.

        Examples
        --------
        >>> dro.DecisionRule(range(2), ["a", "b", "c"], dimension=1).get_shape()
        (2, 3)
        """
        if not self.intercept.is_indexed():
            return ()
        return tuple(map(len, self.intercept.index_set().subsets(expand_all_set_operators=False)))


class DecisionValues(NDArrayOperatorsMixin):
    """An indexed decision rule at one point. Like an array, it iterates over its expressions.

    An expression is built when it is read, so a rule that uses one member pays for one.
    """

    def __init__(self, rule: DecisionRule, coordinates: Sequence[NumericValue | float]) -> None:
        self._rule, self._coordinates = rule, coordinates
        self._is_numeric = not any(isinstance(coordinate, NumericValue) for coordinate in coordinates)

    def __getitem__(self, member: Hashable) -> NumericValue:
        rule, coordinates = self._rule, self._coordinates
        intercept = rule.intercept[member]
        if not isinstance(intercept, NumericValue):
            raise InputError(f"Expected a member of {rule.name}, got the slice {member!r}. Use a loop.")
        factors = zip(rule.observed[intercept.index()], rule.slopes_by_member[intercept.index()], strict=True)
        if self._is_numeric:
            terms = [MonomialTermExpression((coordinates[j], y)) for j, y in factors]
            return LinearExpression([intercept, *terms])
        return SumExpression([intercept, *(ProductExpression((y, coordinates[j])) for j, y in factors)])

    def __len__(self) -> int:
        return len(self._rule.observed)

    def __iter__(self) -> Iterator[NumericValue]:
        return map(self.__getitem__, self._rule.observed)

    def values(self) -> Self:
        return self

    def items(self) -> Iterator[tuple[Hashable, NumericValue]]:
        return zip(self._rule.observed, self, strict=True)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[np.object_]:
        return np.fromiter(self, object, len(self)).reshape(self._rule.get_shape())

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: object, **keywords: object) -> object:
        arrays = [np.asarray(entry).view(ExpressionArray) for entry in inputs]
        return getattr(ufunc, method)(*arrays, **keywords)


def _list_observed(
    depends_on: Callable[..., Iterable[Label]], member: Hashable, index_of: dict[Label, int]
) -> list[int]:
    labels = depends_on(*as_arguments(member))
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise InputError(
            f"Expected depends_on to return a list of coordinates, got {labels!r} for {member!r}."
        )
    observed = set()
    for label in labels:
        # True equals 1, so a mask would be read as the coordinates 0 and 1.
        if isinstance(label, bool | np.bool_) or label not in index_of:
            raise InputError(
                f"Expected depends_on to return coordinates among {format_labels(list(index_of))}, got "
                f"{label!r} for {member!r}."
            )
        observed.add(index_of[label])
    return sorted(observed)
