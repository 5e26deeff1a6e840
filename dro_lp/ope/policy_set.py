"""The arguments of one evaluation problem, from which any set of policies can be resolved.

The policies are evaluated either in the tabular model, or by weighting the rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Never

from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError
from dro_lp.mdp.roles import Role
from dro_lp.ope.evaluator import Evaluator
from dro_lp.ope.inputs.arguments import Arguments, Guarantee
from dro_lp.ope.inputs.coercion import TabularInput, TabularLike
from dro_lp.ope.inputs.evaluation_data import EvaluationData, resolve_arguments
from dro_lp.ope.inputs.policies import PolicyInput, PolicySource, read_policy, read_policy_argument
from dro_lp.ope.inputs.propensities import PropensityWeights, compute_propensity_weights
from dro_lp.ope.intervals.doubly_robust.estimator import DoublyRobustEstimator

# A one-step log with propensities is reweighted row by row if more of the target than this lacks data.
MAX_UNOBSERVED_SHARE = 0.01


@dataclass(frozen=True, eq=False)
class PolicySet:
    """Each method takes `others`, further policies by name, and resolves all in one state space."""

    arguments: Arguments
    target: PolicyInput
    behavior: TabularInput | None = None

    @cached_property
    def propensity_weights(self) -> PropensityWeights | None:
        """The finite-sample proof holds under any logging policy, and is for unweighted counts."""
        if self.arguments.guarantee is Guarantee.FINITE_SAMPLE:
            return None
        weights = compute_propensity_weights(self.arguments.log)
        if weights is not None and self.behavior is not None:
            raise InputError(
                "behavior= depends only on the state, but the logged propensities vary within a state-action "
                "pair. Omit behavior=, or read the log with propensity=None."
            )
        return weights

    def _collect(self, others: Mapping[str, PolicyInput]) -> dict[str, PolicyInput]:
        policies = {"target": self.target, **others}
        if self.behavior is None:
            return policies
        known: dict[str, PolicyInput] = {
            name: self.behavior if x is PolicySource.LOGGED else x for name, x in policies.items()
        }
        return known | {"behavior": self.behavior}

    def _resolve(
        self, policies: Mapping[str, PolicyInput], weights: PropensityWeights | None
    ) -> EvaluationData:
        tables = {name: policy for name, policy in policies.items() if not isinstance(policy, PolicySource)}
        all_actions = len(tables) < len(policies)
        return resolve_arguments(self.arguments, tables, all_actions=all_actions, propensity_weights=weights)

    def build_evaluators(self, names: Sequence[str], others: Mapping[str, PolicyInput]) -> list[Evaluator]:
        """The logging policy's own value is estimated from the unweighted rows."""
        policies, by_weights = self._collect(others), {}
        evaluators = []
        for name in names:
            is_logged = policies[name] is PolicySource.LOGGED
            weights = None if is_logged else self.propensity_weights
            if weights not in by_weights:
                by_weights[weights] = self._resolve(policies, weights)
            data = by_weights[weights]
            policy = data.estimate_logging_policy() if is_logged else data.policies[name]
            evaluators.append(Evaluator(data, policy, is_logged=is_logged))
        return evaluators

    def resolve_per_row(
        self, others: Mapping[str, PolicyInput]
    ) -> tuple[EvaluationData, dict[str, Floats | PolicySource]]:
        """Return the data and the policies for the doubly robust estimator."""
        policies = self._collect(others)
        data = self._resolve(policies, None)
        return data, {
            name: x if isinstance(x, PolicySource) else data.policies[name] for name, x in policies.items()
        }

    def build_estimator(self, others: Mapping[str, PolicyInput]) -> DoublyRobustEstimator:
        """Return the estimator of the target's value, minus that of the one policy in `others`, if any."""
        data, policies = self.resolve_per_row(others)
        return DoublyRobustEstimator(data, [policies[name] for name in ("target", *others)])


def raise_no_tabular_model(feature: str) -> Never:
    raise InputError(
        f"{feature} requires the tabular model, which the doubly robust interval does not use. Pass a target "
        'by state and guarantee="calibrated".'
    )


def prepare_target(
    arguments: Arguments, target: TabularLike | None, behavior: TabularLike | None
) -> tuple[PolicySet, Evaluator | DoublyRobustEstimator]:
    """Return the policies, and the target's tabular evaluator or its doubly robust estimator."""
    log, guarantee = arguments.log, arguments.guarantee
    if target is None and Role.TARGET_PROBABILITY not in log.roles:
        raise InputError("target= is required, unless the log has a column named by target_probability=.")
    policies = PolicySet(
        arguments,
        PolicySource.COLUMN if target is None else read_policy_argument("target", target, log),
        None if behavior is None else read_policy("behavior", behavior, log),
    )
    is_given = {
        "radius=": arguments.radius is not None,
        "initial=": arguments.initial is not None,
        "metric=": not (isinstance(arguments.metric, str) and arguments.metric == "discrete"),
        f'guarantee="{guarantee}"': guarantee in (Guarantee.FINITE_SAMPLE, Guarantee.THEOREM),
    }
    tabular_argument = next(filter(is_given.get, is_given), None)
    if target is not None and guarantee is not Guarantee.DOUBLY_ROBUST:
        (evaluator,) = policies.build_evaluators(["target"], {})
        if tabular_argument or not _prefers_reweighting(evaluator):
            return policies, evaluator
    if tabular_argument:
        raise_no_tabular_model(tabular_argument)
    if not log.has_rows:
        raise InputError("The doubly robust interval requires the log's rows, not only counts. Use read_log.")
    if guarantee is not Guarantee.ANYTIME:
        policies = replace(policies, arguments=replace(arguments, guarantee=Guarantee.DOUBLY_ROBUST))
    return policies, policies.build_estimator({})


def _prefers_reweighting(evaluator: Evaluator) -> bool:
    """This depends only on the logged states and actions, so it does not select on the outcomes."""
    data, arguments = evaluator.data, evaluator.data.arguments
    if not arguments.may_reweight or arguments.discount > 0 or Role.PROPENSITY not in arguments.log.roles:
        return False
    occupancy = (data.initial_weights[:, None] * evaluator.policy).ravel() / data.initial_weights.sum()
    return bool(occupancy[data.statistics.row_counts == 0].sum() > MAX_UNOBSERVED_SHARE)
