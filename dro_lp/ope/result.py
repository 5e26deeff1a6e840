"""The results of `OffPolicyEvaluation.solve`."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Never

import numpy as np

from dro_lp.core.arrays import Floats
from dro_lp.core.labels import START, SpecialLabel
from dro_lp.core.report import Records
from dro_lp.ope.attribution import Attribution, attribute_width
from dro_lp.ope.estimate import compute_estimate
from dro_lp.ope.interval_report import IntervalReport, Json, to_json_rows
from dro_lp.ope.intervals.doubly_robust.estimator import DoublyRobustEstimator
from dro_lp.ope.intervals.method import Bounds
from dro_lp.ope.intervals.model_check import ModelCheck
from dro_lp.ope.policy_interval import PolicyInterval
from dro_lp.ope.policy_set import raise_no_tabular_model
from dro_lp.ope.worst_case import WorstCase

_METHOD_NAMES = {
    "lp": "the value LP",
    "occupancy_lp": "the occupancy LP",
    "fixed_point": "the fixed point",
    "value_iteration": "value iteration",
}


class EvaluationResult(IntervalReport):
    """The interval for a policy's value, from the tabular model. Print it for a report.

    Attributes
    ----------
    lower, estimate, upper : float
        Per step, or the return with `normalize=False` or at discount 1 without a horizon.
    per_step, discounted_return : (float, float, float)
        The same three numbers in each unit.
    imputed_share : float
        The share of the discounted steps whose outcome `estimate` imputes.
    sides : mapping of {"lower", "upper"} to WorstCase
        Each bound's values, occupancy, radii and transitions.
    method : str
        The method that gave the bounds.
    solver : str or None
        The LP solver, if one was used.
    cross_check : float
        The larger of the two certificates' error bounds.

    Examples
    --------
    >>> log = dro.Log.from_counts([[[9, 1]], [[5, 5]]])
    >>> result = dro.OffPolicyEvaluation(log, [0, 0], 0.5, rewards=[1, 0], initial=[1, 0], radius=0.1).solve()
    >>> [round(value, 3) for value in result.discounted_return]
    [1.75, 1.875, 2.0]
    """

    def __init__(
        self,
        interval: PolicyInterval,
        sides: Mapping[str, WorstCase],
        solver: str,
        model_check: ModelCheck | None,
    ) -> None:
        bounds, estimate = (
            Bounds(sides["lower"].value, sides["upper"].value),
            partial(compute_estimate, interval.evaluator),
        )
        super().__init__(interval.evaluator.data, bounds, estimate, is_tabular=True)
        self._interval, self._model_check = interval, model_check
        self.sides, self.method = sides, sides["lower"].method
        self.solver = solver if self.method.endswith("lp") else None
        self.cross_check = max(side.certificate.error_bound for side in sides.values())

    @cached_property
    def _attribution(self) -> Attribution:
        return attribute_width(self._interval.problems["lower"], self._interval.problems["upper"])

    def widest_pairs(self, count: int | None = None) -> Records:
        """List the state-action pairs by their contribution to the width.

        Log more rows of the first ones, or restrict their next states with `possible=`.

        Parameters
        ----------
        count : int, optional
            The maximum number of rows.

        Returns
        -------
        Records
            The columns state, action, rows, width and share. The shares sum to 1.

        Examples
        --------
        >>> log = dro.read_log({"state": [0] * 4, "action": [0] * 4, "reward": [0, 1, 1, 1]})
        >>> result = dro.OffPolicyEvaluation(log, [[0.5, 0.5]], 0, radius=0).solve()
        >>> result.widest_pairs(1)[0]
        {'state': 0, 'action': 1, 'rows': 0.0, 'width': 0.5, 'share': 1.0}
        """
        data, attribution = self._data, self._attribution
        width = np.append(attribution.pairs, attribution.start)
        total = float(width.sum()) if self.upper > self.lower else 0.0
        index = np.flatnonzero((np.abs(width) > 1e-9 * total) & (total > 0))
        share: Floats = width[index] / (total or 1)
        order = (-share.round(12)).argsort(kind="stable")
        index = index[order[:count]]
        row_counts = np.append(data.statistics.row_counts, data.initial_weights.sum())
        rows = []
        for pair in index.tolist():
            state, action = divmod(pair, len(data.space.actions))
            is_start = pair == len(attribution.pairs)
            labels = (
                (START, SpecialLabel.ANY)
                if is_start
                else (data.space.states[state], data.space.actions[action])
            )
            rows.append((*labels, float(row_counts[pair]), float(width[pair]), float(width[pair]) / total))
        return Records(("state", "action", "rows", "width", "share"), rows)

    def values(self) -> Records:
        """Tabulate each state's row count, and its discounted return, occupancy and radius at both bounds.

        Returns
        -------
        Records

        Examples
        --------
        >>> log = dro.Log.from_counts([[[9, 1]], [[5, 5]]])
        >>> known = {"rewards": [1, 0], "initial": [1, 0], "radius": 0.1}
        >>> result = dro.OffPolicyEvaluation(log, [0, 0], 0.5, **known).solve()
        >>> round(result.values()[0]["lower"], 3)
        1.75
        """
        named, sides = self._data.space.named, self.sides.items()
        return Records.from_columns(
            state=named,
            rows=self._data.statistics.state_counts[: len(named)],
            **{name: np.asarray(side.values) for name, side in sides},
            **{f"{name}_occupancy": np.asarray(side.occupancy) for name, side in sides},
            **{f"{name}_radius": np.asarray(side.radius) for name, side in sides},
        )

    def transitions(self, step: int = 0) -> Records:
        """Tabulate both bounds' worst-case transition probabilities beside the logged ones.

        Parameters
        ----------
        step : int
            The step, if there is a horizon.

        Returns
        -------
        Records

        Examples
        --------
        >>> log = dro.Log.from_counts([[[9, 1]], [[5, 5]]])
        >>> known = {"rewards": [1, 0], "initial": [1, 0], "radius": 0.1}
        >>> result = dro.OffPolicyEvaluation(log, [0, 0], 0.5, **known).solve()
        >>> row = result.transitions()[0]
        >>> row["side"], round(row["probability"], 3), round(row["logged"], 3)
        ('lower', 0.8, 0.9)
        """
        tables = {name: side.transitions(step) for name, side in self.sides.items()}
        rows = [(name, *row) for name, table in tables.items() for row in table.rows]
        return Records(("side", *tables["lower"].columns), rows)

    def sections(self) -> Sequence[str | Records]:
        solver = f" with {self.solver.replace('highs', 'HiGHS')}" if self.solver else ""
        certificate = max((side.certificate for side in self.sides.values()), key=lambda x: x.error_bound)
        shares = [f"{side.share_without_data:.1%} at the {name} bound" for name, side in self.sides.items()]
        lines = [
            f"Solved by {_METHOD_NAMES[self.method]}{solver}. {certificate.summary}",
            *([f"Refined by {self._interval.refinement.description}."] if self._interval.refinement else []),
            str(self._data.arguments.log),
            *([self._model_check.summarize()] if self._model_check else []),
            f"Occupancy on pairs without data: {', '.join(shares)}.",
        ]
        if self.imputed_share >= 5e-4:
            lines.append(f"The estimate imputes the outcomes of {self.imputed_share:.1%} of the steps.")
        subject = "The logging policy" if self._interval.evaluator.is_logged else "The target policy"
        sections = [*self._format_summary(subject), "\n".join(lines)]
        if widest := [(*row[:2], f"{row[2]:,.0f}", f"{row[4]:.1%}") for row in self.widest_pairs(5).rows]:
            sections += [
                "Largest contributions to the width:",
                Records(("state", "action", "rows", "share"), widest),
            ]
        return [*sections, self._format_assumptions()]

    def to_dict(self) -> dict[str, Json]:
        """Return the summary as plain values, ready for JSON.

        Examples
        --------
        >>> log = dro.read_log({"action": [0, 1] * 100, "reward": [0, 1, 0, 0] * 50})
        >>> dro.OffPolicyEvaluation(log, [1], 0).solve().to_dict()["estimate"]
        0.5
        """
        log = self._data.arguments.log
        return super().to_dict() | {
            "method": self.method,
            "solver": self.solver,
            "cross_check": self.cross_check,
            "rows": log.rows,
            "rows_without_successor": log.rows_without_successor,
            "specification_tests": self._model_check.summarize() if self._model_check else None,
            "sides": {
                name: {"share_without_data": x.share_without_data, "largest_radius": float(np.max(x.radius))}
                for name, x in self.sides.items()
            },
            "widest_pairs": to_json_rows(self.widest_pairs(20)),
        }


class DoublyRobustResult(IntervalReport):
    """The doubly robust interval for a policy's value. Print it for a report.

    It has the same `lower`, `estimate`, `upper`, `per_step`, `discounted_return` and `imputed_share` as an
    `EvaluationResult`, but no worst-case model.

    Attributes
    ----------
    mean_weight, max_weight : float
        The mean and the maximum of the importance weights.

    Examples
    --------
    >>> rows = {"action": [0, 1] * 500, "reward": [0, 1, 0, 0] * 250, "propensity": [0.5] * 1000}
    >>> log = dro.read_log(rows | {"target_probability": [0, 1] * 500})
    >>> result = dro.OffPolicyEvaluation(log, discount=0).solve()
    >>> round(result.lower, 2), round(result.upper, 2), result.max_weight
    (0.46, 0.54, 2.0)
    """

    method, solver, cross_check = "doubly_robust", None, None

    def __init__(self, estimator: DoublyRobustEstimator) -> None:
        super().__init__(
            estimator.data, estimator.compute_bounds(), estimator.compute_estimate, is_tabular=False
        )
        self._diagnostics = estimator.diagnostics[0]
        self.mean_weight, self.max_weight = self._diagnostics.mean_weight, self._diagnostics.max_weight

    def widest_pairs(self, count: int | None = None) -> Never:
        """Raise `InputError`, since there is no tabular model."""
        raise_no_tabular_model("widest_pairs()")

    def values(self) -> Never:
        """Raise `InputError`, since there is no tabular model."""
        raise_no_tabular_model("values()")

    def transitions(self, step: int = 0) -> Never:
        """Raise `InputError`, since there is no tabular model."""
        raise_no_tabular_model("transitions()")

    def sections(self) -> Sequence[str | Records]:
        lines = [
            str(self._data.arguments.log),
            f"The importance weights average {self.mean_weight:.3g}; the largest is {self.max_weight:.3g}.",
        ]
        if missing := self._diagnostics.missing_weight:
            lines.append(
                f"The log lacks {missing:.1%} of the target's probability, whose outcome may be anything."
            )
        if (cut_off := self._diagnostics.cut_off_weight) >= 5e-4:
            lines.append(
                f"{cut_off:.1%} of the discounted steps follow the end of a truncated episode, likewise."
            )
        return [*self._format_summary("The target policy"), "\n".join(lines), self._format_assumptions()]

    def to_dict(self) -> dict[str, Json]:
        """Return the summary as plain values, ready for JSON.

        Examples
        --------
        >>> rows = {"action": [0, 1] * 50, "reward": [0, 1] * 50, "propensity": [0.5] * 100}
        >>> log = dro.read_log(rows | {"target_probability": [0, 1] * 50})
        >>> dro.OffPolicyEvaluation(log, discount=0).solve().to_dict()["max_weight"]
        2.0
        """
        return super().to_dict() | {
            "method": self.method,
            "rows": self._data.arguments.log.rows,
            "mean_weight": self.mean_weight,
            "max_weight": self.max_weight,
        }
