"""Conic programs with integers, outliers or no optimum, by outer approximation (Lubin and others).

A cone ‖w‖² ≤ u v becomes w_j² ≤ s_j u and Σ_j s_j ≤ v. A MILP with the tangents s_j ≥ 2 σ w_j − σ² u
bounds the optimum and proposes integers. Clarabel solves for the other variables, which gives an
incumbent and the tangents that make the MILP exact at those integers. A solver that takes cones
proposes the integers directly. Where Clarabel fails, the checked LP gives it the magnitudes of the
optimum, or proves infeasibility.
"""

import math
from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import sparse

from dro_lp.core.arrays import Floats, divide_or_zero
from dro_lp.core.deadline import Deadline
from dro_lp.core.errors import SolveError, TerminationStatus
from dro_lp.solvers.accuracy import solve_linear_program
from dro_lp.solvers.big_m import round_integer_bounds, substitute_fixed_variables
from dro_lp.solvers.certificates import find_farkas_multipliers, find_improving_ray
from dro_lp.solvers.conic import compute_conic_scaling, estimate_objective_terms, solve_continuous_conic
from dro_lp.solvers.conic_program import ConicOptimum, ConicProgram
from dro_lp.solvers.highs import HighsBackend
from dro_lp.solvers.mixed_integer import start_grace_period
from dro_lp.solvers.program import PrimalDualSolution, SolverBackend, compute_lower_quartile
from dro_lp.solvers.pyomo_solver import PyomoBackend
from dro_lp.solvers.residuals import ACCEPTED_ERROR, NEARLY_PRECISE
from dro_lp.solvers.status import ProgramError, make_error, make_failure

# How often the MILP may propose the same integers.
_MAX_REPEATS = 50
# A tangent with a smaller |σ| is within 1e-10 u of s_j ≥ 0.
_MIN_SLOPE = 1e-5
# Solvers satisfy a cone to 1e-6.
_NATIVE_TOLERANCE = 1e-5
_INITIAL_TANGENT_COUNT = 400
_ROOT_NODE = HighsBackend(
    {"mip_max_nodes": 1, "mip_heuristic_run_rins": True, "mip_heuristic_run_rens": True}
)


def solve_conic(program: ConicProgram, backend: SolverBackend, deadline: Deadline) -> ConicOptimum:
    """Return a checked optimum, or raise with a checked status."""
    program = replace(program, linear=round_integer_bounds(program.linear))
    is_direct = not (program.linear.integer.any() or isinstance(backend, PyomoBackend))
    relaxed = _solve_relaxation(program, backend if is_direct else HighsBackend(), deadline)
    if relaxed is not None and is_direct:
        return relaxed
    scaling = compute_conic_scaling(program)
    search = _Search(scaling.apply(program), backend, deadline)
    try:
        optimum = search.run_natively() or search.run(relaxed and scaling.invert().unscale_optimum(relaxed))
        return scaling.unscale_optimum(optimum)
    except SolveError as error:
        if error.status != TerminationStatus.LIMIT:
            raise
        limit = ProgramError(str(error), error.status)
    limit.values = None if search.best is None else scaling.unscale_optimum(search.best).solution.values
    limit.bound = math.ldexp(search.bound, -scaling.linear.objective) - program.linear.offset
    raise limit


def _solve_relaxation(
    program: ConicProgram, backend: SolverBackend, deadline: Deadline
) -> ConicOptimum | None:
    """Solve without integrality. Return None after a failure, or after a status without a certificate."""
    relaxation = replace(program, linear=program.linear.relax_integers())
    try:
        return solve_continuous_conic(relaxation, backend, deadline)
    except ProgramError as error:
        if (status := error.status) == TerminationStatus.LIMIT:
            raise
    multipliers = find_farkas_multipliers(program.linear, deadline)
    if multipliers is not None or np.greater(*program.linear.bounds).any():
        raise make_error(TerminationStatus.INFEASIBLE, "by a Farkas certificate", multipliers=multipliers)
    if status == TerminationStatus.UNBOUNDED and (ray := _find_ray(relaxation, deadline)) is not None:
        # An infeasible program can have a ray too.
        solve_conic(program.drop_objective(), HighsBackend(), deadline)
        raise make_error(status, "along a ray", ray=ray)
    return None


def _find_ray(program: ConicProgram, deadline: Deadline) -> Floats | None:
    """Return a checked direction of the feasible set along which the objective falls and its squares stay."""
    linear = program.linear.append_rows(program.factor, 0, 0)
    if not len(program.cone_sizes):
        return find_improving_ray(linear, deadline)
    linear = linear.build_recession_cone().append_rows(linear.cost[None], -1, -1)
    directions = replace(program, linear=linear, cone_constant=0 * program.cone_constant).drop_objective()
    with suppress(ProgramError):
        ray = solve_continuous_conic(directions, HighsBackend(), deadline).solution.values
        return np.where(abs(ray) > NEARLY_PRECISE * abs(ray).max(), ray, 0)
    return None


class _Search:
    def __init__(self, program: ConicProgram, backend: SolverBackend, deadline: Deadline) -> None:
        if not isinstance(backend, PyomoBackend):
            # With its default tolerance, HiGHS violates the tangents by more than the gap that remains.
            options = backend.options if isinstance(backend, HighsBackend) else {}
            backend = HighsBackend({"mip_feasibility_tolerance": NEARLY_PRECISE, **options})
        self._program, self._backend, self._deadline = program, backend, deadline
        self.best: ConicOptimum | None = None
        self.bound, self._best_objective = -math.inf, math.inf
        self._is_convex = not program.linear.integer.any()

    def run(self, relaxed: ConicOptimum | None) -> ConicOptimum:
        """`relaxed` is the optimum of the continuous relaxation, if Clarabel found it."""
        program, linear, ones = self._program, self._program.linear, np.ones(self._program.linear.shape[1])
        master = _Master(program, estimate := ones if relaxed is None else relaxed.solution.values)
        small_term = compute_lower_quartile(estimate_objective_terms(program, ones))
        if relaxed is not None:
            master.add_tangents_at_optimum(relaxed)
            self.bound = program.compute_objective(relaxed.solution.values)
        if linear.start is not None:
            self._try_integers(master, np.where(linear.integer, np.resize(linear.start, len(ones)), estimate))
        elif not self._is_convex and isinstance(self._backend, HighsBackend):
            # With the tangents at the optimal integers, one search suffices. The root node often finds them.
            try:
                root = solve_linear_program(master.program, _ROOT_NODE, self._deadline)
                self._try_integers(master, root.values)
            except ProgramError as error:
                if error.values is not None:
                    self._try_integers(master, error.values)
        repeat_counts: Counter[bytes] = Counter()
        while max(repeat_counts.values(), default=0) < _MAX_REPEATS:
            proposal = self._solve_master(master)
            objective = float(master.program.cost @ proposal.values + linear.offset)
            self.bound, values = max(self.bound, objective - proposal.gap), proposal.values[: len(ones)]
            repeat_counts[key := (values[linear.integer] + 0.0).tobytes()] += 1
            # The same integers are tried again ever more rarely, each time with a better estimate.
            if repeat_counts[key].bit_count() == 1:
                self._try_integers(master, values)
            size = max(small_term, abs(master.program.cost) @ abs(proposal.values))
            if self._best_objective - objective <= ACCEPTED_ERROR * abs(objective) + NEARLY_PRECISE * size:
                assert self.best is not None
                return self._label_optimum(self.best, max(self._best_objective - self.bound, 0))
            master.add_tangents_at_point(proposal.values)
        raise make_failure("the outer approximation of the cones does not converge")

    def _try_integers(self, master: _Master, values: Floats) -> None:
        if optimum := self._solve_subproblem(values[: self._program.linear.shape[1]]):
            master.add_tangents_at_optimum(optimum)
            if (objective := self._program.compute_objective(optimum.solution.values)) < self._best_objective:
                self.best, self._best_objective = optimum, objective

    def run_natively(self) -> ConicOptimum | None:
        """Take the integers from a solver of cones. Return None if the check refutes its objective."""
        program, backend = self._program, self._backend
        if not (isinstance(backend, PyomoBackend) and backend.takes_cones):
            return None
        try:
            claimed = backend.solve(program.linear, self._deadline.get_remaining_seconds(), conic=program)
        except ProgramError as error:
            if error.status != TerminationStatus.LIMIT:
                return None
            self.bound = error.bound + program.linear.offset
            self._deadline = start_grace_period(self._deadline)
            self.best = None if error.values is None else self._solve_subproblem(error.values)
            raise
        if (optimum := self._solve_subproblem(claimed.values)) is None:
            return None
        objective = program.compute_objective(optimum.solution.values)
        loss = objective - program.compute_objective(claimed.values)
        is_confirmed = loss <= _NATIVE_TOLERANCE * abs(objective) + NEARLY_PRECISE
        return self._label_optimum(optimum, claimed.gap) if is_confirmed else None

    def _label_optimum(self, optimum: ConicOptimum, gap: float) -> ConicOptimum:
        duals = optimum.solution.duals if self._is_convex else None
        solvers = " and ".join(dict.fromkeys((self._backend.name, optimum.solver)))
        return ConicOptimum(replace(optimum.solution, duals=duals, gap=gap), optimum.cone_duals, solvers)

    def _solve_master(self, master: _Master) -> PrimalDualSolution:
        """Solve the MILP. While it is unbounded, tangents cut off its ray."""
        for _ in range(_MAX_REPEATS):
            start = None if self.best is None else self.best.solution.values
            try:
                return solve_linear_program(
                    replace(master.program, start=start), self._backend, self._deadline
                )
            except ProgramError as error:
                if error.status == TerminationStatus.LIMIT:
                    raise
                if error.status == TerminationStatus.INFEASIBLE and self.best is None:
                    kind = "point" if self._is_convex or error.multipliers is not None else "integer point"
                    cause = f"no {kind} satisfies both its rows and its cones"
                    raise make_error(error.status, cause) from None
                if error.ray is None:
                    break
                master.add_tangents_at_point(error.ray)
        raise make_failure("no accurate optimum of the cones or of their tangents was found")

    def _solve_subproblem(self, values: Floats) -> ConicOptimum | None:
        """Return None if the integers of `values` are infeasible."""
        program = self._program
        if not self._is_convex:
            program = replace(program, linear=substitute_fixed_variables(program.linear.fix_integers(values)))
        try:
            return solve_continuous_conic(program, HighsBackend(), self._deadline, values)
        except ProgramError as error:
            if error.status == TerminationStatus.LIMIT:
                raise
            return None


class _Master:
    """The MILP. Its variables are x, the epigraph of ‖factor x‖², every (u, v, w), and every s."""

    def __init__(self, program: ConicProgram, start: Floats) -> None:
        # ‖factor x‖² ≤ t is the cone with u = κ and v = t / κ.
        kappa, factor = float(np.linalg.norm(program.factor @ start)) or 1.0, program.factor
        matrix = sparse.block_array(
            [[program.cone_matrix, None], [None, [[0], [1 / kappa]]], [factor, None]], format="csr"
        )
        constant = np.concatenate((program.cone_constant, [kappa, 0], np.zeros(factor.shape[0])))
        sizes = np.append(program.cone_sizes, 2 + factor.shape[0])
        self._cones = cones = replace(program, cone_matrix=matrix, cone_constant=constant, cone_sizes=sizes)
        # The cone of each entry of w, and the row of that cone's u.
        self._tail_cone = cones.cone_index[cones.tail_rows]
        self._tail_u = cones.cone_starts[self._tail_cone]
        (point_count, self._first_point), tail_count = matrix.shape, len(cones.tail_rows)
        identity = sparse.eye_array(point_count, format="csr")
        sums = sparse.eye_array(len(sizes), format="csr")[self._tail_cone].T
        # The rows are: point = cone_matrix x + cone_constant;  v − Σ s ≥ 0;  u ≥ 0.
        u, v, zeros = identity[cones.cone_starts], identity[cones.cone_starts + 1], np.zeros(2 * len(sizes))
        rows = sparse.block_array([[-matrix, identity, None], [None, v, -sums], [None, u, None]])
        self.program = (
            program.linear.append_columns(np.ones(1), 0, np.inf)
            .append_columns(np.zeros(point_count), -np.inf, np.inf)
            .append_columns(np.zeros(tail_count), 0, np.inf)
            .append_rows(rows, np.append(constant, zeros), np.append(constant, zeros + np.inf))
        )
        # A small MILP costs more to solve again than to start with a close approximation.
        count = min(_INITIAL_TANGENT_COUNT // (2 * tail_count + 1), 10)
        for multiple in np.linspace(0, 2.5, count + 1)[1:] if count > 1 else [1]:
            for sign in (1, -1):
                self._add_tangents(sign * multiple / np.sqrt(sizes[self._tail_cone] - 2))

    def add_tangents_at_optimum(self, optimum: ConicOptimum) -> None:
        """An active cone's dual gives its tangent, even at the apex."""
        cones, values = self._cones, optimum.solution.values
        points = cones.compute_cone_points(np.append(values, np.sum((cones.factor @ values) ** 2)))
        z = np.append(optimum.cone_duals, np.zeros(cones.cone_sizes[-1]))
        z_v, z_w = z[self._tail_u + 1], z[cones.tail_rows]
        dual_slopes = divide_or_zero(-z_w, 2 * z_v)
        self._add_tangents(np.where(z_v > NEARLY_PRECISE, dual_slopes, self._compute_slopes(points)))

    def add_tangents_at_point(self, values: Floats) -> None:
        """Cut off a solution or a ray of the MILP."""
        points, shares = np.split(values[self._first_point :], [len(self._cones.cone_constant)])
        slopes, w, u = self._compute_slopes(points), points[self._cones.tail_rows], points[self._tail_u]
        self._add_tangents(slopes * (2 * slopes * w - slopes**2 * u > shares))

    def _compute_slopes(self, points: Floats) -> Floats:
        """Return σ = w / u at the point on each cone's boundary that has the same w and u − v."""
        u, v, w = self._cones.split_cones(points)
        boundary_u = np.hypot((u - v) / 2, w) + (u - v) / 2
        return divide_or_zero(points[self._cones.tail_rows], boundary_u[self._tail_cone])

    def _add_tangents(self, slopes: Floats) -> None:
        chosen = np.flatnonzero((abs(slopes) > _MIN_SLOPE) & (abs(slopes) < 1 / _MIN_SLOPE))
        slopes, w, u = slopes[chosen], self._cones.tail_rows[chosen], self._tail_u[chosen]
        s, entries = len(self._cones.cone_constant) + chosen, (np.ones(len(w)), -2 * slopes, slopes**2)
        positions = np.tile(np.arange(len(w)), 3), self._first_point + np.concatenate((s, w, u))
        rows = sparse.csr_array((np.concatenate(entries), positions), (len(w), self.program.shape[1]))
        self.program = self.program.append_rows(rows, 0, np.inf)
