"""What the analysis of linear models uses from `dro_lp.solvers`."""

from dataclasses import dataclass

import numpy as np
from pyomo.core import Var
from pyomo.core.base.block import BlockData
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.objective import ObjectiveData
from pyomo.core.base.var import VarData
from pyomo.repn import generate_standard_repn
from scipy import sparse

from dro_lp.core.arrays import Bools, Floats
from dro_lp.core.deadline import Deadline
from dro_lp.core.errors import InputError, SolveError, TerminationStatus
from dro_lp.solvers.accuracy import solve_linear_program
from dro_lp.solvers.array_model import ArrayModel, ArraySolution, get_basic_mask
from dro_lp.solvers.compiler import (
    INFINITE_BOUND,
    NonlinearModelError,
    check_model,
    compile_model,
    get_active_objective,
)
from dro_lp.solvers.cut_generator import find_cut_declarations
from dro_lp.solvers.declarations import find_declarations
from dro_lp.solvers.hooks import HookDeclaration
from dro_lp.solvers.options import Options
from dro_lp.solvers.program import LinearProgram
from dro_lp.solvers.session import Session

__all__ = [
    "INFINITE_BOUND",
    "ArrayModel",
    "ArraySolution",
    "NonlinearModelError",
    "check_model",
    "get_active_objective",
]


@dataclass(frozen=True, eq=False)
class StandardForm:
    """A linear model as arrays, with a column for every variable, used or not.

    The objective is `cost · x + constant`. `sign` is 1 for a minimisation and −1 for a maximisation.
    """

    matrix: sparse.csr_array
    row_lower: Floats
    row_upper: Floats
    lower: Floats
    upper: Floats
    integer: Bools
    cost: Floats
    constant: float
    sign: float
    variables: list[VarData]
    constraints: list[ConstraintData]
    objective: ObjectiveData | None


def compile_linear_model(model: BlockData, description: str = "the model") -> StandardForm:
    """Raise `NonlinearModelError` unless `model` is an LP or a MILP."""
    check_model(model)
    prepare_cut_blocks(model)
    try:
        compiled = compile_model(model)
    except NonlinearModelError as error:
        raise NonlinearModelError(f"Expected {description} to be an LP or a MILP. {error}") from None
    program, used = compiled.program, set(map(id, compiled.variables))
    unused = [
        variable for variable in model.component_data_objects(Var, active=True) if id(variable) not in used
    ]
    lower, upper, integer = np.array([get_domain(variable) for variable in unused]).reshape(-1, 3).T
    matrix = sparse.csr_array(program.to_matrix())
    matrix.resize((len(compiled.constraints), len(used) + len(unused)))
    row_lower, row_upper = program.row_lower.copy(), program.row_upper.copy()
    # The compiler drops the bounds of a constant row that holds. Sensitivity needs them.
    for row in np.flatnonzero(np.isinf(row_lower) & np.isinf(row_upper) & (np.diff(matrix.indptr) == 0)):
        constraint = compiled.constraints[row]
        constant = generate_standard_repn(constraint.body).constant
        row_lower[row] = min(constraint.lb - constant, 0) if constraint.has_lb() else -np.inf
        row_upper[row] = max(constraint.ub - constant, 0) if constraint.has_ub() else np.inf
    return StandardForm(
        matrix,
        row_lower,
        row_upper,
        np.concatenate((program.lower, lower)),
        np.concatenate((program.upper, upper)),
        np.concatenate((program.integer, integer > 0)),
        np.concatenate((compiled.sign * program.cost, np.zeros(len(unused)))),
        compiled.constant,
        compiled.sign,
        [*compiled.variables, *unused],
        compiled.constraints,
        get_active_objective(model),
    )


def compile_continuous_model(model: BlockData, purpose: str) -> StandardForm:
    """Like `compile_linear_model`, and also reject integer variables, which have no `purpose`."""
    form = compile_linear_model(model)
    is_used = (form.cost != 0) | (np.bincount(form.matrix.indices, minlength=len(form.cost)) > 0)
    for column in np.flatnonzero(form.integer & is_used):
        raise InputError(
            f"{form.variables[column].name} is an integer variable, and only an LP has {purpose}. Fix the "
            "integer variables, or apply TransformationFactory('core.relax_integer_vars') first."
        )
    return form


def prepare_cut_blocks(model: BlockData) -> None:
    """Make `model` exact as written: remove cuts that an edit has invalidated, as the next solve would."""
    for declaration in find_cut_declarations(model):
        declaration.generator.prepare(declaration.block)
        if declaration.original is None:
            raise NonlinearModelError(
                f"{declaration.block.name} generates its constraints during dro.solve, so the model "
                "as written "
                "is only a relaxation. Build the block with an explicit formulation."
            )


def solve_for_basis(model: BlockData, form: StandardForm, deadline: Deadline) -> tuple[Floats, Floats, Bools]:
    """Return the checked values and duals of the minimisation, and which columns and rows are basic."""
    program = LinearProgram.from_matrix(
        form.sign * form.cost, form.matrix, form.row_lower, form.row_upper, lower=form.lower, upper=form.upper
    )
    try:
        solution = solve_linear_program(program, deadline=deadline)
    except SolveError as error:
        if error.status != TerminationStatus.LIMIT:
            Session(
                model, "highs", time_limit=deadline.get_remaining_seconds()
            ).solve()  # Names the conflict or ray.
        raise
    if not form.matrix.nnz:
        return (
            solution.values,
            np.zeros(len(form.constraints)),
            np.arange(sum(program.shape)) >= len(form.variables),
        )
    if solution.basis is None or solution.duals is None:
        raise SolveError(
            "HiGHS returned an optimum without a basis. Check the coefficient ranges with describe()."
        )
    return solution.values, solution.duals, get_basic_mask(solution.basis)


def get_domain(variable: VarData) -> tuple[float, float, bool]:
    """Return the bounds of a variable, and whether it is integer."""
    if variable.fixed and variable.value is not None:
        return variable.value, variable.value, False
    lower, upper = variable.bounds
    lower = -np.inf if lower is None or lower <= -INFINITE_BOUND else lower
    upper = np.inf if upper is None or upper >= INFINITE_BOUND else upper
    return lower, upper, not variable.is_continuous()


def get_internal_variable_ids(model: BlockData) -> set[int]:
    """Return the ids of the variables that worst-case blocks inside `model` have created."""
    declarations = [*find_declarations(model, HookDeclaration), *find_cut_declarations(model)]
    blocks = [declaration.block for declaration in declarations if declaration.block is not model]
    return {id(variable) for block in blocks for variable in block.component_data_objects(Var)}


def create_array_model(
    matrix: sparse.csr_array,
    row_lower: Floats,
    row_upper: Floats,
    lower: Floats,
    upper: Floats,
    integer: Bools | bool = False,
    options: Options | None = None,
) -> ArrayModel:
    """Load constraints into HiGHS, with a zero objective."""
    cost = np.zeros(len(lower))
    program = LinearProgram.from_matrix(
        cost, matrix, row_lower, row_upper, lower=lower, upper=upper, integer=integer
    )
    return ArrayModel(program, options)
