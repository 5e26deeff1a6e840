"""Validation of the evaluation arguments, individually and in combination."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, TypedDict

import numpy as np
from numpy.typing import ArrayLike

from dro_lp import io
from dro_lp.core import validation
from dro_lp.core.errors import InputError
from dro_lp.core.labels import Labels, to_python_label
from dro_lp.io.lookup_table import LookupTable
from dro_lp.mdp.log import Log
from dro_lp.mdp.transition_arrays import find_positive_entries
from dro_lp.ope.inputs.coercion import KEYS, TabularInput, TabularLike, coerce_tabular_input

# Each label is a Python object.
MAX_NAMED_STATES = 10_000_000

type RewardRange = tuple[float, float] | Literal["logged"]
# An argument's name, its value, and the keys of its axes if it is an array.
type KeyedArgument = tuple[str, TabularInput | None, Sequence[str]]


class Guarantee(StrEnum):
    """The claim that an interval makes. `RADIUS` is a given radius without a confidence level."""

    CALIBRATED = "calibrated"
    ANYTIME = "anytime"
    DOUBLY_ROBUST = "doubly_robust"
    FINITE_SAMPLE = "finite_sample"
    THEOREM = "theorem"
    RADIUS = "radius"


class EvaluationOptions(TypedDict, total=False):
    """The keyword arguments of `OffPolicyEvaluation`, which documents them, and of its wrappers."""

    rewards: TabularLike | None
    costs: TabularLike | None
    reward_range: ArrayLike | None
    possible: TabularLike | None
    states: TabularLike | None
    initial: TabularLike | None
    radius: TabularLike | None
    confidence: float | None
    guarantee: str | None
    ambiguity: str
    action_cost: float | None
    metric: TabularLike
    coordinates: TabularLike | None
    terminal: TabularLike | None
    horizon: int | None
    normalize: bool
    assume_markov: bool


@dataclass(frozen=True, eq=False)
class Arguments:
    """The validated arguments other than the policies.

    `action_cost` is None for the conditional ball. `may_reweight` is whether the doubly robust interval may
    replace the tabular one.
    """

    log: Log
    discount: float
    horizon: int | None
    normalize: bool
    quantity: Literal["reward", "cost"]
    rewards: TabularInput | None
    reward_range: RewardRange | None
    possible: TabularInput | None
    states: Labels | None
    terminal: Labels
    initial: TabularInput | None
    radius: TabularInput | None
    confidence: float | None
    guarantee: Guarantee
    may_reweight: bool
    assume_markov: bool
    action_cost: float | None
    metric: str | TabularInput
    coordinates: TabularInput | None
    files: tuple[str, ...]

    @property
    def joint(self) -> bool:
        return self.action_cost is not None

    @property
    def alpha(self) -> float:
        """1 − confidence, or NaN if there is only a radius."""
        return np.nan if self.confidence is None else 1 - self.confidence

    @property
    def rewards_name(self) -> str:
        return f"{self.quantity}s"

    @property
    def is_one_step(self) -> bool:
        return self.discount == 0 or self.horizon == 1

    @property
    def is_undiscounted(self) -> bool:
        """Whether only termination bounds the return: discount=1 without a horizon."""
        return self.discount == 1 and self.horizon is None

    def iterate_keyed_arguments(self) -> Iterator[KeyedArgument]:
        """Yield each argument that can name states or actions."""
        yield self.rewards_name, self.rewards, KEYS
        yield "possible", self.possible, KEYS
        yield "initial", self.initial, KEYS[:1]
        yield "radius", self.radius, KEYS[:1]
        yield "coordinates", self.coordinates, KEYS[:1]
        yield "metric", None if isinstance(self.metric, str) else self.metric, KEYS[::2]


def read_arguments(log: Log, discount: float | None, options: EvaluationOptions) -> Arguments:
    """Validate and copy the arguments of `OffPolicyEvaluation`."""
    if unknown := options.keys() - EvaluationOptions.__optional_keys__:
        expected = ", ".join(sorted(EvaluationOptions.__optional_keys__))
        raise TypeError(f"Got the unexpected keyword argument {min(unknown)!r}. The options are {expected}.")
    if discount is None:
        raise InputError("discount= is required. Pass a number in [0, 1]: 0 for one-step decisions.")
    if not isinstance(log, Log):
        raise InputError(
            f"Expected log to be a dro.Log, got {type(log).__name__}. "
            "Pass dro.read_log(...) or dro.Log.from_counts(...)."
        )
    discount = validation.validate_number("discount", discount, low=0, high=1)
    ambiguity = options.get("ambiguity", "conditional")
    is_joint = validation.validate_choice("ambiguity", ambiguity, ("conditional", "joint")) == "joint"
    given = {name for name, value in options.items() if value is not None}
    confidence, claim = None, Guarantee.RADIUS
    if "radius" not in given or given & {"confidence", "guarantee"}:
        confidence = validation.validate_fraction(
            "confidence", options["confidence"] if "confidence" in given else 0.95
        )
        choices = [choice.value for choice in Guarantee if choice is not Guarantee.RADIUS]
        claim = Guarantee(
            validation.validate_choice("guarantee", options.get("guarantee") or "calibrated", choices)
        )
    _check_conflicts(given, log, discount, claim, is_joint=is_joint)

    def read[T](name: str, convert: Callable[..., T], *arguments: object, **keywords: object) -> T | None:
        return convert(name, options.get(name), *arguments, **keywords) if name in given else None

    is_cost = "costs" in given or ("rewards" not in given and log.has_costs)
    action_cost = read("action_cost", validation.validate_number, low=0)
    return Arguments(
        log=log,
        discount=discount,
        horizon=read("horizon", validation.validate_integer, low=1),
        normalize=validation.validate_flag("normalize", options.get("normalize", True))
        and (discount < 1 or "horizon" in given),
        quantity="cost" if is_cost else "reward",
        rewards=read("costs" if is_cost else "rewards", coerce_tabular_input, "rewards", log, range(4)),
        reward_range=read("reward_range", _read_reward_range),
        possible=read("possible", _read_possible, log),
        states=read("states", _read_labels, log),
        terminal=read("terminal", _read_labels, log) or Labels(()),
        initial=read("initial", coerce_tabular_input, "initial", log, [1]),
        radius=read("radius", coerce_tabular_input, "radius", log, [0, 1]),
        confidence=confidence,
        guarantee=claim,
        may_reweight="guarantee" not in given or claim is Guarantee.ANYTIME,
        assume_markov=validation.validate_flag("assume_markov", options.get("assume_markov", False)),
        action_cost=1.0 if is_joint and action_cost is None else action_cost,
        metric=_read_metric(options.get("metric", "discrete"), "coordinates" in given, log),
        coordinates=read("coordinates", coerce_tabular_input, "coordinates", log, [1, 2]),
        files=log.files + list_input_files(*options.values()),
    )


def _check_conflicts(given: set[str], log: Log, discount: float, claim: Guarantee, *, is_joint: bool) -> None:
    """`given` names the options that are not None."""
    has_rewards = bool(given & {"rewards", "costs"})
    conflicts = {
        "Pass rewards= or costs=, not both.": given >= {"rewards", "costs"},
        "The log has no reward column. Pass rewards= or costs=.": not (
            has_rewards or log.transition_counts.rewards
        ),
        "reward_range= bounds the logged rewards, which rewards= or costs= replaces. Omit it.": (
            has_rewards and "reward_range" in given
        ),
        f'radius= cannot be combined with guarantee="{claim}". Omit one of them.': (
            "radius" in given and claim not in (Guarantee.RADIUS, Guarantee.CALIBRATED, Guarantee.ANYTIME)
        ),
        'The joint ball has no calibrated radius. Pass only radius=, or guarantee="theorem".': (
            is_joint and claim not in (Guarantee.RADIUS, Guarantee.THEOREM)
        ),
        'guarantee="theorem" applies to the joint ball. Pass ambiguity="joint" and behavior=.': (
            claim is Guarantee.THEOREM and not is_joint
        ),
        'guarantee="theorem" requires initial=, a discount below 1 and no horizon=.': (
            claim is Guarantee.THEOREM and ("initial" not in given or "horizon" in given or discount == 1)
        ),
        'action_cost= applies to the joint ball. Pass ambiguity="joint", or omit it.': (
            "action_cost" in given and not is_joint
        ),
        "The joint ball requires known rewards by state and action. Pass rewards= or costs=.": (
            is_joint and not has_rewards
        ),
        "discount=1 requires episodes that terminate. Pass terminal=, horizon=, or a discount below 1.": (
            discount == 1 and not given & {"horizon", "terminal"} and not log.can_terminate
        ),
    }
    for message, applies in conflicts.items():
        if applies:
            raise InputError(message)


def list_input_files(*values: object) -> tuple[str, ...]:
    """Return the files that the path-valued arguments among `values` refer to."""
    paths = (os.fspath(value) for value in values if isinstance(value, str | os.PathLike))
    existing = (path for path in paths if os.path.exists(os.path.expanduser(path).partition("#")[0]))
    return tuple(file for path in existing for file in io.list_source_files(path))


def _read_reward_range(name: str, value: ArrayLike) -> RewardRange:
    if isinstance(value, str) and value == "logged":
        return "logged"
    bounds = validation.validate_array(name, [] if isinstance(value, str) else value, ndim=[1])
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise InputError(f'Expected reward_range to be (lo, hi) with lo ≤ hi, or "logged", got {value!r}.')
    return float(bounds[0]), float(bounds[1])


def _read_labels(name: str, value: TabularLike, log: Log) -> Labels:
    validation.check_unmasked(name, value)
    if isinstance(value, range | list | tuple):
        hint = "Group the states, for example with bins=."
        validation.check_limit(f"The states that {name}= names", len(value), MAX_NAMED_STATES, hint)
    if isinstance(value, range):
        return Labels(value)
    if isinstance(value, str) and value in log.states:
        return Labels([value])
    if io.is_table(value):
        labels = io.read_lookup_table(value, "states", argument=name, log=log).keys["state"]
    elif isinstance(value, Iterable):
        labels = [to_python_label(label) for label in value]
    else:
        raise InputError(f"Expected {name} to list states, such as [0, 1] or range(10), got {value!r}.")
    has_flag_labels = len(labels) <= 2 and isinstance(log.states[0], bool)
    if labels and all(isinstance(label, bool | np.bool_) for label in labels) and not has_flag_labels:
        raise InputError(
            f"Expected {name} to list states, got a Boolean mask. Pass np.flatnonzero(mask), or "
            "mask.index[mask] for a Series."
        )
    return Labels(dict.fromkeys(labels))


def _read_possible(name: str, value: TabularLike, log: Log) -> TabularInput:
    validation.check_unmasked(name, value)
    is_keyed = isinstance(value, dict) or validation.get_row_index(value) is not None
    if is_keyed or callable(value) or io.is_table(value):
        return coerce_tabular_input(name, value, "possible", log, ())
    _, indices, _ = find_positive_entries(name, value)
    keys = {key: axis.tolist() for key, axis in zip(KEYS, indices, strict=True)}
    return LookupTable(name, keys, np.ones(len(indices[0])))


def _read_metric(value: TabularLike, has_coordinates: bool, log: Log) -> str | TabularInput:
    """Return a metric's name, a function of two points, or a table of distances."""
    is_name = isinstance(value, str) and not os.path.splitext(value)[1]
    if has_coordinates and not (callable(value) or (is_name and value != "discrete")):
        raise InputError('coordinates= requires a metric between points, such as metric="cityblock".')
    return str(value) if is_name else coerce_tabular_input("metric", value, "metric", log, [2])
