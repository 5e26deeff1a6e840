"""Solving one model at many radii, each solve from the basis and the cuts of the previous one."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyomo.core as pyo
from numpy.typing import ArrayLike
from pyomo.core.base.block import BlockData
from pyomo.core.base.var import VarData
from pyomo.core.expr.numvalue import is_constant

from dro_lp.ambiguity.deferred import suspend_building
from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError, SolveError
from dro_lp.core.parallel import parallel_map
from dro_lp.core.validation import validate_array, validate_number
from dro_lp.modeling.continuous import ContinuousSpecification
from dro_lp.modeling.extension import SolveParticipant, find_components
from dro_lp.modeling.finite import FiniteSpecification
from dro_lp.modeling.monotonicity import Usage, find_usages
from dro_lp.modeling.radius_tuning.results import Sweep
from dro_lp.modeling.solve_hook import solve_and_certify
from dro_lp.modeling.specification import find_worst_case_blocks, has_radius, is_inside
from dro_lp.modeling.user_model import create_session
from dro_lp.solvers.compiler import check_model, get_active_objective
from dro_lp.solvers.config import SolverLike, SolverOptions, SolverSettings
from dro_lp.solvers.expressions import pause_garbage_collection
from dro_lp.solvers.time_limit import limit_time

# Radii are solved in batches of this size for any number of workers, so the results do not depend on it.
_BATCH_SIZE = 20


def sweep_radius(
    model: BlockData,
    radii: ArrayLike,
    *,
    block: BlockData | Sequence[BlockData] | None = None,
    score: Callable[[BlockData], float] | None = None,
    workers: int | None = None,
    solver: SolverLike = "highs",
    time_limit: float | None = None,
    options: SolverOptions = None,
) -> Sweep:
    """Solve a copy of `model` at each radius, and leave `model` unchanged.

    Parameters
    ----------
    model : pyomo ConcreteModel
    radii : array of shape (n,)
    block : block, indexed block or list of blocks, optional
        The blocks whose radius varies. Required if the model has several.
    score : callable, optional
        `score(solved_copy)` returns the out-of-sample objective, for instance on test data.
    workers : int, optional
        The number of parallel jobs.
    solver, time_limit, options
        As for `solve`. `time_limit` applies to each radius.

    Returns
    -------
    Sweep

    Examples
    --------
    >>> m = pyo.ConcreteModel()
    >>> m.x = pyo.Var()
    >>> m.cost = dro.worst_case(dro.WassersteinBall([1, 3], 0, dro.Box()), lambda xi: abs(xi - m.x))
    >>> m.objective = pyo.Objective(expr=m.cost.expectation)
    >>> dro.sweep_radius(m, [0, 1, 2]).promised.tolist()
    [1.0, 2.0, 3.0]
    """
    radii, minimizes = validate_radii(radii), is_minimization(model)
    block_ids = [pyo.ComponentUID(selected, context=model) for selected in _select_blocks(model, block)]
    settings = SolverSettings(solver=solver, time_limit=time_limit, options=options)
    solve_batch = partial(_solve_batch, model, block_ids, score, settings)
    batches = [radii[start : start + _BATCH_SIZE] for start in range(0, len(radii), _BATCH_SIZE)]
    results = parallel_map(solve_batch, batches, workers, "Sweeping the radius")
    objectives, scores, decisions = zip(*(row for batch in results for row in batch), strict=True)
    delivered = None if score is None else np.array(scores)
    return Sweep(radii, np.array(objectives), delivered, minimizes, decisions)


def validate_radii(radii: ArrayLike) -> Floats:
    array = validate_array("radii", radii, ndim=[1], low=0)
    if len(array) == 0:
        raise InputError("radii is empty. Pass at least one radius.")
    return array


@suspend_building()
def is_minimization(model: BlockData) -> bool:
    check_model(model)
    objective = get_active_objective(model)
    if objective is None:
        raise InputError("The model has no objective to compare across radii. Add one.")
    return bool(objective.is_minimizing())


def find_blocks_with_radius(model: BlockData) -> list[BlockData]:
    return [block for block in find_worst_case_blocks(model) if has_radius(block)]


def _select_blocks(model: BlockData, selection: BlockData | Sequence[BlockData] | None) -> list[BlockData]:
    blocks = find_blocks_with_radius(model)
    if selection is None and len(blocks) == 1:
        return blocks
    requested = set(map(id, selection if isinstance(selection, list | tuple) else [selection]))
    selected = [block for block in blocks if requested & {id(block), id(block.parent_component())}]
    if len(selected) < max(len(requested), 1):
        names = ", ".join(block.name for block in blocks[:5]) or "none"
        raise InputError(f"Pass block=, one or more of the model's blocks with a radius. It has: {names}.")
    return selected


@suspend_building()
def get_model_variables(model: BlockData) -> dict[str, VarData]:
    """Return the variables outside the worst-case blocks, by name."""
    blocks = find_worst_case_blocks(model, None)
    return {
        variable.name: variable
        for component in model.component_objects(pyo.Var)
        if not any(is_inside(component, block) for block in blocks)
        for variable in component.values()
    }


def iterate_objectives(
    model: BlockData, blocks: Sequence[BlockData], radii: Floats, settings: SolverSettings, is_scored: bool
) -> Iterator[float]:
    """Yield the optimal objective at each radius, while `model` holds that solution.

    `is_scored` says that the user's code runs between the solves, and may edit the model.
    """
    session, usages = create_session(model, **settings), find_usages(model)
    is_parametric = not is_scored and _depends_only_on_parameters(model, usages)
    for index, radius in enumerate(radii.tolist()):
        solve = partial(session.solve, only_parameters_changed=is_parametric and index > 0)
        for block in blocks:
            block.radius = radius
        try:
            with limit_time(settings["time_limit"]):
                objective = solve_and_certify(model, solve, usages).objective
        except SolveError as error:
            raise SolveError(f"At radius {radius:g}: {error}", error.status) from None
        yield objective


@suspend_building()
def _depends_only_on_parameters(model: BlockData, usages: list[Usage]) -> bool:
    """Return whether the variables keep their bounds and fixed values from one radius to the next."""
    kinds = {type(participant) for _, participant in find_components(model, SolveParticipant)}
    if kinds - {ContinuousSpecification, FiniteSpecification} or any(usage.indeterminate for usage in usages):
        return False
    return all(is_constant(v.lower) and is_constant(v.upper) for v in model.component_data_objects(pyo.Var))


def _solve_batch(
    model: BlockData,
    block_ids: list[pyo.ComponentUID],
    score: Callable[[BlockData], float] | None,
    settings: SolverSettings,
    radii: Floats,
) -> list[tuple[float, float | None, dict[str, float]]]:
    with pause_garbage_collection():
        copy = model.clone()
    blocks = [block_id.find_component_on(copy) for block_id in block_ids]
    variables, rows = get_model_variables(copy), []
    for objective in iterate_objectives(copy, blocks, radii, settings, score is not None):
        delivered = None if score is None else validate_number("The result of score", score(copy))
        rows.append((objective, delivered, {name: variable.value for name, variable in variables.items()}))
    return rows
