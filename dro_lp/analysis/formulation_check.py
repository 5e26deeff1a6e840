"""The part of a problem's `verify(model=...)` that checks the user's model or model builder."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from math import isnan

from pyomo.core.base.block import BlockData

from dro_lp.analysis.backend import NonlinearModelError, check_model, get_active_objective
from dro_lp.analysis.equivalence.check import compare_models
from dro_lp.analysis.equivalence.pairing import pair_by_name
from dro_lp.analysis.equivalence.parameters import (
    Arguments,
    ParameterRange,
    ParameterSpace,
    select_accepted_names,
)
from dro_lp.analysis.equivalence.reformulation import ModelBuilder, call_builder
from dro_lp.analysis.equivalence.result import format_parameters
from dro_lp.core.deadline import Deadline
from dro_lp.core.progress import track_progress
from dro_lp.core.verification import Check
from dro_lp.solvers.config import SolverConfig

_INSTANCE_COUNT = 20
_EQUIVALENCE_TIME_LIMIT = 10.0
_VALUE_ONLY = "Only the optimal value of your model was compared"


@dataclass(frozen=True)
class Reference:
    """The right answer for one instance: its optimum, the allowed error, and builders of its own models."""

    value: float
    tolerance: float
    builders: Iterable[Callable[[], BlockData]] = ()


@dataclass
class FormulationReport:
    """The optimum of the user's model on the problem's own data, and the further checks and notes."""

    value: float
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def verify_formulation(
    model: BlockData | ModelBuilder,
    build_reference: Callable[..., Reference],
    config: SolverConfig,
    baseline: Mapping[str, object] | None = None,
    ranges: Mapping[str, ParameterRange] | None = None,
) -> FormulationReport:
    """Solve the user's model, and check it beyond its optimal value, which the caller compares.

    A model that shares variable names and its sense with one of the problem's own models must be
    equivalent to that one. A builder is called with the keywords of `baseline` that it takes. Those that
    have `ranges` are then varied, and each instance is checked against `build_reference(**arguments)`,
    which receives all keywords of `baseline`. A failing instance is shrunk.
    """
    baseline, ranges = dict(baseline or {}), ranges or {}
    if isinstance(model, BlockData) or not callable(model):
        check_model(model)
        return _check_instance(model, build_reference(**baseline), config)
    keywords = select_accepted_names(model, list(baseline), "model")

    def check_arguments(varied: Arguments) -> tuple[FormulationReport, Check]:
        arguments = baseline | varied
        reference = build_reference(**arguments)
        report = _check_instance(
            call_builder(model, {name: arguments[name] for name in keywords}), reference, config
        )
        return report, Check("its optimum", report.value - reference.value, reference.tolerance)

    def fails(varied: Arguments) -> bool:
        report, optimum = check_arguments(varied)
        return not all(check.ok for check in (optimum, *report.checks))

    report = check_arguments({})[0]
    names = [name for name in keywords if name in ranges]
    if not names:
        return report
    report.notes = [note for note in report.notes if not note.startswith(_VALUE_ONLY)]
    space, name = (
        ParameterSpace({name: ranges[name] for name in names}),
        f"your builder, varying {', '.join(names)}",
    )
    instances = list(space.generate(_INSTANCE_COUNT, seed=0))
    failure = next(filter(fails, track_progress(instances, "Checking instances", len(instances))), None)
    report.checks.append(Check(name, float(failure is not None), 0))
    if failure is None:
        report.notes.append(f"Your builder passed {len(instances)} further instances.")
        return report
    failure = space.shrink(failure, fails)
    failed, optimum = check_arguments(failure)
    summary = f"Your builder fails with {format_parameters(failure)}"
    if not optimum.ok and not isnan(failed.value):
        summary += f": its optimum is {failed.value:.10g}, expected {failed.value - optimum.residual:.10g}"
    report.notes += [f"{summary}.", *(note for note in failed.notes if not note.startswith(_VALUE_ONLY))]
    return report


def _check_instance(model: BlockData, reference: Reference, config: SolverConfig) -> FormulationReport:
    notes: list[str] = []
    report = FormulationReport(config.solve_user_model(model, notes), notes=notes)
    own_models = [own for build in reference.builders if _get_sense(own := build()) == _get_sense(model)]
    own = max(own_models, key=lambda own: len(pair_by_name(own, model)), default=None)
    if own is None or not pair_by_name(own, model):
        notes.append(
            f"{_VALUE_ONLY}. For more, name its variables like those of the problem's models, or pass "
            "a builder."
        )
        return report
    seconds = min(config.deadline.get_remaining_seconds() or _EQUIVALENCE_TIME_LIMIT, _EQUIVALENCE_TIME_LIMIT)
    try:
        result = compare_models(own, model, None, Deadline(seconds)).decide()
    except NonlinearModelError:
        notes.append(f"{_VALUE_ONLY}, since equivalence is decided for linear models only.")
        return report
    if result.ok or result.counterexample is not None:
        report.checks.append(Check("your model is equivalent to the problem's", float(not result.ok), 0))
        notes.append(f"Your model is the candidate, and the problem's is the reference. {result}")
    else:
        notes.append(
            f"{_VALUE_ONLY}: its equivalence was undecided after at most {seconds:.3g} s. See "
            "check_equivalence."
        )
    return report


def _get_sense(model: BlockData) -> int | None:
    objective = get_active_objective(model)
    return None if objective is None else int(objective.sense)
