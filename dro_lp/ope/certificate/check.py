"""Check a witness against the inputs.

A state's residual may be `TOLERANCE` of the answer, divided by the factor by which residuals accumulate, plus
the rounding error of that state's own terms. No tolerance depends on a value elsewhere in the problem.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np

from dro_lp.core.arrays import Bools, Floats
from dro_lp.core.verification import TOLERANCE, Check
from dro_lp.ope.certificate.balls import Balls, CheckedPlan
from dro_lp.ope.certificate.duality import DualSolution
from dro_lp.ope.certificate.search import Search
from dro_lp.ope.certificate.witness import NO_MOVES, TransportPlan, Witness, stack_plans
from dro_lp.ope.inputs.evaluation_data import EvaluationData

# Past this many comparisons of a source with a destination, dual feasibility is checked on a random sample.
MAX_COMPARISONS = 10**9
# Steps are checked together up to about this many transitions, since small arrays are dominated by overhead.
_BATCH_ENTRIES = 2**16
_ROUNDING, _MASS_ROUNDING = 2e-12, 4e-15
_FEASIBILITY_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Certificate:
    """The outcome of checking a bound against the transition counts and the user's inputs.

    Attributes
    ----------
    value : float
        The bound, recomputed from the certified state values.
    error_bound : float
        A bound on the distance between the reported and the exact value. It is a first-order estimate under
        the joint ball and with discount 1, where the discount alone does not make the operator contract.
    value_tolerance : float
        The largest accepted difference between `value` and another method's result.
    checks : sequence
        Each condition at its worst state, with a `name`, a `residual` and a `tolerance`.
    checked_fraction : float
        The fraction of sources whose dual constraints were checked. It is below 1 only if `is_sampled`.
    summary : str
        One sentence for a report.

    Examples
    --------
    >>> log = dro.Log.from_counts([[[9, 1]], [[5, 5]]])
    >>> problem = dro.OffPolicyEvaluation(log, [0, 0], 0.5, rewards=[1, 0], initial=[1, 0], radius=0.1)
    >>> certificate = problem.solve_side("lower").certificate
    >>> certificate.error_bound < 1e-9, certificate.is_sampled
    (True, False)
    """

    value: float
    error_bound: float
    value_tolerance: float
    checks: Sequence[Check]
    checked_fraction: float

    @property
    def is_sampled(self) -> bool:
        """Whether a complete check would have taken over a billion comparisons.

        Examples
        --------
        >>> log = dro.Log.from_counts([[[9, 1]], [[5, 5]]])
        >>> problem = dro.OffPolicyEvaluation(log, [0, 0], 0.5, rewards=[1, 0], initial=[1, 0], radius=0.1)
        >>> problem.solve_side("lower").certificate.is_sampled
        False
        """
        return self.checked_fraction < 1

    @property
    def summary(self) -> str:
        """One sentence for a report.

        Examples
        --------
        >>> log = dro.Log.from_counts([[[9, 1]], [[5, 5]]])
        >>> problem = dro.OffPolicyEvaluation(log, [0, 0], 0.5, rewards=[1, 0], initial=[1, 0], radius=0.1)
        >>> problem.solve_side("lower").certificate.summary[:41]
        'A primal-dual certificate from the counts'
        """
        text = f"A primal-dual certificate from the counts bounds the error by {self.error_bound:.0e}"
        sample = f"; its dual constraints were checked on a random {self.checked_fraction:.1%} of the sources"
        return f"{text}{sample * self.is_sampled}."

    def check_value(self, value: float, name: str) -> Certificate:
        """Extend the certificate to the value that another method reports for the same bound."""
        check = Check(f"{name} equals the certified value", value - self.value, self.value_tolerance)
        return replace(self, error_bound=self.error_bound + abs(check.residual), checks=[*self.checks, check])


class _WorstChecks:
    """For each named condition, the state whose residual is largest relative to its tolerance."""

    def __init__(self) -> None:
        self._worst: dict[str, tuple[float, Check]] = {}

    def add(self, name: str, residual: Floats | float, tolerance: Floats | float) -> None:
        residuals, tolerances = np.atleast_1d(residual), np.atleast_1d(tolerance)
        index, severity = 0, 0.0
        if residuals.any():
            with np.errstate(all="ignore"):
                ratio = np.where(residuals == 0, 0, residuals / tolerances)
            index = int(ratio.argmax())
            severity = math.inf if np.isnan(ratio[index]) else float(ratio[index])
        if name not in self._worst or severity > self._worst[name][0]:
            check = Check(name, float(residuals[index]), float(tolerances[index % len(tolerances)]))
            self._worst[name] = severity, check

    def add_feasibility(self, plan: CheckedPlan, budget: Floats) -> None:
        self.add("the worst case conserves the logged mass", plan.mass_error, _FEASIBILITY_TOLERANCE)
        self.add("it uses only possible transitions", plan.impossible_mass, 0.0)
        tolerance = _FEASIBILITY_TOLERANCE * budget + plan.balls.metric.rounding
        self.add("it lies within every state's ball", (plan.transport_cost - budget).clip(0), tolerance)

    def to_list(self) -> list[Check]:
        return [check for _, check in self._worst.values()]


@dataclass
class _Claim:
    """One bound at `budget`. `tolerance` is for one step, whose error counts `error_scale` times."""

    budget: Floats
    reported_value: float
    value: float
    value_tolerance: float
    tolerance: float
    error_scale: float
    error_bound: float = 0.0
    checked_fraction: float = 1.0

    def build_certificate(self, checks: Sequence[Check]) -> Certificate:
        fields = self.value, self.error_bound, self.value_tolerance, checks, self.checked_fraction
        return Certificate(*fields).check_value(self.reported_value, "the reported value")


# (claim, values, next values, multipliers, plan), where the values should be T of the next values.
type _Step = tuple[_Claim, Floats, Floats, Floats, TransportPlan]


class Certifier:
    """Certifies the bounds of one policy."""

    def __init__(self, data: EvaluationData, policy: Floats) -> None:
        arguments, self._balls = data.arguments, Balls(data, policy)
        self._horizon, self._discount = arguments.horizon, arguments.discount
        if self._horizon is None:
            self._total_weight = 1 / (1 - self._discount) if self._discount < 1 else math.inf
        else:
            self._total_weight = math.fsum(self._discount ** np.arange(self._horizon))
        self._scale = 1 / self._total_weight if arguments.normalize else 1.0
        self._offset = data.rewards.offset and data.rewards.offset * self._total_weight * self._scale
        self._step_count = 1 if self._horizon is None else self._horizon + data.estimates_start
        self._needs_steps = self._horizon is None and (arguments.joint or self._discount == 1)
        self._initial, self._tiled_balls = data.initial_weights, {1: self._balls}
        if data.estimates_start:
            self._initial = np.append(np.zeros(len(policy)), 1)

    def _get_answer_size(self, values: Floats) -> float:
        return max(abs(float(self._initial @ values)), 1e-6 * self._balls.smallest_reward)

    def certify_bounds(self, sign: float, claims: Iterable[tuple[Floats, Witness]]) -> list[Certificate]:
        """Check (budget, witness) claims: upper bounds if `sign` is 1, and lower bounds if it is −1.

        This does not raise. The certificates share their `checks`, which hold the worst state of any claim.
        """
        checks, results, balls = _WorstChecks(), list[_Claim](), self._balls

        def iterate_steps() -> Iterator[_Step]:
            for budget, witness in claims:
                results.append(claim := self._read_claim(budget, witness))
                values = witness.values
                next_values = [*values[1:], 0 * values[0] if self._horizon else values[0]]
                checks.add("it covers every step", float(abs(len(values) - self._step_count)), 0.0)
                for step in zip(values, next_values, witness.multipliers, witness.plans, strict=True):
                    if self._needs_steps:
                        plan, steps = CheckedPlan(balls, step[-1], sign), witness.expected_steps
                        checks.add("its occupancy is finite", self._measure_divergence(plan, steps), 0.0)
                    yield claim, *step

        size = len(balls.count) + len(balls.weight) + len(balls.entry_state)
        for batch in batched(iterate_steps(), max(1, _BATCH_ENTRIES // size), strict=False):
            self._check_steps(sign, batch, checks)
        return [claim.build_certificate(checks.to_list()) for claim in results]

    def _read_claim(self, budget: Floats, witness: Witness) -> _Claim:
        values, amplification = witness.values[0], self._step_count if self._horizon else self._total_weight
        if self._needs_steps and witness.expected_steps is not None:
            amplification = float(witness.expected_steps.max())
        centered, magnitude = float(self._initial @ values), float(self._initial @ np.abs(values))
        value = self._scale * centered + self._offset
        rounding = self._scale * amplification * magnitude + abs(self._offset)
        size = max(abs(centered), 1e-3 * self._balls.smallest_reward)
        value_tolerance = self._scale * TOLERANCE * size + _ROUNDING * rounding
        tolerance = TOLERANCE * self._get_answer_size(values) / amplification
        error_scale = self._scale * (1 if self._horizon else amplification)
        return _Claim(budget, witness.value, value, value_tolerance, tolerance, error_scale)

    def _check_steps(self, sign: float, steps: Sequence[_Step], checks: _WorstChecks) -> None:
        """Check that each plan's value and its dual objective both equal the step's values."""
        (claims, *arrays, plans), state_count = zip(*steps, strict=True), self._balls.state_count
        if len(steps) not in self._tiled_balls:
            self._tiled_balls[len(steps)] = self._balls.tile(len(steps))
        balls, budget = self._tiled_balls[len(steps)], np.concatenate([claim.budget for claim in claims])
        values, next_values, multiplier = map(np.concatenate, arrays)
        plan = CheckedPlan(balls, stack_plans(plans, state_count, len(self._balls.weight)), sign)
        search = Search(balls.metric, balls.destinations, MAX_COMPARISONS * len(steps) / self._step_count)
        value = balls.fixed_reward + plan.evaluate_pairs(next_values) @ np.ones(balls.action_count)
        dual = DualSolution(plan, sign, next_values, multiplier, budget)
        residual = np.abs(value - values) * balls.is_reachable
        gap = dual.compute_gap(search) * balls.is_reachable

        tolerance = np.repeat([claim.tolerance for claim in claims], state_count)
        # The rounding allowance takes another pass over the data, so add it only if it could matter.
        if not (residual + gap <= tolerance).all():
            terms = plan.evaluate_pairs(next_values, np.abs).sum(axis=1) + np.abs(balls.fixed_reward)
            tolerance = tolerance + _ROUNDING * (terms + dual.multiplier * budget)
        checks.add_feasibility(plan, budget)
        checks.add("it attains the value", residual, tolerance)
        checks.add("the duality gap is zero", gap, tolerance)
        checked_fraction = 1 - search.skipped_count / (search.query_count or 1)
        for claim, error in zip(claims, (residual + gap).reshape(len(steps), -1).max(axis=1), strict=True):
            claim.error_bound += claim.error_scale * float(error)
            claim.checked_fraction = min(claim.checked_fraction, checked_fraction)

    def _measure_divergence(self, plan: CheckedPlan, steps: Floats | None) -> float:
        """Return 0 if `steps` proves that the spectral radius of the plan's kernel is below 1."""
        if steps is None:
            return math.inf
        slack = steps - plan.evaluate_pairs(steps, with_rewards=False).sum(axis=1)
        return float(np.max((0.25 - np.minimum(steps, slack)).clip(0) * self._balls.is_reachable))

    def check_no_better_action(
        self, sign: float, budget: Floats, values: Floats, plan: TransportPlan, is_allowed: Bools
    ) -> tuple[list[Check], float]:
        """Check that no allowed action beats `values` under `plan`, so that no policy has a better bound.

        The certifier's policy must give every allowed action probability 1. Also returns the most by which
        another policy's bound could be better.
        """
        checks, checked, state_count = _WorstChecks(), CheckedPlan(self._balls, plan, sign), len(is_allowed)
        checks.add_feasibility(checked, budget)
        is_allowed = is_allowed & self._balls.is_reachable[:state_count, None]
        advantage = -sign * (checked.evaluate_pairs(values)[:state_count] - values[:state_count, None])
        advantage = (advantage.clip(0) * is_allowed).ravel()

        tolerance: Floats | float = TOLERANCE * self._get_answer_size(values) / self._total_weight
        if not advantage.max() <= tolerance:
            # A plan that moves almost all of a transition's mass can state the rest only to its last bits.
            unmoved = CheckedPlan(self._balls, plan._replace(observed=NO_MOVES), sign)
            rounding = _ROUNDING * (checked.evaluate_pairs(values, np.abs) + np.abs(values[:, None]))
            rounding += _MASS_ROUNDING * unmoved.evaluate_pairs(values, np.abs)
            tolerance += rounding[:state_count].ravel()
        checks.add("no action is better", advantage, tolerance)
        return checks.to_list(), float(advantage.max()) * self._total_weight * self._scale
