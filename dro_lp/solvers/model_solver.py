"""One solve of a Pyomo model: compile it, choose the method, and load the solution."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pyomo.core import Suffix
from pyomo.core.base.block import BlockData

from dro_lp.core.arrays import Floats
from dro_lp.core.deadline import Deadline
from dro_lp.core.errors import InputError
from dro_lp.core.validation import validate_choice
from dro_lp.solvers.accuracy import solve_linear_program
from dro_lp.solvers.capabilities import Feature, check_capabilities
from dro_lp.solvers.clarabel_solver import ClarabelBackend
from dro_lp.solvers.compiler import CompiledModel, Compiler
from dro_lp.solvers.conic_program import ConicOptimum
from dro_lp.solvers.diagnosis import explain_error
from dro_lp.solvers.editing import get_objectives
from dro_lp.solvers.highs import HighsBackend, check_options
from dro_lp.solvers.last_solve import discard_last_solve, record_solve
from dro_lp.solvers.loading import (
    get_loaded_values,
    load_suffixes,
    load_unused_variables,
    load_values,
    make_incumbent,
)
from dro_lp.solvers.nonlinear import solve_as_written
from dro_lp.solvers.options import Algorithm, Options
from dro_lp.solvers.outer_approximation import solve_conic
from dro_lp.solvers.program import Basis, LinearProgram, PrimalDualSolution
from dro_lp.solvers.pyomo_solver import PyomoBackend
from dro_lp.solvers.residuals import PRECISION
from dro_lp.solvers.solution import Multipliers, Solution
from dro_lp.solvers.status import ProgramError


class Round(NamedTuple):
    """The loaded values of the columns, and the solver's bound on the optimum.

    `solution` is None until they have passed every check.
    """

    values: Floats
    objective: float
    bound: float
    solution: Solution | None

    def get_solution(self) -> Solution:
        assert self.solution is not None
        return self.solution


class ModelSolver:
    """Solves one model repeatedly. HiGHS starts each LP from the previous basis."""

    def __init__(self, model: BlockData, solver: object, options: Options | None, algorithm: str) -> None:
        if not isinstance(options, Mapping | None):
            raise InputError(f"Expected options to be a dict of the solver's own options, got {options!r}.")
        self.model, self.compiler, options = model, Compiler(model), dict(options or {})
        algorithm = Algorithm(validate_choice("algorithm", algorithm, list(map(str, Algorithm))))
        self._backend: HighsBackend | ClarabelBackend | PyomoBackend
        match solver.lower() if isinstance(solver, str) else None:
            case "highs":
                self._backend, self._features = HighsBackend(options, algorithm), Feature.INTEGER
                if options:
                    check_options(options)  # even if no LP is solved
            case "clarabel":
                self._backend, self._features = ClarabelBackend(options), Feature(0)
            case _:
                self._backend = PyomoBackend(solver, options)
                self._features = self._backend.traits.features
        self._warm_start: tuple[Basis, CompiledModel] | None = None

    def solve(
        self,
        compiled: CompiledModel,
        deadline: Deadline,
        program: LinearProgram | None = None,
        *,
        skip_refinement: bool = False,
    ) -> Round:
        """Load an optimum. `program` replaces the linear part, to fix or relax its integer variables."""
        backend, program = self._backend, program or compiled.program
        check_capabilities(self.model, self._features | Feature.CONVEX_QUADRATIC, backend.name, compiled)
        skip_refinement &= compiled.conic is None and not program.integer.any()
        try:
            if not (compiled.is_linear or compiled.conic):
                return self._solve_as_written(compiled, deadline)
            if compiled.conic is None:
                basis = self._take_basis(compiled)
                solution = solve_linear_program(program, backend, deadline, basis, skip_refinement)
                self._warm_start = solution.basis and (solution.basis, compiled)
                optimum = ConicOptimum(solution, np.zeros(0), backend.name)
            else:
                optimum = solve_conic(replace(compiled.conic, linear=program), backend, deadline)
        except ProgramError as error:
            if error.values is not None:
                objective = self._load_values(compiled, error.values)
                bound = compiled.sign * min(error.bound + program.offset, compiled.sign * objective)
                error.incumbent = make_incumbent(self.model, objective, bound)
            raise explain_error(error, compiled) from error.__cause__
        has_integers = compiled.program.integer.any()
        solution = replace(optimum.solution, duals=None) if has_integers else optimum.solution
        objective, result = self._load_values(compiled, solution.values), None
        if not skip_refinement:
            record_solve(self.model, compiled, solution, optimum.solver)
            multipliers = self._load_multipliers(compiled, solution, optimum.cone_duals)
            result = Solution(objective, optimum.solver, deadline.get_elapsed_seconds(), *multipliers)
        return Round(solution.values, objective, objective - compiled.sign * solution.gap, result)

    def _take_basis(self, compiled: CompiledModel) -> Basis | None:
        """Return the basis of the previous solve, without the rows that `compiled` no longer has."""
        warm_start, self._warm_start = self._warm_start, None
        if warm_start is None or not isinstance(self._backend, HighsBackend):
            return None
        basis, constraints = warm_start[0], warm_start[1].constraints
        if compiled.constraints[: len(constraints)] == constraints:
            return basis
        kept = set(map(id, compiled.constraints))
        removed = np.flatnonzero([id(constraint) not in kept for constraint in constraints])
        basis.highs.deleteRows(len(removed), removed.astype(np.int32))
        return Basis(basis.highs, None)

    def _solve_as_written(self, compiled: CompiledModel, deadline: Deadline) -> Round:
        model, backend = self.model, self._backend
        check_capabilities(model, self._features, backend.name, compiled)
        assert isinstance(backend, PyomoBackend)
        discard_last_solve(model)
        load_suffixes(model, {})
        objective = solve_as_written(model, compiled, backend, deadline)
        duals, reduced_costs = (
            Multipliers(list(suffix), np.array(list(suffix.values()), float))
            if isinstance(suffix, Suffix) and suffix
            else None
            for suffix in map(model.component, ("dual", "rc"))
        )
        solution = Solution(objective, backend.name, deadline.get_elapsed_seconds(), duals, reduced_costs)
        return Round(get_loaded_values(compiled.variables), objective, objective, solution)

    def _load_values(self, compiled: CompiledModel, values: Floats) -> float:
        """Return the objective. A quadratic one is evaluated as written, since its expansion can cancel."""
        load_values(compiled.variables, values)
        load_unused_variables(self.compiler.get_unused_variables())
        if compiled.conic and compiled.conic.hessian.nnz:
            return float(get_objectives(self.model)[0]())
        return compiled.compute_objective(values)

    def _load_multipliers(
        self, compiled: CompiledModel, solution: PrimalDualSolution, cone_duals: Floats
    ) -> tuple[Multipliers | None, Multipliers | None]:
        program, conic, values = compiled.program, compiled.conic, solution.values
        activity = program.compute_row_sums(values)[0]
        to_lower, to_upper = program.row_lower - activity, program.row_upper - activity
        slacks = np.where(abs(to_lower) < abs(to_upper), to_lower, to_upper)
        tables = {"slack": (compiled.constraints, slacks)}
        if solution.duals is None:
            load_suffixes(self.model, tables)
            return None, None
        column_sum, size = program.compute_column_sums(solution.duals)
        constraints, duals, reduced_costs = compiled.constraints, solution.duals, program.cost - column_sum
        if conic is not None:
            reduced_costs += conic.hessian @ values - conic.cone_matrix.T @ cone_duals
            # The multiplier λ of ‖w‖² ≤ u v has z_u = λ v and z_v = λ u. At the apex it does not exist.
            u, v, _ = conic.split_cones(conic.compute_cone_points(values))
            z_u, z_v, _ = conic.split_cones(cone_duals)
            multipliers = np.divide(z_u + z_v, u + v, out=np.full(len(u), np.nan), where=u + v > 0)
            constraints = constraints + [constraint for constraint, _ in compiled.cones]
            duals = np.append(duals, -multipliers * [cone.sign for _, cone in compiled.cones])
        reduced_costs[abs(reduced_costs) <= PRECISION * size] = 0
        tables["dual"] = constraints, compiled.sign * duals + 0.0
        tables["rc"] = compiled.variables, compiled.sign * reduced_costs + 0.0
        load_suffixes(self.model, tables)
        return Multipliers(*tables["dual"]), Multipliers(*tables["rc"])
