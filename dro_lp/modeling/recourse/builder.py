"""The choice between the extensive form and Benders decomposition."""

from pyomo.core.base.block import BlockData

from dro_lp.ambiguity.supports import Box
from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.core.errors import InputError
from dro_lp.modeling.coefficients import Coefficient
from dro_lp.modeling.convexity import ConvexityAnalyzer
from dro_lp.modeling.finite import prepare_finite_set
from dro_lp.modeling.losses import Ambiguity
from dro_lp.modeling.recourse.decomposition import build_decomposition
from dro_lp.modeling.recourse.extensive_form import complete_extensive_form, iterate_stages
from dro_lp.modeling.recourse.stage import find_decisions
from dro_lp.modeling.recourse.template import NotDecomposableError
from dro_lp.modeling.specification import BlockRequest, Form

# Up to this many support points, an extensive form that is an LP is about as fast as the decomposition.
MAX_EXTENSIVE_POINTS = 50
# The number of cuts grows with the continuous decisions, so each needs this many points to repay it.
_POINTS_PER_DECISION = 10
_FINITE_SUPPORT_HINT = (
    "Pass the points that can occur as support, or state the cost with dro.maximum as a loss."
)


def build_recourse(block: BlockData, request: BlockRequest) -> Coefficient:
    """Add the second stages, and return an upper bound on the signed worst case."""
    if request.ambiguity.size is None:
        _validate_continuous_set(request.ambiguity)
        try:
            return build_decomposition(block, request)
        except NotDecomposableError as error:
            raise InputError(
                "On a Box, recourse must be an LP in which xi enters only the right-hand sides, the bounds "
                f"and the coefficients of the decisions, but {error}. {_FINITE_SUPPORT_HINT}"
            ) from error.__cause__
    request = request._replace(ambiguity=prepare_finite_set(request.ambiguity))
    existing, analyzer = set(block.component_map()), ConvexityAnalyzer(request.sign)
    stages = iterate_stages(block, request, analyzer)
    # The first stage shows the decisions, so the extensive form calls the function once for each point.
    first_cost = next(stages)
    if request.form != Form.AUTO or not _is_decomposition_faster(block, request.ambiguity):
        return complete_extensive_form(block, request, analyzer, [first_cost, *stages])
    _delete_components(block, keep=existing)
    try:
        return build_decomposition(block, request)
    except NotDecomposableError:
        _delete_components(block, keep=existing)
    return complete_extensive_form(block, request, analyzer, list(iterate_stages(block, request, analyzer)))


def _is_decomposition_faster(block: BlockData, ambiguity: Ambiguity) -> bool:
    """With integer decisions, the extensive form repeats its large LP at each node of the search tree."""
    decisions, point_count = find_decisions(block, [block.stage[0]]), ambiguity.size or 0
    continuous_count = sum(decision.is_continuous() for decision in decisions)
    is_small_lp = point_count <= MAX_EXTENSIVE_POINTS and continuous_count == len(decisions)
    has_enough_points = continuous_count * _POINTS_PER_DECISION <= point_count
    return ambiguity.points is not None and has_enough_points and not is_small_lp


def _delete_components(block: BlockData, keep: set[str]) -> None:
    for name in set(block.component_map()) - keep:
        block.del_component(name)


def _validate_continuous_set(ball: Ambiguity) -> None:
    if not isinstance(ball, WassersteinBall) or not isinstance(ball.support, Box) or ball.support.categories:
        raise InputError(
            f"Expected a finite support or a WassersteinBall on a numeric Box for recourse, got {ball}. "
            f"{_FINITE_SUPPORT_HINT}"
        )
    assert ball.scale is not None
    metrics = ("cityblock",) if len(ball.scale) > 1 else ("cityblock", "euclidean", "chebyshev", "minkowski")
    if ball.metric not in metrics or ball.order != 1 or not ball.scale.all():
        raise InputError(
            'On a Box, recourse is exact only for metric="cityblock", order=1 and a positive scale, got '
            f"metric={ball.metric!r}, order={ball.order:g} and a minimum scale of {ball.scale.min():g}. "
            f"{_FINITE_SUPPORT_HINT}"
        )
