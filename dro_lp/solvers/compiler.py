"""From a Pyomo model to arrays. A later compilation reads only the constraints that can have changed."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain, compress, count, repeat

import numpy as np
from pyomo.core import Block, Constraint, Objective, Suffix, Var
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ActiveComponent, ComponentData
from pyomo.core.base.constraint import ConstraintData
from pyomo.core.base.objective import ObjectiveData
from pyomo.core.base.var import VarData
from scipy import sparse

from dro_lp.core.arrays import Floats, Ints, compute_offsets, sum_by_group
from dro_lp.core.deadline import NO_DEADLINE, Deadline
from dro_lp.core.errors import InputError
from dro_lp.solvers.conic_program import ConicProgram
from dro_lp.solvers.editing import get_objectives
from dro_lp.solvers.expressions import pause_garbage_collection
from dro_lp.solvers.loading import get_variables
from dro_lp.solvers.program import LinearProgram
from dro_lp.solvers.quadratic import Affine, Cone, ConvexObjective, read_cone, read_objective
from dro_lp.solvers.standard_form import ExpressionReader, RowKind, Rows, has_constant_data, make_data_error
from dro_lp.solvers.summation import compute_exact_dot

# A bound of this magnitude or more stands for no bound, as in every solver.
INFINITE_BOUND = 1e30
# For fewer rows, the fixed cost of Pyomo's compiler is most of a solve, so its visitor is called directly.
_MIN_COMPILER_ROWS = 200


class NonlinearModelError(InputError):
    """The model is not an LP or a MILP. The message names the component."""


class Changes(Enum):
    """What can have changed in a model since it was compiled. Each member includes the earlier ones."""

    # Variables and constraints were added, and constraints and objectives replaced or (de)activated.
    CONSTRAINTS = auto()
    # Mutable parameters that are in no variable's bounds, and named expressions.
    PARAMETERS = auto()
    ANY = auto()


@dataclass(frozen=True, eq=False)
class CompiledModel:
    """The linear part of a model, the components of its rows and columns, and what it omits.

    A linear objective is `sign * program.cost · x + constant`. A fixed variable is a column with equal
    bounds. `nonlinear` has the omitted objective and constraints, `special` the components of other types,
    such as SOS constraints, and `cones` the constraints of `nonlinear` that are convex quadratic. `conic`
    is the program with all of `nonlinear`, if that is not empty and all convex quadratic, and there is
    no `special`.
    """

    program: LinearProgram
    constraints: list[ConstraintData]
    variables: list[VarData]
    sign: float
    constant: float
    nonlinear: list[ObjectiveData | ConstraintData]
    special: list[ComponentData]
    cones: list[tuple[ConstraintData, Cone]]
    has_convex_objective: bool
    conic: ConicProgram | None

    @property
    def is_linear(self) -> bool:
        return not (self.nonlinear or self.special)

    def compute_objective(self, values: Floats) -> float:
        if self.conic is not None:
            return self.sign * self.conic.compute_objective(values) + 0.0
        return compute_exact_dot(self.sign * self.program.cost, values, self.constant) + 0.0


def check_model(model: object) -> None:
    if not isinstance(model, BlockData):
        raise InputError(
            f"Expected model to be a ConcreteModel, got {type(model).__name__}. Pass a Pyomo model."
        )
    if not model.is_constructed():
        raise InputError(
            "Expected model to be concrete, got an abstract one. Pass model.create_instance(data)."
        )


def get_active_objective(model: BlockData) -> ObjectiveData | None:
    """Return the one active objective, or None for a feasibility problem."""
    objectives = get_objectives(model)
    if len(objectives) > 1:
        names = ", ".join(objective.name for objective in objectives[:5])
        raise InputError(f"The model has several active objectives ({names}). Deactivate all but one.")
    return objectives[0] if objectives else None


def compile_model(model: BlockData, deadline: Deadline = NO_DEADLINE) -> CompiledModel:
    """Compile an LP or a MILP. Anything else raises `NonlinearModelError`."""
    compiled = Compiler(model).compile(deadline)
    for component in compiled.special + compiled.nonlinear:
        kind = f"of the type {component.ctype.__name__}, which is " if compiled.special else ""
        raise NonlinearModelError(f"{component.name} is {kind}not linear.")
    return compiled


class Compiler:
    """Compiles one model repeatedly. Rows keep their order and columns their indices; new ones come last."""

    def __init__(self, model: BlockData) -> None:
        check_model(model)
        self._model = model
        self._reader = ExpressionReader()
        # For each variable of the reader's index: its column, or −1.
        self._column_of: Ints = np.zeros(0, np.intp)
        self._variables: list[VarData] = []
        # Each key is the id of a relation, which is held so that the id stays unique.
        self._row_of: dict[int, int] = {}
        self._cone_of: dict[int, Cone | None] = {}
        self._relations: list[object] = []
        # The lower bound, the upper bound and the integrality of each column.
        self._domains: Floats = np.zeros((3, 0))
        self._rows = self._reader.read_rows([])
        self._objective: tuple[object, ConvexObjective | None, Floats] | None = None

    def compile(self, deadline: Deadline = NO_DEADLINE, changes: Changes = Changes.ANY) -> CompiledModel:
        """Compile the active components. The caller asserts that nothing beyond `changes` has changed."""
        objective, known = get_active_objective(self._model), self._reader.index.var_map
        if changes is not Changes.CONSTRAINTS:
            self._objective, kinds = None, self._rows.kinds
            for row in np.flatnonzero(kinds == RowKind.UNEXAMINED).tolist():
                is_constant = has_constant_data(self._relations[row], known)
                kinds[row] = RowKind.CONSTANT if is_constant else RowKind.MUTABLE
        with pause_garbage_collection():
            is_new = changes is Changes.ANY or not known
            self._reader.reset(deadline, get_variables(self._model) if is_new else None)
            self._domains = self._domains[:, :0] if is_new else self._domains
            constraints = self._update_rows(changes)
            expression = 0 if objective is None else objective.expr
            if self._objective is None or self._objective[0] is not expression:
                self._objective = expression, *self._compile_objective(objective)
            return self._assemble(constraints, objective, *self._objective[1:])

    def index_variables(self, variables: Iterable[VarData]) -> Ints:
        """Return the column of each variable. One that has none gets one in the next compilation."""
        variables, index = list(variables), self._reader.index
        if any(variable.fixed and id(variable) not in index.var_map for variable in variables):
            # The rows so far hold its value as a constant.
            self._rows.kinds[self._rows.kinds != RowKind.NONLINEAR] = RowKind.MUTABLE
        index.extend(variables)
        return self._index_keys(list(map(id, variables)))

    def get_unused_variables(self) -> list[VarData]:
        """Return the variables that have no column."""
        return list(compress(self._reader.index.variables, (self._column_of < 0).tolist()))

    def _index_keys(self, keys: Collection[int]) -> Ints:
        return self._index_positions(self._reader.index.find_positions(keys))

    def _index_positions(self, positions: Ints) -> Ints:
        """New columns are in the order in which the model declares their variables."""
        variables, column_of = self._reader.index.variables, self._column_of
        if len(column_of) < len(variables):
            column_of = self._column_of = np.append(column_of, np.full(len(variables) - len(column_of), -1))
        if (column_of[positions] < 0).any():
            new = np.flatnonzero((np.bincount(positions, minlength=len(variables)) > 0) & (column_of < 0))
            column_of[new] = len(self._variables) + np.arange(len(new))
            self._variables += map(variables.__getitem__, new.tolist())
        return column_of[positions]

    def _update_rows(self, changes: Changes) -> list[ConstraintData]:
        """Read the rows that are new or stale, and return the constraint of each row."""
        constraints = list(self._model.component_data_objects(Constraint, active=True))
        relations, old_count = [constraint.expr for constraint in constraints], len(self._relations)
        source = np.fromiter(map(self._row_of.get, map(id, relations), repeat(old_count)), np.intp)
        is_stale = (self._rows.kinds != RowKind.CONSTANT) & (changes is not Changes.CONSTRAINTS)
        is_pending = np.append(is_stale, True)[source]
        added = self._read_rows(list(compress(constraints, is_pending.tolist())))
        added.kinds[(source[is_pending] < old_count) & (added.kinds == RowKind.UNEXAMINED)] = RowKind.MUTABLE
        order = np.argsort(source, kind="stable")
        source[is_pending] = old_count + np.arange(len(added.kinds))
        self._rows = Rows(*map(np.append, self._rows, added, strict=True)).select(source[order])
        self._relations = list(map(relations.__getitem__, order.tolist()))
        self._row_of = dict(zip(map(id, self._relations), count()))
        return list(map(constraints.__getitem__, order.tolist()))

    def _read_rows(self, constraints: list[ConstraintData]) -> Rows:
        """Check the rows, recognise their cones, and give each of their variables a column."""
        reader, is_whole_model = self._reader, not self._relations and len(constraints) >= _MIN_COMPILER_ROWS
        rows = reader.compile_rows(constraints) if is_whole_model else reader.read_rows(constraints)
        is_invalid = ~((rows.lower < np.inf) & (rows.upper > -np.inf))
        is_invalid[np.repeat(np.arange(len(constraints)), rows.sizes)[~np.isfinite(rows.coefficients)]] = True
        if is_invalid.any():
            raise make_data_error(constraints[is_invalid.argmax()], "it holds NaN or an infinite number")
        self._index_positions(rows.positions)
        cones = {id(terms[0].expr): read_cone(*terms, reader.index.var_map) for terms in reader.nonlinear}
        self._cone_of |= cones
        self._index_keys(
            [key for cone in cones.values() if cone for row in cone.rows for key in row.coefficients]
        )
        rows.lower[:], rows.upper[:] = _remove_huge_bounds(rows.lower, rows.upper)
        return rows

    def _compile_objective(self, objective: ObjectiveData | None) -> tuple[ConvexObjective | None, Floats]:
        """Return the function to minimise, or None if it is not convex quadratic, and its costs."""
        if (function := read_objective(objective, self._reader)) is None:
            return None, np.zeros(0)
        columns = self._index_keys([*function.keys, *chain.from_iterable(function.products)])
        return function, sum_by_group(columns[: len(function.keys)], function.costs, 0)

    def _assemble(
        self,
        constraints: list[ConstraintData],
        objective: ObjectiveData | None,
        function: ConvexObjective | None,
        cost: Floats,
    ) -> CompiledModel:
        if new_variables := self._variables[self._domains.shape[1] :]:
            self._domains = np.hstack((self._domains, _read_domains(new_variables)))
        (lower, upper, integer), rows = self._domains, self._rows
        is_linear, sign = (
            rows.kinds != RowKind.NONLINEAR,
            1.0 if objective is None else float(objective.sense),
        )
        columns = np.append(cost, np.zeros(len(lower) - len(cost))), lower, upper, integer > 0
        entries = (
            np.repeat(np.cumsum(is_linear) - 1, rows.sizes),
            self._column_of[rows.positions],
            rows.coefficients,
        )
        offset = function.constant if function else 0.0
        program = LinearProgram(
            *columns, rows.lower[is_linear], rows.upper[is_linear], *entries, offset, sign
        )
        if not program.coefficient.all():
            program = program.select_entries(program.coefficient != 0)
        nonlinear = [constraints[row] for row in np.flatnonzero(~is_linear)]
        cones = [(row, cone) for row in nonlinear if (cone := self._cone_of[id(row.expr)])]
        conic = None
        special = _find_special_components(self._model)
        if function and len(cones) == len(nonlinear) and (cones or function.products) and not special:
            conic = self._build_conic_program(program, function, [cone for _, cone in cones])
        return CompiledModel(
            program,
            list(compress(constraints, is_linear.tolist())),
            [*self._variables],
            sign,
            sign * offset,
            nonlinear if function and not function.products else [objective, *nonlinear],
            special,
            cones,
            function is not None,
            conic,
        )

    def _build_conic_program(
        self, program: LinearProgram, function: ConvexObjective, cones: list[Cone]
    ) -> ConicProgram:
        rows, size = [row for cone in cones for row in cone.rows], len(self._variables)
        first, second = self._index_keys([key for pair in function.products for key in pair]).reshape(-1, 2).T
        entries = 2 * list(function.products.values()), (np.append(first, second), np.append(second, first))
        return ConicProgram(
            program,
            sparse.csr_array(entries, (size, size), dtype=float),
            self._build_matrix(function.factor),
            self._build_matrix(rows),
            np.array([row.constant for row in rows]),
            np.array([len(cone.rows) for cone in cones], np.intp),
        )

    def _build_matrix(self, rows: Sequence[Affine]) -> sparse.csr_array:
        data = np.array([value for row in rows for value in row.coefficients.values()], float)
        columns = self._index_keys([key for row in rows for key in row.coefficients])
        offsets = compute_offsets(np.array([len(row.coefficients) for row in rows], np.intp))
        return sparse.csr_array((data, columns, offsets), (len(rows), len(self._variables)))


def _find_special_components(model: BlockData) -> list[ComponentData]:
    """Return the active components that restrict the variables and are not algebraic constraints."""
    ctypes = model.collect_ctypes() - {Block, Constraint, Objective, Suffix}
    return [
        component
        for ctype in sorted(ctypes, key=lambda ctype: ctype.__name__, reverse=True)
        # A derivative that is not yet discretised has a type of its own, and would act as a free variable.
        if issubclass(ctype, ActiveComponent) or (issubclass(ctype, Var) and ctype is not Var)
        for component in model.component_data_objects(ctype, active=True)
    ]


def _remove_huge_bounds(lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    is_range = lower != upper
    lower = np.where(is_range & (lower <= -INFINITE_BOUND), -np.inf, lower)
    return lower, np.where(is_range & (upper >= INFINITE_BOUND), np.inf, upper)


def _read_domains(variables: list[VarData]) -> Floats:
    """Return the lower bounds, the upper bounds, and 1 for each integer variable that is not fixed."""
    try:
        bounds = [(variable.value,) * 2 if variable.fixed else variable.bounds for variable in variables]
    except ValueError as error:
        raise InputError(f"{error} Give it finite bounds, or None.") from None
    lower, upper = np.array(list(chain.from_iterable(bounds)), float).reshape(-1, 2).T
    for variable in compress(variables, (~np.isfinite(lower)).tolist()):
        if variable.fixed:
            raise InputError(f"{variable.name} is fixed at {variable.value}. Fix it at a finite number.")
    integer = [not (variable.is_continuous() or variable.fixed) for variable in variables]
    for variable in compress(variables, integer):
        if not variable.is_integer():
            raise InputError(f"The domain of {variable.name} has gaps. Use reals or integers, with bounds.")
    # A missing bound is NaN, which `fmax` and `fmin` ignore.
    return np.array((*_remove_huge_bounds(np.fmax(lower, -np.inf), np.fmin(upper, np.inf)), integer))
