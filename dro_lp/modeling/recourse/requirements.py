"""Which scenario blocks are active: those of the points that the set can reach at its current radius."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData

from dro_lp.ambiguity.divergence.ball import DivergenceBall
from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.core.arrays import Bools, Floats, Ints
from dro_lp.modeling.losses import Ambiguity
from dro_lp.modeling.specification import get_zero_variable


def find_reachable_points(ambiguity: Ambiguity) -> Bools:
    """Return a mask of the support points to which some member of the set gives positive probability."""
    is_reachable = np.ones(ambiguity.size or 0, bool)
    if isinstance(ambiguity, WassersteinBall) and (
        ambiguity.radius <= ambiguity.min_radius or ambiguity.order == math.inf
    ):
        assert ambiguity.cost is not None
        is_reachable[:] = False
        for _, costs in ambiguity.cost.iterate_blocks(np.flatnonzero(ambiguity.weights)):
            is_reachable |= (costs == costs.min(axis=1, keepdims=True)).any(axis=0)
    elif isinstance(ambiguity, DivergenceBall) and (ambiguity.radius == 0 or ambiguity.is_smooth):
        is_reachable = ambiguity.weights > 0
    return is_reachable


def expand_losses(losses: Floats, indices: Ints, size: int) -> Floats:
    """Return a loss for every support point. The unreachable ones, not in `indices`, get the minimum."""
    expanded = np.full(size, losses.min())
    expanded[indices] = losses
    return expanded


def guard_radius(block: BlockData, ball: WassersteinBall | DivergenceBall, radius: pyo.Param) -> None:
    """Activate the required `block.stage[k]`, and make a plain solver fail once `radius` requires others."""
    min_radius = ball.min_radius if isinstance(ball, WassersteinBall) else 0.0
    # A step function of the radius. Several solver interfaces cannot read an Expr_if.
    regime = (radius - min_radius) / (radius - min_radius + 1e-300)
    is_order_infinity = isinstance(ball, WassersteinBall) and ball.order == math.inf
    regime = radius / (ball.radius or 1) if is_order_infinity else regime
    block.radius_regime = pyo.Expression(expr=regime, doc="Determines the reachable points")
    block.stage_regime = pyo.Param(initialize=0, mutable=True, doc="radius_regime of the active stages")
    if is_order_infinity or not find_reachable_points(ball.with_radius(min_radius)).all():
        block.stages_match_radius = pyo.Constraint(
            expr=get_zero_variable(block) == block.radius_regime - block.stage_regime,
            doc="After the radius changes the reachable points, dro.solve must choose the stages again",
        )
    _activate_stages(block, find_reachable_points(ball).tolist(), pyo.value(block.radius_regime))


@contextmanager
def match_stages_to_radius(block: BlockData, ambiguity: Ambiguity) -> Iterator[None]:
    """Activate the stages that `ambiguity` can reach. An error restores the previous ones."""
    if block.component("stage_regime") is None:
        yield
        return
    previous = [stage.active for stage in block.stage.values()], block.stage_regime.value
    _activate_stages(block, find_reachable_points(ambiguity).tolist(), pyo.value(block.radius_regime))
    try:
        yield
    except BaseException:
        _activate_stages(block, *previous)
        raise


def _activate_stages(block: BlockData, is_required: list[bool], regime: float) -> None:
    for stage, is_active in zip(block.stage.values(), is_required, strict=True):
        if stage.active != is_active:
            stage.activate() if is_active else stage.deactivate()
    block.stage_regime = regime
