"""The conservative approximation of a chance constraint: the worst-case CVaR of `max_p g_p` is at most 0."""

from collections.abc import Hashable
from numbers import Real

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData

from dro_lp.ambiguity.wasserstein.ball import WassersteinBall
from dro_lp.modeling.component import worst_case_cvar
from dro_lp.modeling.constraints.reformulations.rows import TracedRows, is_certain
from dro_lp.modeling.constraints.relations import Expression, RawRule, Rule, call_rule
from dro_lp.modeling.constraints.uncertainty_sets import AmbiguitySet
from dro_lp.modeling.geometry import DUAL_NORM, NORMS
from dro_lp.modeling.operators import maximum


def add_cvar(
    block: BlockData,
    ambiguity: AmbiguitySet,
    rule: Rule,
    member: Hashable,
    level: float,
    raw_rule: RawRule,
    rows: TracedRows,
) -> None:
    """Add it to `block`. If all slopes are constant, each row is first divided by its norm."""
    uncertain = [row for part in rows for row in part if not is_certain(row, raw_rule)]
    if not uncertain:
        return
    norms = dict.fromkeys((row.relation for row in uncertain), 1.0)
    if ambiguity.size is None and all(isinstance(a, Real) for row in uncertain for a in row.slopes.values()):
        assert isinstance(ambiguity, WassersteinBall) and ambiguity.scale is not None
        dual_norm = DUAL_NORM[NORMS[str(ambiguity.metric)]]
        for row in uncertain:
            slopes = [slope / ambiguity.scale[j] for j, slope in row.slopes.items()]
            norms[row.relation] = float(np.linalg.norm(slopes, dual_norm)) or 1.0

    def compute_violation(xi: object) -> Expression:
        relations = call_rule(rule, xi, member)
        if raw_rule.relations_by_point is not None:
            return maximum([relation.expression for relation in relations] or [0.0])
        pairs = zip(raw_rule.relations, relations, strict=True)
        return maximum([relation.expression / norms[key] for key, relation in pairs if key in norms])

    block.transfer_attributes_from(worst_case_cvar(ambiguity, compute_violation, level=level))
    block.cvar_is_nonpositive = pyo.Constraint(
        expr=block.expectation <= 0, doc="The worst-case CVaR of the largest violation is at most 0"
    )
