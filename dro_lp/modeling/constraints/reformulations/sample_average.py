"""A limit on the mass of the samples at which any row is violated, with one binary `z_i` a sample.

    Σ_i w_i z_i ≤ ε,    g_ip ≤ M_ip z_i

A row with constant slopes must hold at its own ε-quantile `q_p`, with a `margin` of `−g_p(q_p) ≥ 0`. Sort the
samples beyond that quantile by decreasing excess `M_1p ≥ M_2p ≥ …`. The row fails at the first few of them,
which `s_kp = 1` marks, and these rows are the convex hull for one `p` (Luedtke, Ahmed and Nemhauser):

    margin_p + v_1p ≥ M_1p,    v_kp = v_{k+1,p} + (M_kp − M_{k+1,p}) s_kp,    z_k ≥ s_kp ≥ s_{k+1,p} ≥ 0

`v_kp` bounds the row's violation at sample k, and is at most `M_kp z_k`.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData

from dro_lp.core.arrays import Floats
from dro_lp.modeling.constraints.reformulations.big_m import (
    MASS_ROUNDING,
    SampledRow,
    compute_big_m,
    compute_excess,
    compute_quantile,
)
from dro_lp.modeling.constraints.reformulations.rows import (
    Term,
    add_coefficient_variables,
    add_terms,
    build_row,
)
from dro_lp.modeling.constraints.relations import Expression
from dro_lp.solvers.expressions import declare_constraint, dot


def add_sample_average(
    block: BlockData,
    rows: Sequence[SampledRow],
    weights: Floats,
    max_mass: float,
    quantiles: Mapping[int, float] | None = None,
) -> None:
    """Add the rows above. `quantiles` replaces the ε-quantile of each row with constant slopes."""
    constant = {p: row for p, row in enumerate(rows) if row.has_constant_slopes}
    varying = {p: row for p, row in enumerate(rows) if p not in constant}
    quantiles = quantiles or {
        p: float(compute_quantile(row.samples.constants, weights, max_mass)) for p, row in constant.items()
    }
    add_margins(block, {p: add_terms([(1, row.intercept), (1, quantiles[p])]) for p, row in constant.items()})
    big_m = {p: (row.samples.constants - quantiles[p]).clip(0) for p, row in constant.items()}
    if not varying and sum(column.any() for column in big_m.values()) <= 1:
        return  # One row holds with the required probability if it holds at its quantile.
    for p, row in varying.items():
        big_m[p] = compute_big_m(row, weights, max_mass, compute_excess(row, weights, max_mass))
    add_indicators(block, big_m, weights, max_mass)
    add_mixing_inequalities(block, {p: big_m[p] for p in constant}, dict.fromkeys(constant, 0.0))
    values = list_sample_terms(block, varying, big_m)

    @declare_constraint(block, list(values), doc="g_ip ≤ M_ip z_i")
    def holds_at_sample(block: BlockData, p: int, i: int) -> object:
        return build_row(block, values[p, i]) <= 0


def add_margins(block: BlockData, values_at_quantile: Mapping[int, Expression]) -> None:
    """Add `0 ≤ margin_p ≤ −g_p(q_p)`."""
    block.margin = pyo.Var(list(values_at_quantile), bounds=(0, None), doc="A row's slack at its quantile")

    @declare_constraint(block, list(values_at_quantile), doc="margin_p ≤ −g_p(q_p)")
    def holds_at_quantile(block: BlockData, p: int) -> object:
        return add_terms([(1, values_at_quantile[p]), (1, block.margin[p])]) <= 0


def add_indicators(block: BlockData, big_m: Mapping[int, Floats], weights: Floats, max_mass: float) -> None:
    """Add a binary for each sample with a positive big M, and `Σ_i w_i z_i ≤ max_mass`."""
    has_big_m = np.any([column > 0 for column in big_m.values()], axis=0)
    samples = np.flatnonzero(has_big_m & (weights <= max_mass + MASS_ROUNDING)).tolist()
    block.is_violated = pyo.Var(samples, domain=pyo.Binary, doc="z: 1 if a row may be violated at the sample")
    if samples and weights[samples].sum() > max_mass + MASS_ROUNDING:
        # In units of the typical weight, so that equal weights give an integer count.
        unit = float(np.median(weights[samples][weights[samples] > 0]))
        counts, limit = weights[samples] / unit, (max_mass + MASS_ROUNDING) / unit
        count, limit = dot(counts, block.is_violated.values()), limit if (counts % 1).any() else int(limit)
        block.violations_are_rare = pyo.Constraint(expr=count <= limit, doc="Σ w z ≤ ε")


def add_mixing_inequalities(
    block: BlockData, big_m: Mapping[int, Floats], min_margins: Mapping[int, float]
) -> None:
    """Add the rows with `s`. `big_m` is each sample's excess beyond `min_margins`."""
    chains = {p: np.argsort(-m, kind="stable")[: np.count_nonzero(m)].tolist() for p, m in big_m.items()}
    pairs = [(p, i) for p, chain in chains.items() for i in chain]
    block.row_fails = pyo.Var(pairs, bounds=(0, 1), doc="s: 1 if the row fails at the sample, and beyond it")
    block.violation = pyo.Var(pairs, doc="v, at least the row's violation at the sample")
    following = {(p, i): after for p, chain in chains.items() for i, after in pairwise(chain)}
    s, v = block.row_fails, block.violation

    @declare_constraint(block, pairs, doc="v_k = v_{k+1} + (M_k − M_{k+1}) s_k")
    def violation_is_defined(block: BlockData, p: int, i: int) -> object:
        if (after := following.get((p, i))) is None:
            return v[p, i] == float(big_m[p][i]) * s[p, i]
        return v[p, i] - float(big_m[p][i] - big_m[p][after]) * s[p, i] == v[p, after]

    @declare_constraint(block, [p for p in chains if chains[p]], doc="margin + v_1 ≥ M_1")
    def mixing(block: BlockData, p: int) -> object:
        return block.margin[p] + v[p, chains[p][0]] >= min_margins[p] + float(big_m[p].max())

    @declare_constraint(block, list(following), doc="s_k ≥ s_{k+1}")
    def failures_are_ordered(block: BlockData, p: int, i: int) -> object:
        return s[p, following[p, i]] <= s[p, i]

    @declare_constraint(block, block.row_fails.index_set(), doc="z_k ≥ s_k")
    def failure_is_counted(block: BlockData, p: int, i: int) -> object:
        return block.row_fails[p, i] <= (block.is_violated[i] if i in block.is_violated else 0)


def list_sample_terms(
    block: BlockData, rows: Mapping[int, SampledRow], big_m: Mapping[int, Floats]
) -> dict[tuple[int, int], list[Term]]:
    """Return the terms of `g_ip − M_ip z_i`, by row and sample."""
    intercepts = add_coefficient_variables(block, [row.intercept for row in rows.values()])
    z = dict(block.is_violated.items())
    return {
        (p, i): [intercept, *row.samples.build_terms(i), (-relief, z.get(i, 0.0))]
        for (p, row), intercept in zip(rows.items(), intercepts, strict=True)
        for i, relief in enumerate(big_m[p].tolist())
    }
