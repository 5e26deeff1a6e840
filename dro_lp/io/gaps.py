"""Which jumps in `step` are gaps, across which a row has no successor."""

from collections.abc import Callable
from datetime import timedelta

import numpy as np

from dro_lp.core.arrays import Bools, Floats, Ints
from dro_lp.core.errors import InputError

# A step from this value on is a timestamp, such as Unix time, and not a counter.
MIN_TIMESTAMP = 1e9
# Jumps are counted in logarithmic bins 6% wide.
_BINS_PER_OCTAVE, _OCTAVE_COUNT = 12, 64
# Three bins span months of 28 to 31 days, and days of 23 to 25 hours.
_MODE_WIDTH = 3


class GapDetector:
    """An integer step is a counter, so a jump above 1 is a gap. A time only orders the rows.

    Evidence against either interpretation accumulates, and `check_gaps` raises once all rows are read.
    """

    def __init__(self, max_gap: float | None) -> None:
        self._max_gap, self.is_temporal = max_gap, False
        self._unit_jump_count = self._gap_count = 0
        self._histogram = np.zeros(2 * _OCTAVE_COUNT * _BINS_PER_OCTAVE, np.int64)
        self._longest_jump, self._longest_location = 0.0, ""

    def find_adjacent_rows(self, steps: Floats, continues: Bools, locate: Callable[[int], str]) -> Bools:
        """Return, for each row but the last, whether it `continues` into the next row without a gap."""
        jumps = np.diff(steps)
        if self._max_gap is not None:
            return continues & (jumps <= self._max_gap + 4 * np.spacing(np.abs(steps[1:], dtype=float)))
        if not continues.any():
            return continues
        jumps *= continues
        if jumps[index := int(jumps.argmax())] > self._longest_jump:
            self._longest_jump, self._longest_location = float(jumps[index]), locate(index + 1)
        if self.is_temporal or steps.max() >= MIN_TIMESTAMP or not are_integers(steps):
            self._histogram += np.bincount(_find_bins(jumps[continues]), minlength=len(self._histogram))
            return continues
        is_adjacent = jumps == 1
        self._unit_jump_count += int(np.count_nonzero(is_adjacent))
        self._gap_count += int(np.count_nonzero(jumps > 1))
        return is_adjacent

    def check_gaps(self) -> None:
        histogram = self._histogram.copy()
        histogram[_find_bins(np.ones(1))] += self._unit_jump_count
        window_counts = np.convolve(histogram, np.ones(_MODE_WIDTH, np.int64))
        is_regular = 2 * window_counts.max() > histogram.sum()
        if self._gap_count and (self._histogram.any() or not self._unit_jump_count):
            reason = "and it does not count rows one by one"
        elif is_regular and histogram[window_counts.argmax() + 2 * _MODE_WIDTH :].any():
            reason = "although most rows come at a shorter, regular interval"
        else:
            return
        jump = timedelta(seconds=self._longest_jump) if self.is_temporal else f"{self._longest_jump:.12g}"
        example = ', such as "1d"' * self.is_temporal
        raise InputError(
            f"{self._longest_location}: step jumps by {jump}, {reason}, so rows may be missing. Pass "
            f'max_gap= with the longest jump between consecutive rows{example}, or max_gap="inf" if none '
            "are missing."
        )


def are_integers(steps: Floats) -> bool:
    return steps.dtype.kind == "i" or bool((steps == np.rint(steps)).all())


def _find_bins(jumps: Floats) -> Ints:
    octaves = np.clip(np.log2(jumps, dtype=float), -_OCTAVE_COUNT, _OCTAVE_COUNT - 1) + _OCTAVE_COUNT
    return (octaves * _BINS_PER_OCTAVE).astype(np.intp)
