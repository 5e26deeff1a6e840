"""The result of `WorstCaseExpectation.solve`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dro_lp.ambiguity.certificate import DUALITY_GAP
from dro_lp.ambiguity.protocol import AmbiguitySet
from dro_lp.core.arrays import Floats
from dro_lp.core.report import Records, Report
from dro_lp.core.verification import Verification
from dro_lp.transport.plan import Plan

METHOD_NAMES = {"closed_form": "closed form", "primal": "primal LP", "dual": "dual LP"}
_REPORTED_POINT_COUNT = 5


@dataclass(frozen=True, eq=False, repr=False)
class ExpectationResult(Report):
    """A certified worst-case expectation.

    Attributes
    ----------
    value : float
        The worst case.
    distribution : ndarray, shape (n_points,)
        Probabilities of the support points that attain `value`.
    plan : Plan of shape (n_samples, n_points), or None
        The transport plan from the samples of a `WassersteinBall` to `distribution`.
    multiplier : float or None
        The rate at which `value` worsens with the budget: `radius ** order` for a `WassersteinBall`, `radius`
        for a `DivergenceBall`. None for a `MomentSet`.
    binds : bool
        False if all probability is on the worst points, so that a larger radius changes nothing.
    method : {"closed_form", "primal", "dual"}
    sense : {"max", "min"}
    ambiguity : AmbiguitySet
    loss : ndarray, shape (n_points,)
    certificate : Verification
        The primal and dual residuals, recomputed from the inputs.

    Examples
    --------
    >>> ball = dro.WassersteinBall([0, 1], radius=0.25, support=[0, 1, 2])
    >>> result = dro.WorstCaseExpectation([0, 1, 4], ball).solve()
    >>> result.value, result.multiplier, result.distribution
    (1.25, 3.0, array([0.5 , 0.25, 0.25]))
    """

    value: float
    distribution: Floats
    plan: Plan | None
    multiplier: float | None
    binds: bool
    method: str
    sense: str
    ambiguity: AmbiguitySet
    loss: Floats
    certificate: Verification

    @property
    def gap(self) -> float:
        """The difference between `value` and the dual bound of the certificate."""
        return next(check.residual for check in self.certificate.checks if check.name == DUALITY_GAP)

    def sections(self) -> Sequence[str | Records]:
        extremum = "Maximum" if self.sense == "max" else "Minimum"
        lines = [
            f"{extremum} expectation: {self.value:.10g}, by the {METHOD_NAMES[self.method]}",
            f"Over {self.ambiguity}",
            f"Certified from the inputs, with a duality gap of {self.gap:.0e}.",
            *self.certificate.notes,
        ]
        if self.multiplier is not None:
            slack = "The radius no longer binds: all probability is on the worst points."
            lines.append(f"Multiplier of the budget: {self.multiplier:.6g}" if self.binds else slack)
        points = np.argsort(-self.distribution, kind="stable")[: np.count_nonzero(self.distribution)]
        lines.append(f"Support points with positive probability: {len(points):,}. The most probable:")
        rows = [
            (k, float(self.distribution[k]), float(self.loss[k]))
            for k in points[:_REPORTED_POINT_COUNT].tolist()
        ]
        return ["\n".join(lines), Records(("point", "probability", "loss"), rows)]
