"""`check_equivalence`: two models to a proof or a counterexample."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from pyomo.core.base.block import BlockData

from dro_lp.analysis.backend import StandardForm
from dro_lp.analysis.equivalence.containment import Containment, Projection
from dro_lp.analysis.equivalence.counterexample import Side, confirm_counterexample
from dro_lp.analysis.equivalence.oracles import COUNTEREXAMPLE_TOLERANCE, PROOF_TOLERANCE, measure_violations
from dro_lp.analysis.equivalence.pairing import (
    ROLES,
    PairedModel,
    SharedPair,
    SharedVariables,
    compile_pair,
    pair_variables,
)
from dro_lp.analysis.equivalence.result import Counterexample, EquivalenceResult, EquivalenceStatus
from dro_lp.analysis.equivalence.scheduler import Outcome, run_methods
from dro_lp.analysis.equivalence.system import scale_systems
from dro_lp.analysis.formatting import format_linear_terms
from dro_lp.core.arrays import Floats, Ints
from dro_lp.core.deadline import Deadline
from dro_lp.core.progress import report_progress
from dro_lp.core.report import Records

DEFAULT_TIME_LIMIT = 60.0
_RELAXATION_TIME_LIMIT = 10.0
_CLAIMS = ("reference ⊆ candidate", "candidate ⊆ reference")
_TIGHTER_RELAXATIONS = {
    (True, True): "equal",
    (True, False): "reference",
    (False, True): "candidate",
    (False, False): "incomparable",
}


class _Refutation(Exception):
    """Stops all methods: the containment with this `index` is false."""

    def __init__(self, index: int, counterexample: Counterexample | None = None) -> None:
        self.index, self.counterexample = index, counterexample


def check_equivalence(
    reference: BlockData,
    candidate: BlockData,
    variables: SharedVariables = None,
    *,
    time_limit: float | None = DEFAULT_TIME_LIMIT,
) -> EquivalenceResult:
    """Prove that two LPs or MILPs are equivalent, or find a counterexample.

    Two models are equivalent if the same values of the shared variables are feasible in both, with
    the same best objective. All other variables are auxiliary. Neither model is changed.

    Parameters
    ----------
    reference, candidate : ConcreteModel
        Linear models whose objectives have the same sense. A missing objective counts as zero.
    variables : list, optional
        The shared variables. An item is a name in both models, or a pair of a variable or linear
        expression of `reference` and one of `candidate`. Indexed components are paired by index.
        By default, all variables with the same name in both, except those inside worst-case blocks.
    time_limit : float or None
        Seconds until the result is "undecided".

    Returns
    -------
    EquivalenceResult

    Examples
    --------
    >>> import pyomo.environ as pyo
    >>> reference = pyo.ConcreteModel()
    >>> reference.x = pyo.Var(bounds=(-2, 2))
    >>> candidate = pyo.ConcreteModel()
    >>> candidate.positive, candidate.negative = pyo.Var(bounds=(0, 2)), pyo.Var(bounds=(0, 2))
    >>> pair = reference.x, candidate.positive - candidate.negative
    >>> dro.check_equivalence(reference, candidate, [pair]).status
    'equivalent'
    """
    deadline = Deadline(time_limit)
    with report_progress("Checking equivalence"):
        comparison = compare_models(reference, candidate, variables, deadline)
        result = comparison.decide()
        if result.ok and comparison.has_integers:
            seconds = np.inf if time_limit is None else max(0.0, time_limit - deadline.get_elapsed_seconds())
            tighter = comparison.compare_relaxations(Deadline(min(seconds, _RELAXATION_TIME_LIMIT)))
            result = replace(result, tighter_relaxation=tighter)
        return result


def compare_models(
    reference: BlockData, candidate: BlockData, variables: SharedVariables, deadline: Deadline
) -> Comparison:
    forms = compile_pair(reference, candidate)
    return Comparison(
        (reference, candidate), forms, pair_variables(reference, candidate, variables), deadline
    )


class Comparison:
    """Two compiled models in common units."""

    def __init__(
        self,
        models: Sequence[BlockData],
        forms: Sequence[StandardForm],
        pairs: Sequence[SharedPair],
        deadline: Deadline,
    ) -> None:
        self._names = [pair.name for pair in pairs]
        self.has_integers = any(form.integer.any() for form in forms)
        paired = [
            PairedModel(models[index], forms[index], [pair.expressions[index] for pair in pairs], role)
            for index, role in enumerate(ROLES)
        ]
        sign = min(form.sign for form in forms)
        offset = sign * forms[0].constant
        systems = scale_systems(*(model.build_system(sign, offset) for model in paired))
        self._sides = [
            Side(model, Projection(system, deadline), sign, offset)
            for model, system in zip(paired, systems, strict=True)
        ]
        self._namesakes = _pair_auxiliaries(*paired)

    def decide(self) -> EquivalenceResult:
        containments = [
            Containment(
                inner.projection, outer.projection, partial(self._refute, index), self._get_namesakes(index)
            )
            for index, (inner, outer) in enumerate((self._sides, self._sides[::-1]))
        ]
        outcomes = [Outcome(), Outcome()]
        try:
            run_methods(containments, outcomes)
        except _Refutation as refutation:
            method = outcomes[refutation.index].last_method
            attempts = _tabulate([(_CLAIMS[refutation.index], method, "counterexample")])
            return EquivalenceResult(
                EquivalenceStatus.DIFFERENT, method, self._names, attempts, refutation.counterexample
            )
        attempts = _tabulate(
            [
                (claim, *attempt)
                for claim, outcome in zip(_CLAIMS, outcomes, strict=True)
                for attempt in ({outcome.proof: "proved"} if outcome.proof else outcome.attempts).items()
            ]
        )
        proofs = [outcome.proof for outcome in outcomes if outcome.proof]
        if len(proofs) < len(outcomes):
            return EquivalenceResult(EquivalenceStatus.UNDECIDED, None, self._names, attempts)
        rows = [
            row for index, c in enumerate(containments) for row in self._format_map(index, c.auxiliary_map)
        ]
        return EquivalenceResult(
            EquivalenceStatus.EQUIVALENT,
            " and ".join(dict.fromkeys(proofs)),
            self._names,
            attempts,
            auxiliary_map=Records(("model", "variable", "value"), rows),
            notes=["Both models are infeasible."] if "infeasibility" in proofs else [],
        )

    def compare_relaxations(self, deadline: Deadline) -> str:
        """Decide each containment between the LP relaxations."""
        projections = [Projection(side.projection.system.relax(), deadline) for side in self._sides]

        def is_contained(index: int) -> bool | None:
            inner, outer, outcome = projections[index], projections[1 - index], Outcome()

            def refute(point: Floats) -> None:
                is_feasible = not measure_violations(inner.system, point).exceeds(PROOF_TOLERANCE)
                if is_feasible and outer.membership.complete(point).exceeds(COUNTEREXAMPLE_TOLERANCE):
                    raise _Refutation(index)

            try:
                run_methods([Containment(inner, outer, refute, self._get_namesakes(index))], [outcome])
            except _Refutation:
                return False
            return True if outcome.proof else None

        return _TIGHTER_RELAXATIONS.get((is_contained(0), is_contained(1)), "undecided")  # type: ignore[arg-type]

    def _get_namesakes(self, index: int) -> tuple[Ints, Ints]:
        return self._namesakes[index], self._namesakes[1 - index]

    def _refute(self, index: int, point: Floats) -> None:
        counterexample = confirm_counterexample(
            self._sides[index], self._sides[1 - index], point, self._names
        )
        if counterexample is not None:
            raise _Refutation(index, counterexample)

    def _format_map(self, index: int, affine_map: Floats | None) -> list[tuple[str, str, str]]:
        """Write an affine map in the user's names and units."""
        if affine_map is None:
            return []
        inner, outer = self._sides[index], self._sides[1 - index]
        names = [*self._names, "t", *inner.model.get_auxiliary_names(), ""]
        units = outer.projection.system.column_unit[outer.model.shared_count :, None]
        affine_map = units * affine_map / np.append(inner.projection.system.column_unit, 1)
        # The epigraph variable is t = sign * objective − offset.
        epigraph = len(self._names)
        affine_map[:, -1] -= inner.offset * affine_map[:, epigraph]
        affine_map[:, epigraph] *= inner.sign
        names[epigraph] = "objective"
        return [
            (outer.model.role, name, format_linear_terms((row[j], names[j]) for j in np.flatnonzero(row)))
            for name, row in zip(outer.model.get_auxiliary_names(), affine_map, strict=True)
        ]


def _pair_auxiliaries(first: PairedModel, second: PairedModel) -> tuple[Ints, Ints]:
    """Guess which auxiliary columns are equal: by name, or else by order if there are equally many."""
    names = first.get_auxiliary_names(), second.get_auxiliary_names()
    indices = {name: index for index, name in enumerate(names[1])}
    pairs = [(index, indices[name]) for index, name in enumerate(names[0]) if name in indices]
    if not pairs and len(names[0]) == len(names[1]) and not (first.defined_columns or second.defined_columns):
        pairs = [(index, index) for index in range(len(names[0]))]
    columns = first.shared_count + np.array(pairs, int).reshape(-1, 2)
    return columns[:, 0], columns[:, 1]


def _tabulate(attempts: list[tuple[str, str, str]]) -> Records:
    return Records(("claim", "method", "outcome"), attempts)
