"""The error program as a fractional knapsack, after eliminating Δ."""

import numpy as np

from dro_lp.core.arrays import Floats, divide_or_zero
from dro_lp.ope.intervals.finite_sample.kl_bounds import Interval
from dro_lp.ope.intervals.finite_sample.plug_in import PlugIn
from dro_lp.ope.intervals.finite_sample.program import ErrorProgram, ErrorSolution
from dro_lp.transport.knapsack import Knapsacks


def maximize_over_box(gain: Floats, usage: Floats, rhs: Floats, box: Interval) -> tuple[Floats, Floats]:
    """For each row, maximise gain · e subject to usage · e ≤ rhs. Returns e and the constraint's multiplier.

    Starts from the corner of `box` that uses the least of the constraint, and moves by best ratio.
    """
    starts_low = np.where(usage == 0, gain < 0, usage > 0)
    errors: Floats = np.where(starts_low, box.lower, box.upper)
    step: Floats = np.where(starts_low, box.width, -box.width)
    ratio, capacity = divide_or_zero(gain, usage) * (step != 0), rhs - np.vecdot(usage, errors)
    knapsacks = Knapsacks(np.arange(len(rhs) + 1) * gain.shape[1])
    solution = knapsacks.solve(ratio.take, (usage * step).ravel(), capacity)
    errors.flat[solution.item] += solution.fraction * step.flat[solution.item]
    return errors, solution.multiplier


def solve_program(program: ErrorProgram, plug_in: PlugIn) -> ErrorSolution:
    objective_duals = plug_in.compute_node_occupancy(program.sign * program.objective)
    constraint_duals = plug_in.compute_node_occupancy(program.node_coefficients)
    gain: Floats = objective_duals @ program.selection
    usage: Floats = program.cell_coefficients + constraint_duals @ program.selection
    box = Interval(program.error_lower, program.error_upper)
    (errors,), (multiplier,) = maximize_over_box(gain[None], usage[None], np.array([program.rhs]), box)
    signed_value = min(program.sign * program.plug_in_value + gain @ errors, program.sign * program.kl_bound)
    node_duals = objective_duals - multiplier * constraint_duals
    return ErrorSolution(
        program.sign * float(signed_value), errors, plug_in.propagate(errors), float(multiplier), node_duals
    )
