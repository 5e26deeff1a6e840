"""The three steps combined into a certified interval."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.core.verification import Verification, compare_methods, compute_tolerance, require_checks
from dro_lp.ope.inputs.evaluation_data import EvaluationData
from dro_lp.ope.intervals.finite_sample.aggregate import AggregateConstraints
from dro_lp.ope.intervals.finite_sample.certificate import certify
from dro_lp.ope.intervals.finite_sample.closed_form import solve_program
from dro_lp.ope.intervals.finite_sample.error_box import bound_errors
from dro_lp.ope.intervals.finite_sample.folds import split_into_folds
from dro_lp.ope.intervals.finite_sample.model import build_value_model
from dro_lp.ope.intervals.finite_sample.program import ErrorProgram, ErrorSolution
from dro_lp.ope.intervals.finite_sample.rounds import alternate_steps
from dro_lp.solvers.config import SolverConfig

if TYPE_CHECKING:
    from pyomo.core import ConcreteModel

# The share of alpha for the KL balls, if the aggregate constraint takes the rest.
_KL_SHARE = 0.05
# Above these numbers of atoms, the whole interval and then only its third step are omitted, to bound memory.
_ATOM_THRESHOLD, _FOLDED_ATOM_THRESHOLD = 20_000_000, 1_000_000
_SIGNS = {"lower": -1, "upper": 1}


def build_refinement(
    data: EvaluationData, policies: Sequence[tuple[int, Floats]], alpha: float
) -> FiniteSampleInterval | None:
    """Bound the sum of the policies' values, each with its sign. Returns None if the model is too large."""
    entry_count = len(data.statistics.pair) + len(data.rewards.support_sets.sets.state)
    if entry_count * len(policies) * (data.arguments.horizon or 1) > _ATOM_THRESHOLD:
        return None
    return FiniteSampleInterval(data, policies, alpha)


class FiniteSampleInterval:
    """An interval for a signed sum of the policies' values, which misses with probability at most `alpha`."""

    description = "KL balls, and one martingale constraint over all state-action pairs"

    def __init__(self, data: EvaluationData, policies: Sequence[tuple[int, Floats]], alpha: float) -> None:
        model = build_value_model(data, policies)
        is_large = len(model.atoms.cell) > _FOLDED_ATOM_THRESHOLD
        orders = [] if is_large else split_into_folds(data, model)
        # The number of atoms is random, so it must not raise the share.
        kl_alpha = alpha * (_KL_SHARE if orders or is_large else 1)
        box = bound_errors(model, model.rows, kl_alpha)
        node_count, cell_count = model.selection.shape
        unconstrained = AggregateConstraints(
            np.zeros((cell_count, 2)), np.zeros((node_count, 2)), np.zeros(2)
        )
        regions = [alternate_steps(box, folds, kl_alpha, alpha - kl_alpha) for folds in orders]

        offset = data.rewards.offset * data.total_weight * sum(sign for sign, _ in policies)
        plug_in_value = data.scale * (float(model.objective @ box.plug_in.values) + offset)
        objective_error = box.value_errors.transform(model.objective[None]).include_zero()
        self._solutions: dict[str, tuple[ErrorProgram, ErrorSolution]] = {}
        for column, (bound_type, sign) in enumerate(_SIGNS.items()):
            # Every bound is widened to contain the plug-in value, so e = 0 is feasible in every program.
            kl_bound = plug_in_value + data.scale * objective_error.get_bound(sign).item()
            common = sign, plug_in_value, data.scale * model.objective, model.selection, box.plug_in.kernel
            programs = [
                ErrorProgram(
                    *common,
                    *region.errors.include_zero(),
                    a[:, column],
                    b[:, column],
                    max(rhs[column], 0),
                    kl_bound,
                )
                for region, (a, b, rhs) in regions or [(box, unconstrained)]
            ]
            solved = [(program, solve_program(program, box.plug_in)) for program in programs]
            self._solutions[bound_type] = max(solved, key=lambda item: item[0].sign * item[1].value)
            require_checks(certify(*self._solutions[bound_type]))

    def compute_bound(self, bound_type: str) -> float:
        return self._solutions[bound_type][1].value

    def build_model(self, bound_type: str) -> ConcreteModel:
        from dro_lp.ope.intervals.finite_sample.formulation import build_error_model

        return build_error_model(self._solutions[bound_type][0])

    def verify(self, config: SolverConfig) -> Verification:
        methods, checks = [], []
        for bound_type, (program, solution) in self._solutions.items():
            values = {
                "knapsack": solution.value,
                "error LP": config.solve(self.build_model(bound_type)).objective,
            }
            tolerance = compute_tolerance(abs(solution.value - program.plug_in_value), program.plug_in_value)
            methods += [method.with_prefix(bound_type) for method in compare_methods(values, tolerance)]
            checks += [check.with_prefix(bound_type) for check in certify(program, solution)]
        return Verification(methods, checks)
