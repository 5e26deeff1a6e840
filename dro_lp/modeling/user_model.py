"""Solving and verifying a Pyomo model of the user's own."""

from pyomo.core.base.block import BlockData

from dro_lp.ambiguity.deferred import suspend_building
from dro_lp.core.errors import InputError
from dro_lp.core.verification import Verification
from dro_lp.modeling.extension import ComponentSpecification, SolveParticipant, find_components
from dro_lp.modeling.monotonicity import find_usages
from dro_lp.modeling.solve_hook import solve_and_certify
from dro_lp.modeling.specification import find_worst_case_blocks
from dro_lp.modeling.verification import verify_block
from dro_lp.solvers.compiler import check_model
from dro_lp.solvers.config import SolverLike, SolverOptions
from dro_lp.solvers.options import Algorithm
from dro_lp.solvers.session import Session
from dro_lp.solvers.solution import Solution
from dro_lp.solvers.time_limit import limit_time


def solve(
    model: BlockData,
    solver: SolverLike = "highs",
    *,
    time_limit: float | None = None,
    options: SolverOptions = None,
) -> Solution:
    """Solve `model` and load its variables.

    Unlike a plain Pyomo solver, this generates the cuts that its blocks need, checks the sign with which the
    model uses each block, and certifies each block's value from the user's loss and samples.

    Parameters
    ----------
    model : pyomo ConcreteModel
    solver : str or Pyomo solver object
        The default is HiGHS, with Clarabel for a continuous model that has cones.
    time_limit : float, optional
        Seconds, for compiling, cut generation, solving and the certificates together.
    options : dict, optional
        The solver's own options.

    Returns
    -------
    Solution

    Raises
    ------
    SolveError
        Unless the result is a certified optimum. No value is loaded.

    Examples
    --------
    >>> import pyomo.environ as pyo
    >>> m = pyo.ConcreteModel()
    >>> m.x = pyo.Var(bounds=(1, 4))
    >>> m.cost = pyo.Objective(expr=2 * m.x)
    >>> dro.solve(m).objective, m.x.value
    (2.0, 1.0)
    """
    with suspend_building(), limit_time(time_limit):
        session = create_session(model, solver, time_limit, options)
        # A deactivated block runs no hook, but the model must still not use it.
        if not find_worst_case_blocks(model) and find_components(model, SolveParticipant, None):
            return solve_and_certify(model, session.solve)
        return session.solve_with_hooks()


@suspend_building()
def create_session(
    model: BlockData, solver: SolverLike, time_limit: float | None, options: SolverOptions
) -> Session:
    check_model(model)
    choices = (part.choose_algorithm(block) for block, part in find_components(model, SolveParticipant))
    algorithm = next((choice for choice in choices if choice is not Algorithm.AUTO), Algorithm.AUTO)
    return Session(model, solver, time_limit=time_limit, options=options, algorithm=algorithm)


def verify(model: BlockData, solver: SolverLike = "highs") -> Verification:
    """Recompute each block at the current decisions, by methods that share no constraints.

    Parameters
    ----------
    model : pyomo ConcreteModel
        Its decisions must have values, from any solver or set by hand.
    solver : str or Pyomo solver object

    Returns
    -------
    Verification

    Examples
    --------
    >>> import pyomo.environ as pyo
    >>> m = pyo.ConcreteModel()
    >>> m.x = pyo.Var(initialize=2)
    >>> m.cost = dro.worst_case(dro.WassersteinBall([1, 3], 0.5, dro.Box()), lambda xi: abs(xi - m.x))
    >>> dro.verify(m).ok
    True
    """
    check_model(model)
    with suspend_building():
        results = [(usage.block, verify_block(usage, solver)) for usage in find_usages(model)]
        components = find_components(model, ComponentSpecification)  # type: ignore[type-abstract]
        results += [(block, specification.verify(block, solver)) for block, specification in components]
    if not results:
        raise InputError(
            "The model has no block to verify. For a model that a problem returned, call that problem's "
            "verify(model=...)."
        )
    return Verification(
        [method.with_prefix(block.name) for block, result in results for method in result.methods],
        [check.with_prefix(block.name) for block, result in results for check in result.checks],
        [note for _, result in results for note in result.notes],
    )
