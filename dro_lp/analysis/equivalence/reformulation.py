"""`check_reformulation`: two model builders over ranges of their parameters."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import Component

from dro_lp.analysis.equivalence.check import DEFAULT_TIME_LIMIT, compare_models
from dro_lp.analysis.equivalence.pairing import SharedVariables
from dro_lp.analysis.equivalence.parameters import (
    Arguments,
    ParameterRange,
    ParameterSpace,
    select_accepted_names,
)
from dro_lp.analysis.equivalence.result import EquivalenceResult, EquivalenceStatus, format_parameters
from dro_lp.core import validation
from dro_lp.core.deadline import Deadline
from dro_lp.core.errors import InputError
from dro_lp.core.progress import track_progress

type ModelBuilder = Callable[..., BlockData]


def check_reformulation(
    build_reference: ModelBuilder,
    build_candidate: ModelBuilder,
    parameters: Mapping[str, ParameterRange],
    variables: SharedVariables | Callable[[BlockData, BlockData], SharedVariables] = None,
    *,
    instance_count: int = 25,
    seed: int = 0,
    time_limit: float | None = DEFAULT_TIME_LIMIT,
) -> EquivalenceResult:
    """Check the equivalence of two model builders on many instances, and shrink a failing one.

    Each instance is proved as by `check_equivalence`. Nothing is proved about the other instances.

    Parameters
    ----------
    build_reference, build_candidate : callable
        Each returns a ConcreteModel, and is passed the `parameters` that it takes as keywords.
    parameters : dict
        For each keyword, a tuple `(low, high)` of numbers or arrays for a real interval, or a list
        or range of values, simplest first.
    variables : list or callable, optional
        Names or pairs of names as in `check_equivalence`, or a function from the two models to pairs.
    instance_count : int
        The number of instances: both ends of the ranges, and then random ones.
    seed : int
        The seed of the random instances.
    time_limit : float or None
        Seconds for all instances together.

    Returns
    -------
    EquivalenceResult
        `counterexample.parameters` holds the shrunk arguments.

    Examples
    --------
    >>> import pyomo.environ as pyo
    >>> def build_model(upper):
    ...     model = pyo.ConcreteModel()
    ...     model.x = pyo.Var(bounds=(0, upper))
    ...     return model
    >>> result = dro.check_reformulation(
    ...     build_model, lambda upper: build_model(min(upper, 3)), parameters={"upper": range(10)}
    ... )
    >>> result.status, result.counterexample.parameters
    ('different', {'upper': 4})
    """
    deadline, space = Deadline(time_limit), ParameterSpace(parameters)
    instance_count = validation.validate_integer("instance_count", instance_count, low=1)
    builders = {"build_reference": build_reference, "build_candidate": build_candidate}
    keywords = {
        name: select_accepted_names(builder, list(parameters), name) for name, builder in builders.items()
    }
    if unused := set(parameters).difference(*keywords.values()):
        raise InputError(f"Neither builder takes the parameters {sorted(unused)}. Check their spelling.")

    def check_instance(arguments: Arguments) -> EquivalenceResult:
        try:
            models = [
                call_builder(builders[name], {key: arguments[key] for key in keywords[name]})
                for name in builders
            ]
            shared = (
                variables(*models)
                if callable(variables) and not isinstance(variables, Component)
                else variables
            )
            return compare_models(models[0], models[1], shared, deadline).decide()
        except Exception as error:
            error.add_note(f"Raised with {format_parameters(arguments)}.")
            raise

    def has_time() -> bool:
        return time_limit is None or deadline.get_elapsed_seconds() < time_limit

    proofs, undecided = [], []
    instances = list(space.generate(instance_count, validation.validate_integer("seed", seed)))
    for arguments in track_progress(instances, "Checking instances", len(instances)):
        result = check_instance(arguments)
        if result.status is EquivalenceStatus.DIFFERENT:
            return _shrink(space, arguments, result, check_instance, has_time)
        if result.ok:
            proofs.append(result)
        else:
            undecided.append(replace(result, notes=[f"Undecided with {format_parameters(arguments)}."]))
            if not has_time():
                break
    note = f"{len(proofs):,} of {len(instances):,} instances were proved."
    if undecided:
        return replace(undecided[0], notes=[*undecided[0].notes, note])
    methods = dict.fromkeys(method for proof in proofs for method in str(proof.method).split(" and "))
    notes = [note]
    if infeasible_count := sum("infeasibility" in str(proof.method) for proof in proofs):
        notes.append(f"In {infeasible_count:,} of them both models are infeasible.")
    largest = max(proofs, key=lambda proof: len(proof.shared_variables))
    return EquivalenceResult(
        largest.status, " and ".join(methods), largest.shared_variables, largest.attempts, notes=notes
    )


def call_builder(builder: ModelBuilder, arguments: Arguments) -> BlockData:
    """Call `builder` with copies of the arrays in `arguments`."""
    model = builder(
        **{
            name: value.copy() if isinstance(value, np.ndarray) else value
            for name, value in arguments.items()
        }
    )
    if not isinstance(model, BlockData):
        raise InputError(f"Expected the builder to return a Pyomo ConcreteModel, got {type(model).__name__}.")
    return model


def _shrink(
    space: ParameterSpace,
    arguments: Arguments,
    result: EquivalenceResult,
    check_instance: Callable[[Arguments], EquivalenceResult],
    has_time: Callable[[], bool],
) -> EquivalenceResult:
    def fails(trial: Arguments) -> bool:
        nonlocal arguments, result
        if not has_time() or (outcome := check_instance(trial)).counterexample is None:
            return False
        arguments, result = trial, outcome
        return True

    space.shrink(arguments, fails)
    assert result.counterexample is not None
    return replace(result, counterexample=replace(result.counterexample, parameters=arguments))
