"""`maximum` and `minimum`, for numbers, Pyomo expressions and arrays of either."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Self

import numpy as np
from pyomo.core.base.indexed_component import IndexedComponent
from pyomo.core.expr import numeric_expr as nodes
from pyomo.core.expr.numvalue import NumericValue, is_potentially_variable

from dro_lp.core.errors import InputError
from dro_lp.core.validation import align_rows, check_unmasked, get_row_index

type Operand = float | NumericValue | Iterable[Operand]


class _Singleton:
    """Pyomo reduces an array of one expression to that expression, so a maximum also acts as that array."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Self]:
        yield self

    def sum(self) -> Self:
        return self


class _Max(_Singleton, nodes.MaxExpression):
    __slots__ = ()


class _Min(_Singleton, nodes.MinExpression):
    __slots__ = ()


def maximum(*terms: Operand) -> NumericValue:
    """Return the largest of several terms, or of one iterable.

    Parameters
    ----------
    *terms : float, Pyomo expression, or 1-D array of either
        Several arrays, each of shape (n,), are compared elementwise, and scalars are broadcast. Several
        pandas Series are aligned to the index of the first.

    Returns
    -------
    float, Pyomo expression, or array of shape (n,)

    Examples
    --------
    >>> dro.maximum(3, 5), dro.maximum([1, 7], 2).tolist()
    (5.0, [2.0, 7.0])
    """
    return _reduce_terms("maximum", terms, np.max, _Max, nodes.NPV_MaxExpression)


def minimum(*terms: Operand) -> NumericValue:
    """Return the smallest of several terms, or of one iterable.

    Parameters
    ----------
    *terms : float, Pyomo expression, or 1-D array of either
        As for `maximum`.

    Returns
    -------
    float, Pyomo expression, or array of shape (n,)

    Examples
    --------
    >>> dro.minimum([4, 2, 9])
    2.0
    """
    return _reduce_terms("minimum", terms, np.min, _Min, nodes.NPV_MinExpression)


def _reduce_terms(
    name: str,
    terms: Sequence[Operand],
    reduce_numbers: Callable[..., float],
    node_type: type,
    constant_node_type: type,
) -> NumericValue:
    check_unmasked(f"An argument of {name}", terms)
    if len(terms) == 1 and _is_array(terms[0]):
        terms = _get_elements(terms[0])
        check_unmasked(f"An argument of {name}", terms)
    if not terms:
        raise InputError(f"{name} has no terms. Pass at least one.")
    if not any(map(_is_array, terms)):
        if not any(isinstance(term, NumericValue) for term in terms):
            return float(reduce_numbers(terms))
        return (node_type if any(map(is_potentially_variable, terms)) else constant_node_type)(tuple(terms))
    index = next((index for index in map(get_row_index, terms) if index is not None), None)
    aligned = (align_rows(f"an argument of {name}", term, index) for term in terms)
    columns = [_get_elements(term) if _is_array(term) else [term] for term in aligned]
    lengths = [len(column) for column in columns]
    if not set(lengths) <= {1, max(lengths)}:
        raise InputError(f"Expected arrays of equal length in {name}, got lengths {lengths}.")
    rows = zip(*(column * (max(lengths) // len(column)) for column in columns), strict=True)
    return np.array([_reduce_terms(name, row, reduce_numbers, node_type, constant_node_type) for row in rows])


def _is_array(term: object) -> bool:
    return not isinstance(term, NumericValue | float | int | str) and isinstance(term, Iterable)


def _get_elements(array: NumericValue) -> list[Operand]:
    """Dicts and indexed components iterate over their keys."""
    return list(array.values() if isinstance(array, Mapping | IndexedComponent) else array)
