"""Functions that build Pyomo expressions and constraints."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import batched

import numpy as np
import pyomo.core as pyo
from numpy.typing import ArrayLike
from pyomo.common.gc_manager import PauseGC
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData
from pyomo.core.expr import LinearExpression, MonomialTermExpression
from pyomo.core.expr.numeric_expr import UnaryFunctionExpression

from dro_lp.core.arrays import Floats
from dro_lp.solvers.time_limit import ROWS_PER_DEADLINE_CHECK, get_deadline


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Wrap or decorate code whose many new objects the garbage collector would scan repeatedly."""
    with PauseGC():
        yield


def dot(coefficients: ArrayLike, variables: Iterable[VarData]) -> LinearExpression:
    """Return Σ coefficient · variable. Pyomo is several times slower on NumPy's numbers than on Python's."""
    terms = zip(np.asarray(coefficients, float).tolist(), variables, strict=True)
    return LinearExpression([MonomialTermExpression(term) for term in terms])


def declare_constraint(
    block: BlockData, *index: object, doc: str, name: str | None = None
) -> Callable[[Callable[..., object]], None]:
    """Like the decorator `block.Constraint`, but the rule is not kept, so that the model pickles."""

    def add_constraint(rule: Callable[..., object]) -> None:
        constraint = pyo.Constraint(*index, doc=doc)
        block.add_component(name or rule.__name__, constraint)
        for keys in batched(constraint.index_set(), ROWS_PER_DEADLINE_CHECK, strict=False):
            get_deadline().get_remaining_seconds()
            for key in keys:
                constraint[key] = rule(block, *key) if isinstance(key, tuple) else rule(block, key)

    return add_constraint


def get_values(entries: Iterable[VarData | float]) -> Floats:
    """Return the current values of variables and numbers. A variable without a value counts as 0."""
    return np.array([entry if isinstance(entry, float) else entry.value or 0.0 for entry in entries])


def require_cuts(block: BlockData, variable: VarData, missing: str) -> pyo.Block:
    """Add a guard constraint that every solver rejects, so that none solves the relaxation without cuts."""
    block.exact = pyo.Block(doc=f"stands for {missing}, which dro.solve enforces by cuts")
    block.exact.needs_dro_solve = pyo.Constraint(
        expr=NeedsDroSolve((variable,), "NeedsDroSolve", _return_one) <= 0,
        doc="other solvers reject this constraint",
    )
    return block.exact


def _return_one(_: float) -> float:
    """A solver that evaluates the row, since its variable is fixed, finds it infeasible."""
    return 1.0


class NeedsDroSolve(UnaryFunctionExpression):
    """A function that no solver interface knows. Its name shows in their error messages."""

    __slots__ = ()
