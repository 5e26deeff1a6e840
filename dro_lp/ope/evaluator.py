"""One policy on one set of problem data: its robust MDP, its fixed points and their certificates."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.core.deadline import NO_DEADLINE, Deadline
from dro_lp.core.verification import require_checks
from dro_lp.ope.bellman.fixed_point import FixedPoint, solve_fixed_point
from dro_lp.ope.bellman.operator import BellmanOperator
from dro_lp.ope.bellman.stopping import ACCURACY
from dro_lp.ope.certificate.check import Certificate, Certifier
from dro_lp.ope.inputs.compiler import compile_robust_mdp
from dro_lp.ope.inputs.evaluation_data import EvaluationData
from dro_lp.ope.robust_mdp import SIGN
from dro_lp.ope.witness_export import build_witness

OPPOSITE_BOUND_TYPE = {"lower": "upper", "upper": "lower"}


class Evaluator:
    """`is_logged` says that `policy` was itself estimated from the log."""

    def __init__(self, data: EvaluationData, policy: Floats, *, is_logged: bool = False) -> None:
        self.data, self.policy, self.is_logged = data, policy, is_logged
        self.mdp = compile_robust_mdp(data, policy)
        self.operator = BellmanOperator(self.mdp)
        self._nominal: dict[str, FixedPoint] = {}
        self._nominal_certificates: dict[FixedPoint, Certificate] = {}

    @cached_property
    def _certifier(self) -> Certifier:
        return Certifier(self.data, self.policy)

    def solve_nominal(self, bound_type: str, warm_start: FixedPoint | None = None) -> FixedPoint:
        """Return the fixed point at radius 0. The bounds differ only through mass without a source."""
        if bound_type not in self._nominal:
            opposite = self._nominal.get(OPPOSITE_BOUND_TYPE[bound_type])
            if opposite is not None and self.operator.has_equal_nominal_bounds:
                return opposite
            self._nominal[bound_type] = self.solve(bound_type, np.zeros(self.mdp.state_count), warm_start)
        return self._nominal[bound_type]

    def solve(
        self,
        bound_type: str,
        budget: Floats,
        warm_start: FixedPoint | None = None,
        *,
        accuracy: float = ACCURACY,
        deadline: Deadline = NO_DEADLINE,
    ) -> FixedPoint:
        """Return the fixed point at `budget`. Call `certify` before reporting its value."""
        start = warm_start or self._nominal.get(bound_type) or next(iter(self._nominal.values()), None)
        return solve_fixed_point(
            self.operator, bound_type, budget, start, accuracy=accuracy, deadline=deadline
        )

    def compute_certificate(self, point: FixedPoint, bound_type: str, budget: Floats) -> Certificate:
        """Check that `point` is this bound at `budget`. A failed check does not raise."""
        return self._certifier.certify_bounds(SIGN[bound_type], [(budget, build_witness(point))])[0]

    def certify(self, point: FixedPoint) -> Certificate:
        """Return the certificate of `point`, or raise `SolveError`."""
        certificate = self._nominal_certificates.get(point)
        certificate = certificate or self.compute_certificate(point, point.bound_type, point.budget)
        require_checks(certificate.checks)
        if point in self._nominal.values():
            self._nominal_certificates[point] = certificate
        return certificate

    def certify_all(self, bound_type: str, points: Iterable[FixedPoint]) -> list[Certificate]:
        """Certify a stream of fixed points of one bound in batches, or raise `SolveError`."""
        claims = ((point.budget, build_witness(point)) for point in points)
        certificates = self._certifier.certify_bounds(SIGN[bound_type], claims)
        require_checks(dict.fromkeys(check for certificate in certificates for check in certificate.checks))
        return certificates

    def compute_pair_occupancy(self, point: FixedPoint) -> Floats:
        """Return each state-action pair's share of the discounted visits to non-terminal states."""
        visits = (point.occupancy[: len(self.policy), None] * self.policy).ravel()
        return visits / (visits.sum() or 1.0)
