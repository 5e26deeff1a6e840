"""The robust and the optimistic Bellman operator: the worst-case kernel at given values."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dro_lp.core.arrays import Floats, find_run_starts
from dro_lp.ope.bellman.kernel import NO_FLOWS, Kernel
from dro_lp.ope.bellman.segments import (
    DiscreteSegments,
    EnumeratedSegments,
    Segments,
    SharedEnvelopeSegments,
    SignedTargets,
    concatenate_segments,
)
from dro_lp.ope.robust_mdp import SIGN, PairKind, RobustMDP
from dro_lp.transport.knapsack import Knapsacks, KnapsackSolution

# Up to this many arcs, enumerating a support set is faster than a call to `compute_envelopes`.
_MAX_ENUMERATED_ARCS = 2000


class _WarmState(NamedTuple):
    """The knapsack solution at `targets` and `budget`."""

    solution: KnapsackSolution
    targets: SignedTargets
    budget: Floats


@dataclass(frozen=True, eq=False)
class WorstCaseKernel(Kernel):
    """A maximiser of the operator's inner problem, with λ: the marginal value of each state's budget.

    `multiplier` is 0 if all budgets are 0.
    """

    operator: BellmanOperator
    multiplier: Floats
    warm_state: _WarmState | None = None

    def release_memory(self) -> WorstCaseKernel:
        """Return this kernel without the arrays that only accelerate a warm start."""
        return WorstCaseKernel(self.mdp, self.bound_type, self.flows, self.operator, self.multiplier)


class BellmanOperator:
    """The operator T of one MDP.

    With `by_pair`, `compute_segments` keeps every segment that one pair could select with its state's budget.
    """

    def __init__(self, mdp: RobustMDP, *, by_pair: bool = False) -> None:
        self.mdp, self._by_pair = mdp, by_pair
        # Then each atom has at most one segment, whose cost does not depend on the values.
        self._has_fixed_segments = mdp.cost is None and not mdp.joint
        self._enumerated: dict[str, list[EnumeratedSegments]] = {}
        self._knapsacks: dict[str, Knapsacks] = {}

    @cached_property
    def is_fully_observed(self) -> bool:
        """Whether no mass can move at zero cost, so that both bounds agree at radius 0."""
        mdp = self.mdp
        kinds = mdp.pairs.kind[mdp.atoms.pair[mdp.atoms.observed_count :]]
        has_free_arcs = mdp.joint and not mdp.alternative_arcs.fixed_cost["upper"].all()
        return bool(mdp.cost_separates and not has_free_arcs and (kinds == PairKind.REWARD_SHIFT).all())

    @cached_property
    def has_equal_nominal_bounds(self) -> bool:
        """At discount 0, the destination of censored mass does not matter either."""
        mdp = self.mdp
        if mdp.discount or mdp.joint or mdp.has_next_state_rewards:
            return self.is_fully_observed
        return mdp.cost_separates and PairKind.UNOBSERVED not in mdp.pairs.kind

    def compute_kernel(
        self, bound_type: str, values: Floats, budget: Floats, warm_start: WorstCaseKernel | None = None
    ) -> WorstCaseKernel:
        """Solve every state's inner problem. `warm_start` is a kernel for similar values."""
        mdp, flows, has_budget = self.mdp, NO_FLOWS, budget.any()
        if not has_budget and self.is_fully_observed:
            return WorstCaseKernel(mdp, bound_type, flows, self, 0 * budget)
        targets = SignedTargets(mdp.support_sets, values, SIGN[bound_type])
        segments = self.compute_segments(bound_type, targets, budget)
        if not has_budget:
            flows = segments.build_flows(NO_FLOWS.atom, NO_FLOWS.mass)
            return WorstCaseKernel(mdp, bound_type, flows, self, 0 * budget)

        previous = warm = None
        if warm_start and warm_start.operator is self and warm_start.bound_type == bound_type:
            flows, warm = warm_start.flows, warm_start.warm_state
        if warm:
            change = targets.values - warm.targets.values
            margin = warm.solution.margin - self._slope_sensitivity * (change.max() - change.min())
            previous = warm.solution._replace(margin=np.where(budget == warm.budget, margin, 0))
        knapsacks = self._get_knapsacks(bound_type, segments)
        solution = knapsacks.solve(segments.compute_slopes, segments.cost, budget, previous)
        if not (
            warm
            and solution.item is warm.solution.item
            and (targets.best_entry == warm.targets.best_entry).all()
            and not any(source.depends_on_values for source in self._enumerated[bound_type])
        ):
            flows = segments.build_flows(solution.item, solution.fraction)
        warm = _WarmState(solution, targets, budget) if self._has_fixed_segments else None
        return WorstCaseKernel(mdp, bound_type, flows, self, solution.multiplier, warm)

    @cached_property
    def _slope_sensitivity(self) -> Floats:
        """By state, a bound on the change of a difference of slopes, over the range of the values' changes.

        A slope is a discounted weight times a difference of two values. Slopes of one support set share one.
        """
        mdp, sensitivity = self.mdp, np.zeros(self.mdp.state_count)
        np.maximum.at(sensitivity, mdp.pairs.state, mdp.discounted_weight)
        return sensitivity * min(len(mdp.support_sets.sizes), 2)

    def _get_knapsacks(self, bound_type: str, segments: Segments) -> Knapsacks:
        mdp = self.mdp
        if self._has_fixed_segments and not self._enumerated[bound_type]:
            return Knapsacks(mdp.state_offsets)
        if self._shared_envelopes or bound_type not in self._knapsacks:
            state = mdp.pairs.state[segments.pair]
            self._knapsacks[bound_type] = Knapsacks.from_groups(state, mdp.state_count)
        return self._knapsacks[bound_type]

    def compute_segments(self, bound_type: str, targets: SignedTargets, budget: Floats) -> Segments:
        """Return at least the segments that an optimal solution with these budgets can use."""
        mdp = self.mdp
        if bound_type not in self._enumerated:
            is_enumerated = np.ones(len(mdp.atoms.pair), bool)
            is_enumerated[: mdp.atoms.observed_count] = not self._has_fixed_segments
            for source in self._shared_envelopes:
                is_enumerated[source.atom] = False
            enumerated = [EnumeratedSegments(mdp, bound_type, is_enumerated)] if is_enumerated.any() else []
            self._enumerated[bound_type] = enumerated
        observed = [DiscreteSegments(mdp)] if self._has_fixed_segments else self._shared_envelopes
        enumerated = self._enumerated[bound_type]
        is_immobile = enumerated and mdp.cost_separates and not budget.any()
        sources = enumerated if is_immobile else [*observed, *enumerated]
        return concatenate_segments([source.compute_segments(targets, budget) for source in sources])

    @cached_property
    def _shared_envelopes(self) -> list[SharedEnvelopeSegments]:
        mdp = self.mdp
        if mdp.joint or mdp.cost is None:
            return []
        support_set = mdp.pairs.support_set[mdp.atoms.pair[: mdp.atoms.observed_count]]
        arc_counts = np.bincount(support_set, minlength=len(mdp.support_sets.sizes)) * mdp.support_sets.sizes
        atom = np.flatnonzero(arc_counts[support_set] > _MAX_ENUMERATED_ARCS)
        atom = atom[np.argsort(support_set[atom], kind="stable")]
        groups = np.split(atom, find_run_starts(support_set[atom]))[1:]
        return [SharedEnvelopeSegments(mdp, mdp.cost, group, self._by_pair) for group in groups]
