"""An exact chance constraint over a Wasserstein ball on a continuous support.

At order 1, let `d_i = max(0, min_p −g_ip / ‖a_p‖_*)` be the distance from sample `i` to the unsafe set. The
violation probability is at most ε if moving the nearest ε of the mass there costs at least θ (Chen, Kuhn and
Wiesemann; Xie). By LP duality, and with a binary `z_i` that selects `d_i = 0`:

    ε t − Σ_i w_i r_i ≥ θ,    t − r_i ≤ −g_ip / ‖a_p‖_* + M_ip z_i,    t − r_i ≤ T (1 − z_i),    r ≥ 0

This is linear if the slopes `a_p` are constant, or if all rows have the same `‖a_p(x)‖_*`, which then
multiplies θ. With constant slopes, only the samples beyond each row's ε-quantile need a row (Ho-Nguyen,
Kılınç-Karzan, Küçükyavuz and Lee). Two more bounds follow from the data:

- Each row alone must satisfy the constraint, which gives its least margin. Only a sample beyond that margin
  can be violated, so few samples need a binary. `M_ip z_i` becomes the smaller `v_ip` of the mixing set,
  which gives their path inequalities.
- `d_i ≥ t − max_p excess_ip`, so some `t ≤ T` is feasible whenever any is.

At order ∞ each sample moves by θ, which is the sample average of the rows `g_ip + θ ‖a_p‖_* ≤ 0`.
"""

import copy
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData

from dro_lp.ambiguity.supports import Box
from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError
from dro_lp.modeling.constraints.reformulations.big_m import (
    MASS_ROUNDING,
    LinearMap,
    SampledRow,
    check_size,
    compute_big_m,
    compute_excess,
    compute_min_threshold,
    compute_quantile,
    make_unbounded_error,
)
from dro_lp.modeling.constraints.reformulations.rows import AffineRow, Term, add_terms
from dro_lp.modeling.constraints.reformulations.sample_average import (
    add_indicators,
    add_margins,
    add_mixing_inequalities,
    add_sample_average,
    list_sample_terms,
)
from dro_lp.modeling.constraints.relations import Expression
from dro_lp.modeling.geometry import DUAL_NORM, NORMS
from dro_lp.modeling.reformulations.norms import add_norm_bounds
from dro_lp.solvers.expressions import declare_constraint, dot

# Keeps T feasible where the bound that it is computed from is attained.
_HEADROOM = 1 + 1e-6
_TANGENT_COUNT = 12


class UncertainRow:
    """One row at the samples of a ball, with its slopes in the coordinates `scale * ξ`."""

    def __init__(self, row: AffineRow, ball: WassersteinBall) -> None:
        assert ball.samples is not None and ball.scale is not None
        self.index, self.coordinates = row.relation.index, list(row.slopes)
        slopes = LinearMap.from_expressions(list(row.slopes.values()))
        samples = ball.samples[np.ix_(ball.weights > 0, self.coordinates)]
        self.sampled = SampledRow.from_samples(row.intercept, slopes.premultiply(samples))
        self.scale, self.dual_norm = ball.scale[self.coordinates], DUAL_NORM[NORMS[str(ball.metric)]]
        self.slopes = slopes.scale(1 / self.scale)

    def normalize(self) -> UncertainRow:
        """Return the same row, scaled so that the largest coefficient of its slopes is 1."""
        factor = 1 / float(abs(np.column_stack((self.slopes.constants, self.slopes.matrix))).max() or 1)
        row = copy.copy(self)
        row.slopes = self.slopes.scale(factor)
        row.sampled = SampledRow(factor * self.sampled.intercept, self.sampled.samples.scale(factor))
        return row

    def compute_max_norm(self) -> float:
        """Return an upper bound on `‖a(x)‖_*`, which is its value if the slopes are constant."""
        entries = np.abs(self.slopes.ranges).max(axis=0)
        return float(np.linalg.norm(entries, self.dual_norm))

    def compute_supremum(self, support: object) -> float:
        """Return the greatest `a·ξ` on the support, or infinity if no bound obstructs the cheapest move."""
        if isinstance(support, Box):
            lower, upper = support.lower[self.coordinates], support.upper[self.coordinates]
            slopes = self.slopes
            can_fall, can_rise = slopes.ranges[0] < 0, slopes.ranges[1] > 0
            is_open = ~(can_rise & np.isfinite(upper)) & ~(can_fall & np.isfinite(lower))
            rates = abs(slopes.constants)
            if is_open.all():
                return math.inf
            if not slopes.variables and np.count_nonzero(rates) == 1:
                j = rates.argmax()
                return float(slopes.constants[j] * self.scale[j] * (upper if can_rise[j] else lower)[j])
            if not slopes.variables and self.dual_norm == math.inf and is_open[rates == rates.max()].any():
                return math.inf
        raise make_inexact_error(
            f"the bounds of the support limit inequality {self.index}, which involves several coordinates of "
            "xi or a product of xi and a decision. support=dro.Box() is exact for the larger ball"
        )


def make_inexact_error(cause: str) -> InputError:
    return InputError(
        f'This chance constraint has no exact reformulation: {cause}. Pass method="cvar" for the '
        "conservative approximation, or use a finite support."
    )


def add_wasserstein_rows(
    block: BlockData, ball: WassersteinBall, rows: Sequence[AffineRow], risk: float
) -> None:
    """Limit the worst-case probability that any of `rows` is violated to `risk`, which is ε."""
    weights = ball.weights[ball.weights > 0]
    uncertain = [UncertainRow(row, ball) for row in rows]
    check_size(sum(row.sampled.samples.matrix.size + int(risk * len(weights)) for row in uncertain))
    if ball.radius == 0:
        add_sample_average(block, [row.sampled for row in uncertain], weights, risk)
        return
    if ball.order not in (1, math.inf):
        raise make_inexact_error(f"order is {ball.order:g}, and only orders 1 and infinity give linear rows")
    suprema = [row.compute_supremum(ball.support) for row in uncertain]
    if ball.order == math.inf:
        add_sample_average(block, _move_samples(block, uncertain, suprema, ball.radius), weights, risk)
    elif any(row.slopes.variables for row in uncertain):
        _add_left_hand_sides(block, uncertain, weights, risk, ball.radius)
    else:
        _add_right_hand_sides(block, uncertain, suprema, weights, risk, ball.radius)


def _move_samples(
    block: BlockData, rows: Sequence[UncertainRow], suprema: Sequence[float], radius: float
) -> list[SampledRow]:
    """Return each row at the worst point within `radius` of each sample."""
    _add_slope_norms(block, {p: row for p, row in enumerate(rows) if row.slopes.variables})
    moved = []
    for p, (row, supremum) in enumerate(zip(rows, suprema, strict=True)):
        if row.slopes.variables:
            moved.append(replace(row.sampled, intercept=row.sampled.intercept + radius * block.slope_norm[p]))
        else:
            constants = np.minimum(row.sampled.samples.constants + radius * row.compute_max_norm(), supremum)
            moved.append(replace(row.sampled, samples=replace(row.sampled.samples, constants=constants)))
    return moved


def _add_slope_norms(block: BlockData, rows: dict[int, UncertainRow]) -> None:
    if rows:
        block.slope_norm = pyo.Var(list(rows), bounds=(0, None), doc="At least ‖a(x)‖_*, for a row's slopes")
        vectors = [row.slopes.build_entries() for row in rows.values()]
        bounds = list(zip(vectors, block.slope_norm.values(), strict=True))
        add_norm_bounds(block, next(iter(rows.values())).dual_norm, bounds)


def _get_max_violated_mass(weights: Floats, risk: float) -> float:
    """At a positive radius the violated samples have a mass strictly below ε."""
    if np.ptp(weights):
        return risk
    return (math.ceil((risk - MASS_ROUNDING) * len(weights)) - 1) / len(weights)


def _add_right_hand_sides(
    block: BlockData,
    rows: Sequence[UncertainRow],
    suprema: Sequence[float],
    weights: Floats,
    risk: float,
    radius: float,
) -> None:
    """Rows with constant slopes, divided by their norms.

    A row that holds on the whole support cannot be violated at any cost. That takes the margin
    `safe_margins[p]`, and the binary `always_holds[p]` then releases the row.
    """
    max_mass = _get_max_violated_mass(weights, risk)
    values_at_quantile, excess, min_margins, safe_margins = {}, {}, {}, {}
    for p, (row, supremum) in enumerate(zip(rows, suprema, strict=True)):
        norm, values = row.compute_max_norm(), row.sampled.samples.constants
        quantile = float(compute_quantile(values, weights, max_mass))
        values_at_quantile[p] = add_terms([(1, row.sampled.intercept), (1, quantile)]) / (norm or 1)
        excess[p] = (values - quantile) / (norm or 1)
        safe_margins[p] = (supremum - quantile) / norm if norm else 0
        min_margins[p] = min(compute_min_threshold(excess[p], weights, risk, radius), safe_margins[p])
    add_margins(block, values_at_quantile)
    for p, min_margin in min_margins.items():
        block.margin[p].setlb(min_margin)
    coupled = [p for p in min_margins if min_margins[p] < safe_margins[p]]
    if len(coupled) <= 1:
        return  # The least margin is exact for one row.
    big_m = {p: (excess[p] - min_margins[p]).clip(0) for p in coupled}
    add_indicators(block, big_m, weights, max_mass)
    add_mixing_inequalities(block, big_m, min_margins)
    worst_excess = np.max([excess[p] for p in coupled], axis=0)
    max_threshold = _add_transport_budget(block, worst_excess, weights, risk, radius, radius)
    _add_threshold_bounds(block, weights, risk, radius)
    releasable = [p for p in coupled if safe_margins[p] - excess[p].max() < max_threshold]
    block.always_holds = pyo.Var(releasable, domain=pyo.Binary, doc="1 if a row holds on the whole support")

    @declare_constraint(block, releasable, doc="A released row holds at the bound of the support")
    def holds_on_support(block: BlockData, p: int) -> object:
        return block.margin[p] >= min_margins[p] + (safe_margins[p] - min_margins[p]) * block.always_holds[p]

    def list_terms(p: int, sample_excess: float) -> list[Term]:
        """Return the terms of `t − distance`, for a sample with this excess."""
        terms: list[Term] = [(1, block.distance_threshold), (-1, block.margin[p]), (1, sample_excess)]
        release = max_threshold - safe_margins[p] + sample_excess
        return [*terms, (-release, block.always_holds[p])] if release > 0 else terms

    @declare_constraint(block, coupled, doc="t is at most each row's distance at its quantile")
    def threshold_within_margin(block: BlockData, p: int) -> object:
        return add_terms(list_terms(p, 0.0)) <= 0

    beyond = [(p, i) for p in coupled for i in np.flatnonzero(excess[p] > 0).tolist()]

    @declare_constraint(block, beyond, doc="t − r_i ≤ distance_ip + v_ip, the path inequality")
    def within_distance(block: BlockData, p: int, i: int) -> object:
        reliefs = [(-1, block.shortfall[i]), (-1, block.violation[p, i] if big_m[p][i] else 0.0)]
        return add_terms([*list_terms(p, float(excess[p][i])), *reliefs]) <= 0


def _add_left_hand_sides(
    block: BlockData, rows: Sequence[UncertainRow], weights: Floats, risk: float, radius: float
) -> None:
    """Rows whose slopes have one norm `‖a(x)‖_*`, up to a constant factor, multiplied through by it."""
    rows = [row.normalize() for row in rows]
    signatures = [_compute_norm_signature(row.slopes) for row in rows]
    for row, signature in zip(rows, signatures, strict=True):
        if signature != signatures[0]:
            raise make_inexact_error(
                f"inequalities {rows[0].index} and {row.index} must hold jointly, and the decisions multiply "
                "xi in them by different slopes"
            )
    max_norm, max_mass = rows[0].compute_max_norm(), _get_max_violated_mass(weights, risk)
    if math.isinf(max_norm):
        raise make_unbounded_error(rows[0].slopes)
    sampled = {p: row.sampled for p, row in enumerate(rows)}
    excess = {p: compute_excess(row, weights, max_mass) for p, row in sampled.items()}
    big_m = {p: compute_big_m(row, weights, max_mass, excess[p]) for p, row in sampled.items()}
    _add_slope_norms(block, {0: rows[0]})
    add_indicators(block, big_m, weights, max_mass)
    worst_excess = np.max(list(excess.values()), axis=0)
    _add_transport_budget(block, worst_excess, weights, risk, radius * block.slope_norm[0], radius * max_norm)
    values, t = list_sample_terms(block, sampled, big_m), block.distance_threshold

    @declare_constraint(block, list(values), doc="t − r_i ≤ −g_ip + M z_i")
    def within_distance(block: BlockData, p: int, i: int) -> object:
        return add_terms([(1, t), (-1, block.shortfall[i]), *values[p, i]]) <= 0


def _compute_norm_signature(slopes: LinearMap) -> list[tuple[Hashable, ...]]:
    """Return a key that vectors share if their entries are equal up to order and sign."""
    order = np.argsort([id(variable) for variable in slopes.variables]).astype(np.intp)
    keys = [0, *(id(slopes.variables[j]) for j in order)]
    entries = []
    for row in np.column_stack((slopes.constants, slopes.matrix[:, order])):
        if len(used := np.flatnonzero(row)):
            entries.append(tuple((keys[j], f"{row[j] * np.sign(row[used[0]]):.13g}") for j in used))
    return sorted(entries)


def _add_transport_budget(
    block: BlockData, excess: Floats, weights: Floats, risk: float, budget: Expression, max_budget: float
) -> float:
    """Add `t`, `r` and the rows without any `g_ip`. Return `T`, the upper bound of `t`."""
    max_threshold = compute_min_threshold(excess.clip(0), weights, risk, max_budget)
    if (least_slope := risk - _get_max_violated_mass(weights, risk)) > 0:
        # Until it reaches the budget, ε t − Σ w r grows with t at this rate or more.
        max_threshold = min(max_threshold, max_budget / least_slope)
    max_threshold *= _HEADROOM
    block.distance_threshold = t = pyo.Var(bounds=(0, max_threshold), doc="t, the longest move of any mass")
    block.shortfall = r = pyo.Var(pyo.Any, dense=False, bounds=(0, None), doc="r, t less a sample's distance")
    samples = np.flatnonzero((excess > 0) | (not isinstance(budget, float))).tolist()
    block.exhausts_budget = pyo.Constraint(
        expr=risk * t - dot(weights[samples], [r[i] for i in samples]) >= budget,
        doc="ε t − Σ w r ≥ θ: moving a mass of ε to the unsafe set costs the whole radius",
    )

    @declare_constraint(block, list(block.is_violated), doc="t − r_i ≤ T (1 − z_i)")
    def violated_has_no_distance(block: BlockData, i: int) -> object:
        return t - r[i] + max_threshold * block.is_violated[i] <= max_threshold

    return max_threshold


def _add_threshold_bounds(block: BlockData, weights: Floats, risk: float, radius: float) -> None:
    """Violated samples cost nothing to move, so `t (ε − Σ w z) ≥ θ`. That region is convex."""
    t, z = block.distance_threshold, block.is_violated
    t.setlb(radius / risk)
    mass, slacks = dot(weights[list(z)] / risk, z.values()), (0.8 ** np.arange(_TANGENT_COUNT)).tolist()

    @declare_constraint(block, list(z), doc="r_i ≥ (θ / ε) z_i")
    def violated_has_shortfall(block: BlockData, i: int) -> object:
        return radius / risk * z[i] <= block.shortfall[i]

    @declare_constraint(block, range(len(slacks) if len(z) else 0), doc="A tangent of t ≥ θ / (ε − Σ w z)")
    def threshold_covers_violations(block: BlockData, k: int) -> object:
        return add_terms([(1, mass), (-(slacks[k] ** 2) * risk / radius, t)]) <= 1 - 2 * slacks[k]
