"""What surrounds the solve of a model with blocks: sign checks before, and certificates after."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from pyomo.core.base.block import BlockData

from dro_lp.ambiguity.deferred import suspend_building
from dro_lp.core.errors import SolveError, TerminationStatus
from dro_lp.modeling.extension import ComponentSpecification, SolveParticipant, find_components
from dro_lp.modeling.monotonicity import (
    Usage,
    build_sign_error,
    find_unbounded_block,
    find_usages,
    has_optimum,
    tighten_equalities,
)
from dro_lp.modeling.specification import require_block_checks
from dro_lp.modeling.verification import certify_solved_block
from dro_lp.solvers.editing import restore_values
from dro_lp.solvers.loading import restore_values_on_error
from dro_lp.solvers.solution import Solution


def solve_and_certify(
    model: BlockData, solve: Callable[[], Solution], usages: list[Usage] | None = None
) -> Solution:
    """A `SolveHook`. After any error, the variables have their previous values.

    Pass `usages` to skip the search for them, if only radii have changed since.
    """
    with suspend_building(), ExitStack() as stack:
        usages, participants = usages or find_usages(model), find_components(model, SolveParticipant)
        for usage in usages:
            if usage.violations:
                raise build_sign_error(usage)
        for block, participant in participants:
            stack.enter_context(participant.prepare_solve(block))
        stack.enter_context(restore_values_on_error(model))
        try:
            solution = solve()
        except SolveError as error:
            raise _diagnose_failure(model, usages, solve, error) from None
        tighten_equalities(model, usages, solve)
        for usage in usages:
            require_block_checks(usage.block, certify_solved_block(usage, solution))
        for block, participant in participants:
            if isinstance(participant, ComponentSpecification):
                require_block_checks(block, participant.certify(block, solution))
    return solution


def _diagnose_failure(
    model: BlockData, usages: list[Usage], solve: Callable[[], Solution], error: SolveError
) -> Exception:
    if "unbounded" in error.status and (usage := find_unbounded_block(model, usages, solve)):
        return build_sign_error(usage)
    if "infeasible" in error.status:
        with restore_values(model):
            for block, participant in find_components(model, SolveParticipant):
                if message := participant.diagnose_infeasibility(block, model, partial(has_optimum, solve)):
                    return SolveError(message, TerminationStatus.INFEASIBLE)
    return error
