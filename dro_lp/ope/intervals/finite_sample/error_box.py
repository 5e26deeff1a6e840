"""Step 2: a box on each cell's error e = Q* − (the sample mean of reward + discount · V*)."""

from dataclasses import dataclass, replace

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.ope.intervals.finite_sample.kl_bounds import (
    Interval,
    bound_shortfall,
    enclose_values,
    split_into_two_points,
)
from dro_lp.ope.intervals.finite_sample.model import RowTypes, ValueModel
from dro_lp.ope.intervals.finite_sample.plug_in import PlugIn

_MAX_ROUNDS, _MIN_SHRINKAGE = 30, 0.005


@dataclass(frozen=True, eq=False)
class ErrorBox:
    """Bounds that hold on the event of step 1, whose balls have the radii `radii`.

    `errors` bounds e, and `value_errors` bounds V* − V̂. `atom_shifts` bounds discount · (V* − V̂) at each
    atom, less its mean in the cell. `outcomes` bounds every possible reward + discount · V* of a cell, less
    its sample mean.
    """

    plug_in: PlugIn
    radii: Floats
    errors: Interval
    value_errors: Interval
    atom_shifts: Interval
    outcomes: Interval

    @property
    def deviations(self) -> Interval:
        """Bounds on every possible reward + discount · V* of a cell, less Q*."""
        return Interval(self.outcomes.lower - self.errors.upper, self.outcomes.upper - self.errors.lower)

    @property
    def row_shifts(self) -> Interval:
        """Bounds on each atom's true residual Q* − reward − discount · V*, less its plug-in value."""
        cell, errors, shifts = self.plug_in.model.atoms.cell, self.errors, self.atom_shifts
        return Interval(errors.lower[cell] - shifts.upper, errors.upper[cell] - shifts.lower)

    def tighten(self) -> ErrorBox:
        """Alternate between bounds on e and bounds on V* − V̂ = M e. Each round can only shrink the box."""
        box, weights = self, abs(self.plug_in.occupancy)
        for _ in range(_MAX_ROUNDS):
            previous_width = weights @ box.errors.width
            box = box._propagate_errors()
            box = replace(box, errors=box.errors.intersect(_bound_errors(box)))
            if weights @ box.errors.width >= (1 - _MIN_SHRINKAGE) * previous_width:
                break
        return box

    def _propagate_errors(self) -> ErrorBox:
        plug_in = self.plug_in
        value_errors = self.value_errors.intersect(Interval(*map(plug_in.propagate, self.errors)))
        shifts = self.atom_shifts.intersect(_bound_atom_shifts(plug_in, value_errors))
        outcomes = _bound_outcomes(plug_in, value_errors)
        if plug_in.is_small:
            shifts = shifts.intersect_at(
                plug_in.sampled_atoms, self.errors.transform(plug_in.sampled_shift_gains)
            )
            centered = _bound_outcomes(plug_in, self.errors.transform(plug_in.centered_response))
            # An error common to all nodes cancels only against a sample mean.
            outcomes = Interval(*np.where(plug_in.counts > 0, outcomes.intersect(centered), outcomes))
        return replace(self, value_errors=value_errors, atom_shifts=shifts, outcomes=outcomes)


def bound_errors(model: ValueModel, rows: RowTypes, alpha: float) -> ErrorBox:
    """Return bounds that hold with probability 1 − alpha."""
    enclosure, radii = enclose_values(model, rows, alpha)
    negated_minimum, maximum = (
        model.find_extreme_outcomes(sign, enclosure.get_bound(sign))[0] for sign in (-1, 1)
    )
    plug_in = PlugIn(model, rows, (maximum - negated_minimum) / 2)
    value_errors = Interval(enclosure.lower - plug_in.values, enclosure.upper - plug_in.values)
    shifts, outcomes = _bound_atom_shifts(plug_in, value_errors), _bound_outcomes(plug_in, value_errors)
    return ErrorBox(plug_in, radii, outcomes, value_errors, shifts, outcomes).tighten()


def _bound_atom_shifts(plug_in: PlugIn, value_errors: Interval) -> Interval:
    atoms = plug_in.model.atoms
    discount = plug_in.model.cells.discount[atoms.cell]

    def bound_shift(own: Floats, others: Floats) -> Floats:
        own_term = discount * (1 - plug_in.probability) * own[atoms.node]
        return (
            own_term
            + discount * plug_in.probability * others[atoms.node]
            - (plug_in.kernel @ others)[atoms.cell]
        )

    return Interval(bound_shift(*value_errors), bound_shift(*reversed(value_errors)))


def _bound_outcomes(plug_in: PlugIn, value_errors: Interval) -> Interval:
    def bound_outcome(sign: int) -> Floats:
        extreme, _ = plug_in.model.find_extreme_outcomes(sign, plug_in.values + value_errors.get_bound(sign))
        return sign * extreme - plug_in.means - plug_in.kernel @ value_errors.get_bound(-sign)

    return Interval(bound_outcome(-1), bound_outcome(1))


def _bound_errors(box: ErrorBox) -> Interval:
    """Apply the KL bound to the least favourable sample whose variance and range are within their bounds."""
    plug_in, radii = box.plug_in, box.radii
    squared_residuals = np.maximum(*((plug_in.residuals + shift) ** 2 for shift in box.atom_shifts))
    variance = plug_in.model.sum_by_cell(plug_in.probability * (squared_residuals + plug_in.reward_variance))
    cell = np.tile(np.arange(len(radii)), 2)

    def bound_error(distance: Floats) -> Floats:
        fraction, point = split_into_two_points(np.maximum(distance, 0), variance)
        two_points = np.append(fraction, 1 - fraction), np.append(point, np.zeros(len(point)))
        return distance - (plug_in.counts > 0) * bound_shortfall(cell, *two_points, radii)[0]

    return Interval(-bound_error(-box.outcomes.lower), bound_error(box.outcomes.upper))
