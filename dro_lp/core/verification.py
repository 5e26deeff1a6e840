"""What every `verify()` returns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from dro_lp.core.errors import SolveError
from dro_lp.core.report import Records, Report

TOLERANCE = 1e-6
_ROUNDING = 1e-12


def compute_tolerance(spread: float, magnitude: float) -> float:
    """Return the largest difference between two correct answers.

    It is relative to `spread`, the answer's size without any constant offset, so that a large offset in
    the losses or rewards hides no error. `magnitude`, the size with the offset, only allows for rounding.
    """
    return TOLERANCE * spread + _ROUNDING * abs(magnitude)


@dataclass(frozen=True)
class Check:
    """A residual, recomputed from the input data. NaN fails."""

    name: str
    residual: float
    tolerance: float

    @property
    def ok(self) -> bool:
        return bool(abs(self.residual) <= self.tolerance)

    def with_prefix(self, prefix: str) -> Self:
        return replace(self, name=f"{prefix}: {self.name}")


def require_checks(checks: Iterable[Check]) -> None:
    """Raise `SolveError` unless every check of a certificate passes."""
    failures = [
        f"{check.name} (residual {abs(check.residual):.1e}, tolerance {check.tolerance:.1e})"
        for check in checks
        if not check.ok
    ]
    if failures:
        raise SolveError(
            f"The result failed its certificate, so it is not reported. Failed checks: "
            f"{'; '.join(failures)}. Try another method or solver, or rescale the data."
        )


@dataclass(frozen=True)
class MethodComparison(Check):
    """One method's value. Its residual is its difference from the reference method's."""

    value: float


def compare_methods(values: Mapping[str, float], tolerance: float) -> list[MethodComparison]:
    """Compare each method's value with the first."""
    reference = next(iter(values.values()))
    return [MethodComparison(name, value - reference, tolerance, value) for name, value in values.items()]


@dataclass(frozen=True, repr=False)
class Verification(Report):
    """The result of a `verify()` call. It prints as a table of methods and residuals.

    Attributes
    ----------
    ok : bool
        Whether every check passed. It is also the object's truth value.
    failures : list
        The failed checks, each with a `name`, a `residual` and a `tolerance`.

    Examples
    --------
    >>> dro.ScarfNewsvendor(mean=100, std=20, price=10, cost=4).verify().failures
    []
    """

    methods: Sequence[MethodComparison]
    checks: Sequence[Check]
    notes: Sequence[str] = ()

    @property
    def failures(self) -> list[Check]:
        return [check for check in (*self.methods, *self.checks) if not check.ok]

    @property
    def ok(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.ok

    def sections(self) -> Sequence[str | Records]:
        def format_check(check: Check) -> tuple[str, str, str]:
            return f"{abs(check.residual):.1e}", f"{check.tolerance:.1e}", "ok" if check.ok else "FAILED"

        methods = [(method.name, f"{method.value:.10g}", *format_check(method)) for method in self.methods]
        checks = [(check.name, *format_check(check)) for check in self.checks]
        tables = [
            Records(("method", "value", "gap", "tolerance", "verdict"), methods),
            Records(("check", "residual", "tolerance", "verdict"), checks),
        ]
        summary = "Verified." if self.ok else f"NOT verified: {len(self.failures)} check(s) failed."
        return [*filter(len, tables), *self.notes, summary]
