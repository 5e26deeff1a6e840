"""The backend for every solver that is reached through Pyomo's interfaces."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from subprocess import TimeoutExpired
from typing import NamedTuple

import numpy as np
import pyomo.core as pyo
from pyomo.contrib.solver.common.base import LegacySolverWrapper
from pyomo.core.base.block import BlockData
from pyomo.opt import SolutionStatus, SolverResults, SolverStatus
from pyomo.opt import TerminationCondition as Condition
from pyomo.opt.solver import SystemCallSolver
from pyomo.solvers.plugins.solvers.persistent_solver import PersistentSolver

from dro_lp.core.errors import TerminationStatus
from dro_lp.solvers.capabilities import Feature
from dro_lp.solvers.conic_program import ConicProgram
from dro_lp.solvers.editing import get_objectives
from dro_lp.solvers.expressions import dot
from dro_lp.solvers.options import Options, choose_objective_form, convert_options
from dro_lp.solvers.program import Basis, LinearProgram, PrimalDualSolution, compute_max_norm
from dro_lp.solvers.registry import find_solver, get_solver_name, get_traits, lock_pyomo
from dro_lp.solvers.status import make_error, make_failure

# Solvers drop such a coefficient, or treat it as infinite.
_MAX_COEFFICIENT = 1e15
_LIMIT_OPTION = re.compile(r"limit|max_?(no|so|mip|it)|stop", re.IGNORECASE)
_STATUSES = {
    Condition.optimal: TerminationStatus.OPTIMAL,
    Condition.globallyOptimal: TerminationStatus.OPTIMAL,
    Condition.locallyOptimal: TerminationStatus.OPTIMAL,
    Condition.infeasible: TerminationStatus.INFEASIBLE,
    Condition.unbounded: TerminationStatus.UNBOUNDED,
    Condition.infeasibleOrUnbounded: TerminationStatus.INFEASIBLE_OR_UNBOUNDED,
    Condition.maxTimeLimit: TerminationStatus.LIMIT,
    Condition.maxIterations: TerminationStatus.LIMIT,
    Condition.maxEvaluations: TerminationStatus.LIMIT,
    Condition.minFunctionValue: TerminationStatus.LIMIT,
    # A search that was stopped, with and without an incumbent.
    Condition.feasible: TerminationStatus.LIMIT,
    Condition.intermediateNonInteger: TerminationStatus.LIMIT,
}


class Outcome(NamedTuple):
    """How a call ended, whether it loaded values, and its bound on the objective, or NaN."""

    status: TerminationStatus
    cause: str
    has_values: bool = False
    bound: float = math.nan


class PyomoBackend:
    def __init__(self, solver: object, options: Options) -> None:
        self._solver, self.name = find_solver(solver), get_solver_name(solver)
        self.traits, self.options = get_traits(self._solver), {**self._solver.options, **options}
        self.takes_cones = bool(self.traits.features & (Feature.QUADRATIC_CONSTRAINT | Feature.NONLINEAR))

    def solve(
        self,
        program: LinearProgram,
        timeout: float | None,
        basis: Basis | None = None,
        strict: bool = False,
        conic: ConicProgram | None = None,
    ) -> PrimalDualSolution:
        """The solver gets a model of the scaled arrays, with the quadratic terms of `conic`."""
        if max(compute_max_norm(program.coefficient), compute_max_norm(program.cost)) >= _MAX_COEFFICIENT:
            raise make_failure("the coefficients span too many orders of magnitude")
        sense, constant = choose_objective_form(self.options, program)
        model, has_integers = _build_model(program, sense, constant), program.integer.any()
        if conic is not None:
            _add_quadratic_terms(model, conic, sense)
        elif self.traits.gives_duals and not has_integers:
            model.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
        options = {**(self.traits.strict_options if strict else {}), **convert_options(self.options, program)}
        outcome = self.solve_model(model, timeout, options)
        values = np.array([variable.value for variable in model.x.values()], float)
        values = np.where(np.isnan(values), program.clip_values(np.zeros(len(values))), values)
        bound = sense * (outcome.bound - constant) if math.isfinite(outcome.bound) else -math.inf
        if outcome.status != TerminationStatus.OPTIMAL:
            incumbent = values if outcome.has_values else None
            raise make_error(outcome.status, outcome.cause, values=incumbent, bound=bound)
        if has_integers:
            objective = program.cost @ values + (values @ conic.hessian @ values / 2 if conic else 0)
            return PrimalDualSolution(values, None, gap=max(objective - bound, 0) if self.options else 0)
        if not model.component("dual"):
            return PrimalDualSolution(values, None)
        duals = np.zeros(program.shape[0])
        for (index, _), constraint in model.rows.items():
            duals[index] += model.dual.get(constraint, 0.0)
        return PrimalDualSolution(values, duals)

    def solve_model(self, model: BlockData, timeout: float | None, options: Options) -> Outcome:
        """Solve `model` as it is written, and load the values of an optimum or of an incumbent."""
        solver, time_option = self._solver, self.traits.time_option
        options, keywords = {**self.traits.exact_options, **options}, {}
        if timeout is not None:
            # With `timelimit`, Pyomo terminates a process that overruns. GLPK takes only whole seconds.
            if time_option:
                options[time_option] = math.ceil(timeout)
            if isinstance(solver, SystemCallSolver) or not time_option:
                keywords["timelimit"] = math.ceil(timeout)
        with lock_pyomo():
            start = time.perf_counter()
            try:
                with self._preserve_settings():
                    if isinstance(solver, PersistentSolver):
                        solver.set_instance(model)
                    results = solver.solve(model, load_solutions=False, options=options, **keywords)
            except TimeoutExpired:
                return Outcome(TerminationStatus.LIMIT, f"{self.name} overran its time limit")
            except Exception as error:  # each interface has errors of its own
                message = " ".join(str(error).split())
                raise make_failure(f"{self.name}: {message}") from error
            status = self._get_status(results, timeout is not None and time.perf_counter() - start >= timeout)
            may_have_values = status in (TerminationStatus.OPTIMAL, TerminationStatus.LIMIT)
            if has_values := may_have_values and len(results.solution) > 0:
                # Pyomo does not load some incumbents.
                results.solver.status, results.solution(0).status = SolverStatus.ok, SolutionStatus.feasible
                model.solutions.load_from(results)
                model.solutions.clear()
        cause = f"{self.name}: {results.solver.termination_condition}"
        return Outcome(status, cause, has_values, self._get_bound(results, model))

    def _get_status(self, results: SolverResults, has_timed_out: bool) -> TerminationStatus:
        condition = results.solver.termination_condition
        # SCIP catches Ctrl-C itself, and Pyomo's newer interfaces have another name for that.
        is_process = isinstance(self._solver, SystemCallSolver)
        if condition == (Condition.userInterrupt if is_process else Condition.resourceInterrupt):
            raise KeyboardInterrupt
        # GLPK has no status for reaching its gap, and most interfaces have none for a node or solution limit.
        if condition == Condition.feasible and "mipgap" in self.options and not has_timed_out:
            return TerminationStatus.OPTIMAL
        has_limit = has_timed_out or any(_LIMIT_OPTION.search(str(name)) for name in self.options)
        return _STATUSES.get(condition, TerminationStatus.LIMIT if has_limit else TerminationStatus.FAILED)

    @contextmanager
    def _preserve_settings(self) -> Iterator[None]:
        """Some interfaces keep the options and the configuration of a call."""
        solver, options = self._solver, dict(self._solver.options)
        is_legacy = isinstance(solver, LegacySolverWrapper)
        names = ("load_solutions", "raise_exception_on_nonoptimal_result", "time_limit", "tee")
        config = {name: solver.config[name] for name in names if is_legacy}  # type: ignore[attr-defined]
        try:
            yield
        finally:
            for name in set(solver.options) - set(options):
                del solver.options[name]
            solver.options.update(options)
            for name, value in config.items():
                solver.config[name] = value  # type: ignore[attr-defined]

    def _get_bound(self, results: SolverResults, model: BlockData) -> float:
        is_minimizing = all(objective.is_minimizing() for objective in get_objectives(model))
        bound = results.problem.lower_bound if is_minimizing else results.problem.upper_bound
        is_valid = isinstance(bound, int | float) and (is_minimizing or self.traits.gives_upper_bound)
        return float(bound) if is_valid and abs(bound) < 1e20 else math.nan


def _build_model(program: LinearProgram, sense: float, constant: float) -> pyo.ConcreteModel:
    model = pyo.ConcreteModel()
    bounds = zip(program.lower.tolist(), program.upper.tolist(), strict=True)
    model.x = pyo.Var(range(program.shape[1]), bounds=dict(enumerate(bounds)))
    variables = np.fromiter(model.x.values(), object)
    for variable in variables[program.integer]:
        variable.domain = pyo.Integers
    used = np.flatnonzero(program.cost) if program.cost.any() else [0]
    cost = dot(sense * program.cost[used], variables[used]) + constant
    model.cost = pyo.Objective(expr=cost, sense=int(sense))
    # A range is two rows, since some interfaces drop its dual or reject it.
    model.rows = pyo.Constraint(pyo.Any)
    for index, (start, end) in enumerate(pairwise(program.row_offsets)):
        lower, upper = float(program.row_lower[index]), float(program.row_upper[index])
        if start < end:
            body = dot(program.coefficient[start:end], variables[program.column[start:end]])
            if lower > -math.inf:
                model.rows[index, "lower"] = body == lower if lower == upper else body >= lower
            if lower < upper < math.inf:
                model.rows[index, "upper"] = body <= upper
    return model


def _add_quadratic_terms(model: pyo.ConcreteModel, program: ConicProgram, sense: float) -> None:
    """Each entry of a cone gets a variable, which is the form that every solver recognises."""
    variables, hessian = np.fromiter(model.x.values(), object), program.hessian.tocoo()
    products = zip(hessian.data.tolist(), variables[hessian.row], variables[hessian.col], strict=True)
    model.cost.expr += pyo.quicksum(sense * value / 2 * first * second for value, first, second in products)
    matrix, model.entry = program.cone_matrix, pyo.Var(range(len(program.cone_constant)))
    model.definitions, model.cones = pyo.ConstraintList(), pyo.ConstraintList()
    for row, (start, end) in enumerate(pairwise(matrix.indptr)):
        body = dot(matrix.data[start:end], variables[matrix.indices[start:end]])
        model.definitions.add(model.entry[row] - body == float(program.cone_constant[row]))
    entries = list(model.entry.values())
    for start, size in zip(program.cone_starts, program.cone_sizes, strict=True):
        u, v, *w = entries[start : start + size]
        u.setlb(0), v.setlb(0)
        model.cones.add(pyo.quicksum(entry**2 for entry in w) - u * v <= 0)
