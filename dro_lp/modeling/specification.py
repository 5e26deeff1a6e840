"""What a worst-case block stores of its arguments, and the interface of each kind of block."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ComponentData
from pyomo.core.base.var import VarData
from pyomo.core.pyomoobject import PyomoObject

from dro_lp.ambiguity.components import add_radius
from dro_lp.ambiguity.deferred import suspend_building
from dro_lp.ambiguity.moments.moment_set import MomentSet
from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError
from dro_lp.core.report import Report
from dro_lp.core.verification import Check, require_checks
from dro_lp.modeling.certificate.bounds import Certificate, certify_value
from dro_lp.modeling.coefficients import Coefficient
from dro_lp.modeling.convexity import ConvexityAssumptions
from dro_lp.modeling.extension import SolveParticipant, find_components
from dro_lp.modeling.losses import Ambiguity
from dro_lp.modeling.worst_case_solution import WorstCaseSolution
from dro_lp.solvers.config import SolverLike
from dro_lp.solvers.editing import restore_values
from dro_lp.solvers.expressions import pause_garbage_collection


class Form(StrEnum):
    AUTO = "auto"
    TEXTBOOK = "textbook"


class BlockRequest(NamedTuple):
    """The validated arguments of one block. `sign` is 1 for a cost and −1 for a profit."""

    ambiguity: Ambiguity
    function: Callable[..., object]
    sign: float
    level: float | None
    form: Form


@dataclass(frozen=True, eq=False)
class BlockSpecification(SolveParticipant, ABC):
    """A block bounds the largest expectation, or CVaR at `level`, of `sign` times the user's function.

    `expressions` are what that function returned. The block holds this object as `specification`.
    """

    ambiguity: Ambiguity
    sign: float
    level: float | None
    expressions: Sequence[Coefficient]
    assumptions: ConvexityAssumptions

    @abstractmethod
    def compute_worst_case(self, block: BlockData, solver: SolverLike) -> WorstCaseSolution:
        """Return the worst case at the current decisions, without using the block's constraints."""

    def certify_worst_case(self, block: BlockData, solution: WorstCaseSolution) -> Certificate:
        """This default is for losses from the raw inputs, and a worst case that their set has certified."""
        magnitudes = abs(solution.losses) if solution.magnitudes is None else solution.magnitudes
        return certify_value(solution.value, solution.losses, magnitudes, solution.weights, self.level)

    def evaluate_losses(self, block: BlockData, solution: WorstCaseSolution, solver: SolverLike) -> Floats:
        """Return the signed loss at the points of `solution` that have weight, by Pyomo's own evaluation."""
        return solution.losses

    def get_decisions(self, block: BlockData) -> list[VarData]:
        return find_external_variables(block, self.expressions)

    def solve_recourse(self, block: BlockData, point: object, solver: SolverLike) -> Report:
        raise InputError(f"{block.name} has a loss and no second stage. Build it with recourse=.")

    def prepare_solve(self, block: BlockData) -> AbstractContextManager[object]:
        self.assumptions.validate(block)
        get_current_set(block)  # Raises at a radius for which the set is empty.
        return nullcontext()


def find_worst_case_blocks(model: BlockData, active: bool | None = True) -> list[BlockData]:
    with suspend_building():
        return [block for block, _ in find_components(model, BlockSpecification, active)]  # type: ignore[type-abstract]


def has_radius(block: BlockData) -> bool:
    return block.component("radius") is not None


def get_current_set(block: BlockData) -> Ambiguity:
    """Return the block's ambiguity set at the current value of its `radius`."""
    ambiguity = block.specification.ambiguity
    return ambiguity if isinstance(ambiguity, MomentSet) else ambiguity.with_radius(block.radius.value)


def is_inside(component: ComponentData, block: BlockData) -> bool:
    while component is not None and component is not block:
        component = component.parent_block()
    return component is block


def find_external_variables(block: BlockData, expressions: Iterable[Coefficient]) -> list[VarData]:
    """Return the distinct variables of `expressions` that do not belong to `block`."""
    variables, visited = {}, set()
    stack = [node for node in expressions if not isinstance(node, float)]
    # `identify_variables` would visit a shared subexpression once for each use.
    while stack:
        if id(node := stack.pop()) in visited or not isinstance(node, PyomoObject):
            continue
        visited.add(id(node))
        if node.is_expression_type():
            stack += reversed(node.args)
        elif node.is_variable_type():
            variables[id(node)] = node
    return [variable for variable in variables.values() if not is_inside(variable, block)]


def get_assigned_decisions(block: BlockData) -> list[VarData]:
    """Return the block's decisions, which must have values."""
    decisions = block.specification.get_decisions(block)
    for variable in decisions:
        if variable.value is None:
            raise InputError(f"{variable.name} has no value yet. Solve the model first, or set its value.")
    return decisions


def compute_certified_worst_case(
    block: BlockData, solver: SolverLike = "highs"
) -> tuple[WorstCaseSolution, Certificate]:
    """Return the worst case at the current decisions, or raise `SolveError` if its certificate fails."""
    specification = block.specification
    with suspend_building(), pause_garbage_collection():
        solution = specification.compute_worst_case(block, solver)
        certificate = specification.certify_worst_case(block, solution)
    require_block_checks(block, certificate.checks)
    return solution, certificate


def require_block_checks(block: BlockData, checks: Iterable[Check]) -> None:
    require_checks(check.with_prefix(block.name) for check in checks)


def validate_block_state(block: BlockData) -> None:
    """Raise unless the decisions have values and the loss is still convex."""
    get_assigned_decisions(block)
    block.specification.assumptions.validate(block)


def evaluate_expression(block: BlockData, expression: Coefficient, points: Floats) -> Floats:
    """Return Pyomo's value of an expression in `block.xi` at each of `points`."""
    values = np.empty(len(points))
    with restore_values(block):
        for k, point in enumerate(points.tolist()):
            block.xi.set_values(dict(enumerate(point)))
            values[k] = pyo.value(expression)
    return values


def add_radius_and_multiplier(block: BlockData, radius: float) -> None:
    add_radius(block, radius)
    block.multiplier = pyo.Var(within=pyo.NonNegativeReals, doc="λ, the multiplier of the radius")


def get_zero_variable(block: BlockData) -> VarData:
    """Return a variable that is 0, for constraints on Params alone, which a writer might otherwise drop."""
    if block.component("zero") is None:
        block.zero = pyo.Var(bounds=(0, 0), doc="0; gives a variable to a constraint on Params")
    return block.zero
