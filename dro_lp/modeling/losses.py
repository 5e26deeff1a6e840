"""Calling the user's function: once on variables that stand for ξ, or once at each support point."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Real

import numpy as np
import pyomo.core as pyo
from pyomo.common.errors import PyomoException
from pyomo.core.base.block import BlockData
from pyomo.core.expr.numvalue import NumericValue

from dro_lp.ambiguity.divergence.ball import DivergenceBall
from dro_lp.ambiguity.moments.moment_set import MomentSet
from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.core.errors import InputError
from dro_lp.core.points import PointLayout
from dro_lp.modeling.coefficients import Coefficient
from dro_lp.modeling.convexity import ConvexityAnalyzer
from dro_lp.modeling.piecewise import PiecewiseLinear
from dro_lp.modeling.tracing import format_expression

type Ambiguity = WassersteinBall | DivergenceBall | MomentSet


def call_with_symbols[T](
    block: BlockData,
    name: str,
    rule: Callable[..., T],
    layout: PointLayout,
    fixed: Mapping[int, float] | None = None,
) -> T:
    """Return `rule(xi)` on the variables `block.xi`, with numbers at the `fixed` coordinates.

    `name` is the parameter that `rule` was passed as.
    """
    if block.component("xi") is None:
        block.xi = pyo.Var(range(layout.dimension), doc="ξ, the uncertain point; it is in no constraint")
    coordinates = [(fixed or {}).get(j, variable) for j, variable in block.xi.items()]
    point = coordinates[0] if layout.scalar else next(layout.iterate_points(np.array([coordinates], object)))
    with explain_symbolic_errors(name):
        return rule(point)


def validate_expression(name: str, returned: object) -> Coefficient:
    """Return the result of the user's function `name` as a float or a numeric Pyomo expression."""
    if isinstance(returned, np.ndarray) and returned.size == 1 and not np.ma.is_masked(returned):
        returned = returned.item()
    if isinstance(returned, Real | np.bool_):
        return float(returned)
    if not isinstance(returned, NumericValue):
        raise InputError(
            f"{name} returned {type(returned).__name__}. Return one number or expression; "
            "reduce an array with sum()."
        )
    return returned


def trace_loss(
    block: BlockData,
    loss: Callable[..., object],
    layout: PointLayout,
    analyzer: ConvexityAnalyzer,
    fixed: Mapping[int, float] | None = None,
) -> tuple[Coefficient, PiecewiseLinear]:
    """Return the loss as an expression in `block.xi`, and as a signed convex function."""
    expression = validate_expression("loss", call_with_symbols(block, "loss", loss, layout, fixed))
    return expression, analyzer.convert_expression(expression, block.xi)


def get_support_points(ambiguity: Ambiguity) -> list[object]:
    """Return the points as the user's function receives them: indices, for a ball made from costs."""
    if ambiguity.points is None or ambiguity.layout is None:
        return list(range(ambiguity.size or 0))
    return list(ambiguity.layout.iterate_points(ambiguity.points))


def format_point(ambiguity: Ambiguity, k: int) -> str:
    if ambiguity.points is None:
        return f"support point {k}"
    return f"support point {k} ({format_expression(ambiguity.points[k].tolist())[1:-1]})"


def trace_at_point(
    name: str, call: Callable[[], object], ambiguity: Ambiguity, k: int, analyzer: ConvexityAnalyzer
) -> tuple[Coefficient, PiecewiseLinear]:
    """Return the result of `call` for support point `k`, and that as a signed convex function."""
    try:
        with explain_symbolic_errors(name, ()):
            expression = validate_expression(name, call())
        return expression, analyzer.convert_expression(expression, {})
    except InputError as error:
        raise InputError(f"At {format_point(ambiguity, k)}: {error}") from error.__cause__


@contextmanager
def _suppress_value_logging() -> Iterator[None]:
    """`pyo.value(xi)` logs an error before it raises one. Other threads' messages still pass."""
    logger, thread = logging.getLogger(pyo.value.__module__), threading.get_ident()

    def filter_record(record: logging.LogRecord) -> bool:
        return record.thread != thread or record.levelno < logging.ERROR

    logger.addFilter(filter_record)
    try:
        yield
    finally:
        logger.removeFilter(filter_record)


@contextmanager
def explain_symbolic_errors(
    name: str, error_types: tuple[type[Exception], ...] = (TypeError,)
) -> Iterator[None]:
    """Convert the error from a branch or a `math` function on a Pyomo symbol into an `InputError`."""
    try:
        with _suppress_value_logging():
            yield
    except (PyomoException, *error_types) as error:
        raise InputError(
            f"{name} failed on Pyomo's symbols: {str(error).splitlines()[0].rstrip('.')}. If that comes "
            "from a comparison, an if, max(), np.maximum or a function from math, use dro.maximum, "
            "dro.minimum and abs. On a finite support, any function of xi alone is allowed."
        ) from error
