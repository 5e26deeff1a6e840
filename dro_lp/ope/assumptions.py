"""The claim and the assumptions of an interval, as sentences for its report."""

from collections.abc import Iterator

import numpy as np

from dro_lp.core.labels import format_labels
from dro_lp.mdp.roles import Role
from dro_lp.ope.inputs.arguments import Arguments, Guarantee
from dro_lp.ope.inputs.evaluation_data import EvaluationData

_GUARANTEE_NAMES = {
    Guarantee.CALIBRATED: "calibrated",
    Guarantee.ANYTIME: "valid under repeated looks",
    Guarantee.DOUBLY_ROBUST: "doubly robust",
    Guarantee.FINITE_SAMPLE: "proved for any log size",
    Guarantee.THEOREM: "Theorem 2",
}


def format_claim(arguments: Arguments) -> str:
    is_scalar = isinstance(arguments.radius, np.ndarray) and arguments.radius.ndim == 0
    radius = f"radius {arguments.radius:g}" if is_scalar else "radius by state"
    if arguments.confidence is None:
        return f"{radius} (no coverage claim)"
    claim = f"{arguments.confidence * 100:g}% confidence ({_GUARANTEE_NAMES[arguments.guarantee]})"
    return claim if arguments.radius is None else f"{claim}, for any environment within {radius}"


def list_model_assumptions(data: EvaluationData) -> list[str]:
    """Return the assumptions of an interval from the tabular model."""
    sentences = ["The state contains everything that the next step and the logged action depend on."]
    if data.propensity_weights is not None:
        sentences = [
            "The state contains all that the next step depends on. The logged propensities are correct; "
            "rows are weighted by their inverses, and counts are effective sample sizes."
        ]
    return [*sentences, *_iterate_log_assumptions(data), *_iterate_transition_assumptions(data)]


def list_weighting_assumptions(data: EvaluationData) -> list[str]:
    """Return the assumptions of the doubly robust interval."""
    sentences = [
        "The logging probabilities are correct. The state need not be Markov.",
        "The logging policy may take each of the target's actions, unless the weights show otherwise.",
    ]
    if data.arguments.discount == 0:
        sentences.append("Every row is one decision, and the value is the mean over the logged contexts.")
    if data.arguments.is_undiscounted:
        sentences.append("No episode is more than one step longer than the longest logged one.")
    return [*sentences, *_iterate_log_assumptions(data)]


def _iterate_log_assumptions(data: EvaluationData) -> Iterator[str]:
    arguments, space, rewards = data.arguments, data.space, data.rewards
    log, name = arguments.log, arguments.rewards_name
    if assumption := rewards.inferred_assumption:
        source = "as confirmed" if arguments.reward_range else "as inferred from the log"
        yield f"{assumption[0].upper()}{assumption[1:]}, {source}."
    elif rewards.bounds:
        low, high = (bound + rewards.offset for bound in rewards.bounds)
        yield f"The logged {name} are uncertain, within ({low:g}, {high:g})."
    else:
        yield f"The {name} are as given."
    if arguments.confidence is not None and log.has_rows:
        has_episodes = log.starts is not None and log.starts.sum() < log.rows
        unit = (
            f"The {log.cluster_count:,} clusters"
            if log.cluster_count
            else "Episodes"
            if has_episodes
            else "Rows"
        )
        yield f"{unit} are independent of each other."
    if space.terminal.any():
        yield f"Episodes terminate in {format_labels(space.states.take(np.flatnonzero(space.terminal)))}."
    if Role.TARGET_PROBABILITY in log.roles and "target" in data.policies:
        yield "The target is the given policy, and not the log's target_probability column."


def _iterate_transition_assumptions(data: EvaluationData) -> Iterator[str]:
    arguments, space, statistics = data.arguments, data.space, data.statistics
    log, counts = arguments.log, arguments.log.transition_counts
    if data.estimates_start:
        yield f"The start is uncertain, and estimated from {data.initial_weights.sum():,.0f} first states."
    if arguments.joint:
        yield f"The ball is joint: probability may change action, at a cost of {arguments.action_cost:g}."
    if unused := counts.count[space.terminal[space.named.find_indices(log.states)][counts.state]].sum():
        yield f"Rows that start in a terminal state ({unused:,.0f}) are not used."
    if len(statistics.censored) and arguments.discount > 0:
        meaning = "count as nonterminal steps" if statistics.censored_is_nonterminal else "give no transition"
        yield f"Rows without a successor ({statistics.censored.count.sum():,.0f}) {meaning}."
    if len(space.actions) > len(log.actions):
        unlogged = np.flatnonzero(log.actions.find_indices(space.actions) < 0)
        yield f"The log never takes the action(s) {format_labels(space.actions.take(unlogged))}."
    if space.is_unobserved.any() and arguments.discount > 0:
        yield "A pair without data may lead to a state that the log never shows. states= lists all states."
    if arguments.possible is None and arguments.discount > 0:
        empty_count = int(((statistics.state_counts == 0) & ~space.terminal)[: len(space.named)].sum())
        including = f", including {empty_count:,} without data" * (empty_count > 0)
        yield f"Any state may follow any other{including}. Use possible= to narrow the interval."
