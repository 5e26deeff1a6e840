"""Finding the planes that are active at the optimum, in arrays, before any becomes a constraint.

Planes at the LP's own solutions oscillate. The in-out method (Ben-Ameur and Neto) separates a point between
that solution and the best point so far. With few integer variables, one search tree on the same LP then
separates the integer points. Both only propose constraints: the solve that follows decides.
"""

from collections.abc import Sequence

import numpy as np

from dro_lp.core.arrays import Floats, Ints, sum_by_group
from dro_lp.core.deadline import Deadline
from dro_lp.core.errors import TerminationStatus
from dro_lp.solvers.compiler import Changes, CompiledModel, Compiler
from dro_lp.solvers.cut_generator import SubgradientOracle
from dro_lp.solvers.cutting_plane import CuttingPlane
from dro_lp.solvers.highs import get_status, load_program, run_highs
from dro_lp.solvers.loading import get_loaded_values
from dro_lp.solvers.program import LinearProgram
from dro_lp.solvers.scaling import generate_scalings

_MAX_STEPS = 3_000
# A search tree over more integer variables is unlikely to finish within that many steps.
_MAX_BRANCHED_VARIABLES = 20
_INTEGRALITY_TOLERANCE = 1e-6
# The weight of the best point in the next separation point.
_INNER_WEIGHT = 0.7
# A row is scaled so that its plane's tolerance becomes this, which is well above the solver's.
_SCALED_TOLERANCE = 1e-8
# A solve is a few dual pivots after one new row.
_OPTIONS = {"presolve": "off", "simplex_dual_edge_weight_strategy": 1, "simplex_scale_strategy": 0}


def add_binding_planes(
    compiler: Compiler, oracles: Sequence[SubgradientOracle], deadline: Deadline, *, relax_integers: bool
) -> None:
    """Search from the loaded point. Integer variables keep their values unless `relax_integers` is set."""
    columns = [compiler.index_variables((oracle.bound, *oracle.variables)) for oracle in oracles]
    compiled = compiler.compile(deadline, Changes.CONSTRAINTS)
    if compiled.nonlinear or compiled.special:
        return
    start, is_integer = get_loaded_values(compiled.variables), compiled.program.integer
    program = compiled.program.relax_integers() if relax_integers else compiled.program.fix_integers(start)
    arguments, integers = np.concatenate([own[1:] for own in columns]), np.flatnonzero(is_integer)
    if np.array_equal(program.lower[arguments], program.upper[arguments]):
        return
    search = _Search(compiled, program, oracles, columns, deadline)
    can_branch = relax_integers and 0 < len(integers) <= _MAX_BRANCHED_VARIABLES
    # One thread runs all the solves of a search, since starting a thread takes as long as a solve.
    if not (can_branch and is_integer[arguments].all()):
        run_highs(search.highs, lambda: search.run(start))
        search.discard_slack_planes()
    if can_branch:
        run_highs(
            search.highs, lambda: search.branch(integers, program.lower[integers], program.upper[integers])
        )
    for oracle, plane in search.planes:
        oracle.add_plane(plane)


class _Search:
    def __init__(
        self,
        compiled: CompiledModel,
        program: LinearProgram,
        oracles: Sequence[SubgradientOracle],
        columns: list[Ints],
        deadline: Deadline,
    ) -> None:
        scaling = next(generate_scalings(program))
        self.highs = load_program(scaling.apply(program), _OPTIONS, deadline.get_remaining_seconds())
        self._oracles, self._columns, self._deadline = oracles, columns, deadline
        self._unit, self._cost = np.exp2(scaling.column), np.ldexp(program.cost, scaling.objective)
        # For each row: the oracle whose bound it is a plane of (or one past the last), and a scale.
        index_of = {id(oracle.constraints): index for index, oracle in enumerate(oracles)}
        self._row_oracle = np.array(
            [index_of.get(id(row.parent_component()), len(oracles)) for row in compiled.constraints], np.intp
        )
        self._row_scale = np.exp2(scaling.row)
        self.planes: list[tuple[SubgradientOracle, CuttingPlane]] = []
        self._duals: Floats = np.zeros(0)

    def run(self, inner: Floats) -> None:
        multipliers: Floats = np.zeros(len(self._oracles))
        outer, inner_weight, inner_gaps = inner, 0.0, multipliers
        for step in range(_MAX_STEPS):
            self._deadline.get_remaining_seconds()
            point = inner_weight * inner + (1 - inner_weight) * outer
            gaps, is_separated = self._separate(point, outer)
            # The Lagrangian ranks points whether a bound is in the objective or in a constraint.
            change = self._cost @ (point - inner) + multipliers @ (gaps - inner_gaps)
            if not (step and is_separated) or np.isnan(inner_gaps).any() or change < 0:
                inner, inner_gaps = point, gaps
            if not is_separated:
                if not inner_weight:
                    return
                inner_weight = 0.0
                continue
            self.highs.run()
            if get_status(self.highs) != TerminationStatus.OPTIMAL:
                return
            solution = self.highs.getSolution()
            previous, outer = outer, self._unit * solution.col_value
            if np.array_equal(previous, outer):
                return
            inner_weight, self._duals = _INNER_WEIGHT, np.array(solution.row_dual)
            prices: Floats = abs(self._duals) * self._row_scale
            multipliers = sum_by_group(self._row_oracle, prices, len(gaps) + 1)[:-1]

    def branch(self, integers: Ints, lower: Floats, upper: Floats) -> None:
        """Search depth first, and solve a node again whenever a plane cuts off its integer solution."""
        nodes, cutoff, unit = [(lower, upper)], np.inf, self._unit[integers]
        for _ in range(_MAX_STEPS):
            self._deadline.get_remaining_seconds()
            if not nodes:
                return
            lower, upper = nodes.pop()
            self.highs.changeColsBounds(len(integers), integers, lower / unit, upper / unit)
            self.highs.run()
            if (
                get_status(self.highs) != TerminationStatus.OPTIMAL
                or self.highs.getObjectiveValue() >= cutoff
            ):
                continue
            point: Floats = self._unit * self.highs.getSolution().col_value
            values = point[integers]
            point[integers] = rounded = np.rint(values)
            if (errors := abs(values - rounded)).max() > _INTEGRALITY_TOLERANCE:
                is_split = np.arange(len(values)) == errors.argmax()
                nodes.append((lower, np.where(is_split, np.floor(values), upper)))
                nodes.append((np.where(is_split, np.ceil(values), lower), upper))
            elif self._separate(point, point)[1]:
                nodes.append((lower, upper))
            else:
                cutoff = self.highs.getObjectiveValue()

    def _separate(self, point: Floats, outer: Floats) -> tuple[Floats, bool]:
        """Return each f less its bound at `point` (NaN if infeasible), and whether `outer` is cut off."""
        gaps, is_separated = np.zeros(len(self._oracles)), False
        for index, (oracle, columns) in enumerate(zip(self._oracles, self._columns, strict=True)):
            plane = oracle.compute_plane(np.append(1, point[columns[1:]]))
            row = plane.compute_coefficients(oracle.radius)
            constant, row[0] = row[0], 0 if plane.is_feasibility_cut else -1
            gaps[index] = np.nan if plane.is_feasibility_cut else row @ point[columns] + constant
            if row @ outer[columns] + constant > plane.tolerance / 4:
                row *= self._unit[columns]
                scale = 1 / (max(plane.tolerance / _SCALED_TOLERANCE, 1e-6 * abs(row).max()) or 1)
                self.highs.addRow(-np.inf, -scale * constant, len(columns), columns, scale * row)
                owner = len(gaps) if plane.is_feasibility_cut else index
                self._row_oracle = np.append(self._row_oracle, owner)
                self._row_scale = np.append(self._row_scale, scale)
                self.planes.append((oracle, plane))
                is_separated = True
        return gaps, is_separated

    def discard_slack_planes(self) -> None:
        """Keep the planes with a nonzero dual, and the latest, which keep the next solution nearby."""
        active = np.flatnonzero(self._duals[len(self._row_oracle) - len(self.planes) :]).tolist()
        latest = range(len(self.planes))[-2 * len(active) - len(self._oracles) :]
        self.planes = [self.planes[index] for index in sorted({*active, *latest})]
