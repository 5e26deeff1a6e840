"""The Pyomo block that users put in their models."""

from collections.abc import Callable, Hashable, Iterable, Mapping

import pyomo.core as pyo
from pyomo.core.base.block import BlockData, declare_custom_block
from pyomo.core.expr import InequalityExpression

from dro_lp.ambiguity.deferred import suspend_building
from dro_lp.ambiguity.divergence.ball import DivergenceBall
from dro_lp.ambiguity.moments.moment_set import MomentSet
from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.core.errors import InputError
from dro_lp.core.report import Report
from dro_lp.core.validation import PandasObject, validate_choice, validate_fraction
from dro_lp.modeling.continuous import build_continuous_block
from dro_lp.modeling.evaluation import build_distribution, compute_radius_derivative, compute_worst_case
from dro_lp.modeling.extension import bind_methods
from dro_lp.modeling.finite import build_finite_block
from dro_lp.modeling.losses import Ambiguity
from dro_lp.modeling.moments import build_moment_block
from dro_lp.modeling.recourse.builder import build_recourse
from dro_lp.modeling.solve_hook import solve_and_certify
from dro_lp.modeling.specification import BlockRequest, Form, get_zero_variable
from dro_lp.modeling.worst_case_solution import Distribution
from dro_lp.solvers.config import SolverLike
from dro_lp.solvers.expressions import declare_constraint, pause_garbage_collection
from dro_lp.solvers.hooks import declare_solve_hook

type Rule = Callable[..., object]


@declare_custom_block(name="WorstCase")
class WorstCaseData(BlockData):
    """A worst case inside a model, as returned by `worst_case` and `worst_case_cvar`.

    The methods work at the current values of the decisions, certify their result, and leave the model
    unchanged. They use `solver` only for second stages or a finite support.

    Attributes
    ----------
    expectation : pyomo Expression
        The worst case, wherever the model minimises it or bounds it from above.
    radius : mutable pyomo Param
        The radius of the ball.
    """

    def value(self, solver: SolverLike = "highs") -> float:
        """Return the worst case. It is exact even where `expectation` is slack.

        Examples
        --------
        >>> dro.worst_case(dro.WassersteinBall([1, 3], 0.5, dro.Box()), lambda xi: 2 * xi).value()
        5.0
        """
        return float(self.specification.sign * compute_worst_case(self, solver).value)

    def distribution(self, solver: SolverLike = "highs") -> Distribution:
        """Return a `Distribution` in the ambiguity set that attains `value()`.

        Examples
        --------
        >>> block = dro.worst_case(dro.WassersteinBall([1], 9, dro.Box(0, 4)), lambda xi: xi)
        >>> block.distribution().points.tolist()
        [4.0]
        """
        return build_distribution(self, compute_worst_case(self, solver))

    def price(self, solver: SolverLike = "highs") -> float:
        """Return the rate at which `value()` worsens with the radius; at a breakpoint, a subgradient.

        Examples
        --------
        >>> dro.worst_case(dro.WassersteinBall([1, 3], 0.5, dro.Box()), lambda xi: 2 * xi).price()
        2.0
        """
        return compute_radius_derivative(self, solver)

    def recourse(self, point: object, solver: SolverLike = "highs") -> Report:
        """Return the optimal second stage at `point`: its `value`, `variables` and solved `block`.

        Examples
        --------
        >>> def add_purchase(stage, demand):
        ...     stage.bought = pyo.Var(bounds=(demand, None))
        ...     return 3 * stage.bought
        >>> dro.worst_case(dro.WassersteinBall([2], 1, [2, 5]), recourse=add_purchase).recourse(5).value
        15.0
        """
        with suspend_building():
            return self.specification.solve_recourse(self, point, solver)


def worst_case(
    ambiguity: Ambiguity | Mapping[Hashable, Ambiguity],
    loss: Rule | None = None,
    *,
    recourse: Rule | None = None,
    sense: str = "max",
    form: str = "auto",
    index: Iterable[Hashable] | None = None,
) -> WorstCaseData:
    """Return a block whose `expectation` is the worst expected loss, wherever the model minimises it.

    Parameters
    ----------
    ambiguity : WassersteinBall, DivergenceBall or MomentSet
        With `index`, it may be a dict or a pandas Series with one set for each member.
    loss : callable, optional
        `loss(xi)` returns an expression that is convex and piecewise linear in `xi` and in the decisions.
        `xi` is a number for samples of shape (n,), and an array of shape (d,) for samples of shape (n, d).
    recourse : callable, optional
        In place of `loss`: `recourse(block, xi)` adds a second stage to `block`, and returns its cost.
    sense : {"max", "min"}
        "min" is for a profit, which the model must maximise or bound from below.
    form : {"auto", "textbook"}
        "textbook" builds the published dual in full, without compact forms or generated constraints.
    index : iterable, optional
        Builds one block for each member, which the function receives after `xi`.

    Returns
    -------
    WorstCaseData
        A Pyomo block, indexed if `index` is given.

    Examples
    --------
    >>> m, ball = pyo.ConcreteModel(), dro.WassersteinBall([20, 40], radius=1, support=dro.Box())
    >>> m.order = pyo.Var()
    >>> m.cost = dro.worst_case(ball, loss=lambda xi: dro.maximum(m.order - xi, 3 * (xi - m.order)))
    >>> m.objective = pyo.Objective(expr=m.cost.expectation)
    >>> dro.solve(m).objective
    13.0
    """
    return _build_blocks(ambiguity, loss, recourse, sense, form, index, None)


def worst_case_cvar(
    ambiguity: Ambiguity | Mapping[Hashable, Ambiguity],
    loss: Rule | None = None,
    *,
    level: float = 0.95,
    recourse: Rule | None = None,
    sense: str = "max",
    form: str = "auto",
    index: Iterable[Hashable] | None = None,
) -> WorstCaseData:
    """Return a block whose `expectation` is the worst conditional value at risk of the loss.

    Parameters
    ----------
    ambiguity, loss, recourse, sense, form, index
        As for `worst_case`.
    level : float
        In (0, 1). The risk is the mean of the worst `1 − level` of the outcomes.

    Returns
    -------
    WorstCaseData
        A Pyomo block, indexed if `index` is given. Its variable `threshold` is the value at risk.

    Examples
    --------
    >>> ball = dro.WassersteinBall([1, 2, 3, 4], radius=0.25, support=dro.Box())
    >>> dro.worst_case_cvar(ball, lambda xi: xi, level=0.5).value()
    4.0
    """
    return _build_blocks(ambiguity, loss, recourse, sense, form, index, validate_fraction("level", level))


def _build_blocks(
    ambiguity: Ambiguity | Mapping[Hashable, Ambiguity],
    loss: Rule | None,
    recourse: Rule | None,
    sense: str,
    form: str,
    index: Iterable[Hashable] | None,
    level: float | None,
) -> WorstCaseData:
    sign = 1.0 if validate_choice("sense", sense, ("max", "min")) == "max" else -1.0
    validate_choice("form", form, list(Form))
    if (loss is None) == (recourse is None):
        raise InputError("Pass either loss=lambda xi: ... or recourse=lambda block, xi: ..., and not both.")
    name, function = ("recourse", recourse) if loss is None else ("loss", loss)
    if not callable(function):
        raise InputError(f"{name} is a {type(function).__name__}. Pass a function, such as lambda xi: ...")
    sets = dict(ambiguity) if isinstance(ambiguity, Mapping | PandasObject) and index is not None else None
    # The blocks are built now and apart from the model, so that an error leaves the model unchanged.
    container = globals()["WorstCase"](*([] if index is None else [index]), concrete=True)
    with pause_garbage_collection(), suspend_building():
        for member, block in container.items():
            key = () if index is None else member if isinstance(member, tuple) else (member,)
            member_set = _validate_set(ambiguity if sets is None else sets.get(member))
            request = BlockRequest(member_set, _bind_index(function, key), sign, level, Form(form))
            populate_block(block, request, has_recourse=loss is None)
    return container


def _bind_index(function: Rule, key: tuple[Hashable, ...]) -> Rule:
    return lambda *arguments: function(*arguments, *key)


def _validate_set(ambiguity: object) -> Ambiguity:
    if not isinstance(ambiguity, WassersteinBall | DivergenceBall | MomentSet):
        raise InputError(
            f"ambiguity is a {type(ambiguity).__name__}. Pass a WassersteinBall, a DivergenceBall or a "
            "MomentSet; with index=, a dict must have one for each member."
        )
    return ambiguity


def populate_block(block: BlockData, request: BlockRequest, *, has_recourse: bool = False) -> None:
    """Build a worst case in the empty `block`."""
    if request.level is not None:
        block.threshold = pyo.Var(doc="The value at risk of the loss, or of the negated profit")
    if has_recourse:
        bound = build_recourse(block, request)
    elif request.ambiguity.size is not None:
        bound = build_finite_block(block, request)
    elif isinstance(request.ambiguity, MomentSet):
        bound = build_moment_block(block, request)
    else:
        bound = build_continuous_block(block, request)
    guard_convexity(block, block.specification.assumptions.weights)
    block.expectation = pyo.Expression(expr=request.sign * bound, doc="The worst case, where it is not slack")
    declare_solve_hook(block, solve_and_certify)
    methods = WorstCaseData.value, WorstCaseData.distribution, WorstCaseData.price, WorstCaseData.recourse
    bind_methods(block, block.expectation, *methods)


def guard_convexity(block: BlockData, weights: list[pyo.Expression]) -> None:
    """Make the model infeasible for a plain solver once one of the `weights` of maxima is negative."""
    if not weights:
        return
    zero = get_zero_variable(block)
    block.weighted_maxima = pyo.RangeSet(0, len(weights) - 1, doc="The weights that are not constants")

    @declare_constraint(block, block.weighted_maxima, doc="The weight of a maximum is nonnegative")
    def loss_stays_convex(block: BlockData, k: int) -> InequalityExpression:
        unit = abs(pyo.value(weights[k], exception=False) or 1) if pyo.is_fixed(weights[k]) else 1
        return zero <= weights[k] / unit
