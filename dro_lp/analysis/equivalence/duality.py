"""`check_duality`: a hand-written dual against the constructed one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, product

import numpy as np
from pyomo.core import Constraint
from pyomo.core.base.block import BlockData
from pyomo.core.base.constraint import ConstraintData

from dro_lp.analysis.backend import StandardForm, compile_linear_model
from dro_lp.analysis.dual import DualBuilder
from dro_lp.analysis.equivalence.check import DEFAULT_TIME_LIMIT, Comparison
from dro_lp.analysis.equivalence.pairing import (
    SharedPair,
    SharedVariables,
    expand_pair,
    get_variables_by_name,
    split_terms,
)
from dro_lp.analysis.equivalence.result import EquivalenceResult, EquivalenceStatus
from dro_lp.core.arrays import Bools, Floats
from dro_lp.core.deadline import Deadline
from dro_lp.core.errors import InputError
from dro_lp.core.labels import format_labels
from dro_lp.core.progress import report_progress

_MAX_SIGN_PATTERNS = 32


def check_duality(
    primal: BlockData,
    candidate: BlockData,
    variables: SharedVariables = None,
    *,
    time_limit: float | None = DEFAULT_TIME_LIMIT,
) -> EquivalenceResult:
    """Prove that `candidate` is the dual of the LP `primal`, or find a counterexample.

    The candidate is right if it is equivalent to `build_dual(primal)`, the reference, on the paired
    multipliers. Each multiplier may have either sign convention.

    Parameters
    ----------
    primal, candidate : ConcreteModel
        Linear models with opposite senses. Neither is changed.
    variables : list of (Constraint, Var or expression), optional
        Constraints of `primal` with their multipliers in `candidate`. Indexed components are paired
        by index. By default, each variable of `candidate` with the constraint of the same name.
    time_limit : float or None
        Seconds until the result is "undecided".

    Returns
    -------
    EquivalenceResult
        A counterexample gives the candidate's multipliers, by their names in `candidate`.

    Examples
    --------
    >>> import pyomo.environ as pyo
    >>> primal, candidate = pyo.ConcreteModel(), pyo.ConcreteModel()
    >>> primal.make = pyo.Var(within=pyo.NonNegativeReals)
    >>> primal.capacity = pyo.Constraint(expr=2 * primal.make <= 10)
    >>> primal.profit = pyo.Objective(expr=3 * primal.make, sense=pyo.maximize)
    >>> candidate.price = pyo.Var(bounds=(1.5, None))
    >>> candidate.cost = pyo.Objective(expr=10 * candidate.price)
    >>> dro.check_duality(primal, candidate, [(primal.capacity, candidate.price)]).status
    'equivalent'
    """
    deadline = Deadline(time_limit)
    with report_progress("Checking duality"):
        builder = DualBuilder(primal)
        forms = compile_linear_model(builder.dual), compile_linear_model(candidate, "the candidate")
        if forms[1].objective is not None and forms[0].sign != forms[1].sign:
            raise InputError(
                f"Both models {'minimise' if forms[1].sign > 0 else 'maximise'}, but a dual has the opposite "
                "sense of its primal. Check the candidate's sense, or use check_equivalence."
            )
        constraints, expressions = zip(*_pair_multipliers(primal, candidate, variables, builder), strict=True)
        multipliers = [builder.multipliers[constraint] for constraint in constraints]
        pairs = [SharedPair(str(pair[1]), pair) for pair in zip(multipliers, expressions, strict=True)]
        results = []
        for signs in islice(_generate_signs(forms, pairs), _MAX_SIGN_PATTERNS):
            signed = [
                pair if sign > 0 else SharedPair(pair.name, (-pair.expressions[0], pair.expressions[1]))
                for pair, sign in zip(pairs, signs, strict=True)
            ]
            result = Comparison((builder.dual, candidate), forms, signed, deadline).decide()
            negated = [pair.name for pair, sign in zip(pairs, signs, strict=True) if sign < 0]
            notes = ["The reference is the constructed dual of the primal."]
            notes += [f"Paired with negated multipliers: {format_labels(negated)}."] * bool(negated)
            results.append(replace(result, notes=[*result.notes, *notes]))
            if result.status is not EquivalenceStatus.DIFFERENT:
                return results[-1]
        return results[0]


def _pair_multipliers(
    primal: BlockData, candidate: BlockData, variables: SharedVariables, builder: DualBuilder
) -> list[tuple[ConstraintData, object]]:
    if variables is None:
        named = get_variables_by_name(candidate)
        pairs = [
            (row, named[row.name])
            for row in primal.component_data_objects(Constraint, active=True)
            if row.name in named
        ]
    else:
        pairs = [
            pair.expressions
            for terms in split_terms(variables)
            for pair in expand_pair(primal, candidate, *terms)
        ]
    if not pairs:
        raise InputError(
            "The models have no shared variables: no variable of the candidate is named like a "
            "constraint of the "
            "primal. Pass variables=[(primal.capacity, candidate.price)]."
        )
    for constraint, _ in pairs:
        if not isinstance(constraint, ConstraintData) or constraint not in builder.multipliers:
            raise InputError(
                "Expected an active constraint of the primal first in each pair of variables, got "
                f"{constraint}."
            )
    return pairs


def _generate_signs(forms: Sequence[StandardForm], pairs: Sequence[SharedPair]) -> Iterator[Floats]:
    """Yield the most likely sign of each pair, and then the patterns that negate groups of pairs.

    The groups are the pairs with no evidence if they are few, and then whole components.
    """
    signs = _infer_signs(forms, pairs)
    components = np.unique(
        [id(pair.expressions[0].parent_component()) for pair in pairs], return_inverse=True
    )[1]
    unknown = np.flatnonzero(signs == 0)
    is_few = 2 ** len(unknown) <= _MAX_SIGN_PATTERNS
    unknown_groups = (
        [np.arange(len(pairs)) == index for index in unknown]
        if is_few
        else [(components == component) & (signs == 0) for component in np.unique(components[unknown])]
    )
    groups = [components == component for component in np.unique(components[signs != 0])] + unknown_groups
    for flips in product((False, True), repeat=len(groups)):
        flip_count = sum(group for group, flip in zip(groups, flips, strict=True) if flip)
        yield np.where(signs == 0, 1.0, signs) * (-1.0) ** flip_count


def _infer_signs(forms: Sequence[StandardForm], pairs: Sequence[SharedPair]) -> Floats:
    """Compare costs, sign constraints and rows with the same variables. Zero means no evidence."""
    columns = [
        [indices.get(id(pair.expressions[side]), -1) for pair in pairs]
        for side, indices in enumerate({id(v): j for j, v in enumerate(form.variables)} for form in forms)
    ]
    is_variable = np.min(columns, axis=0) >= 0
    costs = [np.sign(form.cost[c]) for form, c in zip(forms, columns, strict=True)]
    domains = [
        1.0 * (form.lower[c] >= 0) - (form.upper[c] <= 0) for form, c in zip(forms, columns, strict=True)
    ]
    signs = np.sign(2 * domains[0] * domains[1] + costs[0] * costs[1]) * is_variable
    if (signs != 0)[is_variable].all():
        return signs

    rows = [_index_rows(form, c, is_variable) for form, c in zip(forms, columns, strict=True)]
    matches = [
        (np.array(key[0]), first[0][0] * second[0][0], first[0][1] * second[0][1])
        for key, first in rows[0].items()
        if len(first) == len(second := rows[1].get(key, [])) == 1
    ]
    # Two matching rows are equal up to one factor, whose sign is known from their senses or from one pair.
    unknown_count = len(signs) + 1
    while (remaining := int((signs == 0).sum())) < unknown_count:
        unknown_count = remaining
        for indices, products, orientation in matches:
            orientation = np.sign(signs[indices] @ products) or orientation
            signs[indices] = np.where(signs[indices] == 0, orientation * products, signs[indices])
    return signs


def _index_rows(
    form: StandardForm, columns: list[int], is_variable: Bools
) -> dict[tuple[tuple[int, ...], tuple[float, ...]], list[tuple[Floats, float]]]:
    """Group rows by their paired variables and relative magnitudes, with their signs and their sense."""
    matrix, pair_indices = (
        form.matrix[:, np.array(columns)[is_variable]].sorted_indices(),
        np.flatnonzero(is_variable),
    )
    senses, rows = 1.0 * np.isfinite(form.row_upper) - np.isfinite(form.row_lower), defaultdict(list)
    for row in np.flatnonzero(np.diff(matrix.indptr)):
        entries = slice(*matrix.indptr[row : row + 2])
        data = matrix.data[entries]
        key = (
            tuple(pair_indices[matrix.indices[entries]].tolist()),
            tuple((abs(data) / abs(data).max()).round(6).tolist()),
        )
        rows[key].append((np.sign(data), senses[row]))
    return rows
