"""The cutting-plane loop: solve a relaxation, let every generator separate it, and repeat."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.core.deadline import Deadline
from dro_lp.core.errors import Incumbent, SolveError, TerminationStatus
from dro_lp.solvers.big_m import substitute_fixed_variables
from dro_lp.solvers.compiler import Changes, CompiledModel, get_active_objective
from dro_lp.solvers.cut_generator import CutContext, CutDeclaration
from dro_lp.solvers.editing import add_temporary_constraints
from dro_lp.solvers.expressions import pause_garbage_collection
from dro_lp.solvers.in_out import add_binding_planes
from dro_lp.solvers.loading import get_loaded_values, make_incumbent
from dro_lp.solvers.mixed_integer import start_grace_period
from dro_lp.solvers.model_solver import ModelSolver, Round
from dro_lp.solvers.solution import Solution
from dro_lp.solvers.status import make_failure

MAX_ROUNDS = 10_000
# Objectives this close differ only by rounding.
_OBJECTIVE_TOLERANCE = 1e-12
# The first relaxation of a bounded model can be unbounded. Cuts are then sought at these objective values.
_OBJECTIVE_FLOORS = (-1e2, -1e5, -1e8, -1e11, -1e14)
_UNBOUNDED = (TerminationStatus.UNBOUNDED, TerminationStatus.INFEASIBLE_OR_UNBOUNDED)


class CutLoop:
    """One solve of a model whose original constraints are deactivated."""

    def __init__(
        self,
        solver: ModelSolver,
        declarations: Sequence[CutDeclaration],
        deadline: Deadline,
        changes: Changes,
        report_step: Callable[[], object],
    ) -> None:
        self._solver, self._deadline, self._report_step = solver, deadline, report_step
        self._declarations = declarations
        self._oracles = [declaration.oracle for declaration in declarations if declaration.oracle is not None]
        self._objective = get_active_objective(solver.model)
        self._sign = 1.0 if self._objective is None else float(self._objective.sense)
        self._changes, self._has_searched = changes, False
        # The best point that no generator cuts off, and the best bound as that of a minimisation.
        self._incumbent: Incumbent | None = None
        self._start: Floats | None = None
        self._bound = -math.inf

    def run(self) -> Solution:
        for declaration in self._declarations:
            declaration.generator.prepare(declaration.block)
        for floor in _OBJECTIVE_FLOORS if self._objective is not None else ():
            try:
                return self._solve_with_incumbent()
            except SolveError as error:
                if error.status not in _UNBOUNDED:
                    raise
            assert self._objective is not None
            with add_temporary_constraints(self._solver.model, [self._sign * self._objective.expr >= floor]):
                try:
                    self._iterate()
                except SolveError as error:
                    raise SolveError(str(error), error.status) from None
            self._bound = -math.inf
        return self._solve_with_incumbent()

    def _solve_with_incumbent(self) -> Solution:
        """At a limit, the incumbent of a relaxation is replaced by a point that every generator accepts."""
        try:
            return self._iterate().get_solution()
        except SolveError as error:
            if error.status != TerminationStatus.LIMIT:
                raise
            message, relaxed = str(error), error.incumbent
        if relaxed is not None:
            self._bound = max(self._bound, self._sign * relaxed.bound)
            relaxed.load_values()
            self._deadline = start_grace_period(self._deadline)
            with suppress(SolveError):
                self._iterate(fix_integers=True)
        incumbent = self._incumbent
        if incumbent is not None:
            bound = self._sign * min(self._bound, self._sign * incumbent.objective)
            incumbent = replace(incumbent, bound=bound)
        raise SolveError(message, TerminationStatus.LIMIT, incumbent)

    def _compile(self) -> CompiledModel:
        self._deadline.get_remaining_seconds()
        changes, self._changes = self._changes, Changes.CONSTRAINTS
        return self._solver.compiler.compile(self._deadline, changes)

    def _iterate(self, fix_integers: bool = False) -> Round:
        solve, previous_objective, has_stalled = self._solver.solve, None, False
        for _ in range(MAX_ROUNDS):
            compiled = self._compile()
            has_integers = compiled.program.integer.any() and not fix_integers
            program = replace(compiled.program, start=self._start)
            if fix_integers:
                values = get_loaded_values(compiled.variables)
                program = substitute_fixed_variables(program.fix_integers(values))
            elif has_integers and self._oracles and compiled.is_linear and not self._has_searched:
                # The planes of the LP relaxation cost far less than a MILP without planes.
                relaxation = program.relax_integers()
                self._add_cuts(solve(compiled, self._deadline, relaxation, skip_refinement=True))
                self._has_searched = True
                continue
            # Only the last round needs every digit, and a round that may have stalled for lack of them.
            result = solve(compiled, self._deadline, program, skip_refinement=not has_stalled)
            if has_integers:
                self._bound = max(self._bound, self._sign * result.bound)
            cut_count = self._add_cuts(result)
            if not cut_count and result.solution is None:
                values, result = result.values, solve(compiled, self._deadline, program)
                cut_count = 0 if np.array_equal(values, result.values) else self._add_cuts(result)
            if not cut_count:
                best = math.inf if self._incumbent is None else self._sign * self._incumbent.objective
                if fix_integers and self._sign * result.objective < best:
                    self._incumbent = make_incumbent(self._solver.model, result.objective, result.bound)
                    self._start = result.values
                return result
            has_stalled, previous_objective = result.objective == previous_objective, result.objective
            self._report_step()
            if has_integers and (compiled.is_linear or compiled.conic):
                # Outer approximation: the MILP gave a bound, and LPs at its integers try to meet it.
                with suppress(SolveError):
                    feasible = self._iterate(fix_integers=True)
                    if math.isclose(feasible.objective, result.objective, rel_tol=_OBJECTIVE_TOLERANCE):
                        return feasible
        raise make_failure(f"cuts were still being added after {MAX_ROUNDS:,} rounds")

    def _add_cuts(self, result: Round) -> int:
        context, cut_count, needs_search = CutContext(result.objective, self._deadline), 0, False
        with pause_garbage_collection():
            for declaration in self._declarations:
                cut_count += (added_count := declaration.generator.add_cuts(declaration.block, context))
                needs_search |= added_count > 0 and declaration.oracle is not None
        if needs_search:
            add_binding_planes(
                self._solver.compiler, self._oracles, self._deadline, relax_integers=not self._has_searched
            )
            self._has_searched = True
        return cut_count
