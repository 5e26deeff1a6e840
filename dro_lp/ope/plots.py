"""The overview figure of an evaluation."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from dro_lp.core.errors import SolveError
from dro_lp.core.figures import escape_label, open_figure
from dro_lp.core.output import PathLike
from dro_lp.ope.evaluator import Evaluator
from dro_lp.ope.policy_interval import PolicyInterval
from dro_lp.ope.result import EvaluationResult
from dro_lp.ope.sweep import sweep_bound

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_STATES, _MAX_POINTS, _MAX_LABEL_LENGTH = 25, 5000, 24
_PAIR_MARKERS = "os^"


def plot_overview(
    interval: PolicyInterval, result: EvaluationResult, path: PathLike | None, inputs: Iterable[PathLike]
) -> Figure:
    with open_figure(path, size=(14, 4.8), inputs=inputs) as figure:
        left, middle, right = figure.subplots(1, 3)
        _plot_bounds(left, interval, result)
        _plot_values(middle, result, interval.evaluator.data.arguments.quantity)
        _plot_coverage(right, interval.evaluator, result)
    return figure


def _plot_bounds(axes: Axes, interval: PolicyInterval, result: EvaluationResult) -> None:
    """Plot up to twice the radii in use or, at radius 0, up to a tenth of the diameter."""
    data, (unit_name, reported) = interval.evaluator.data, result.list_units()[0]
    factor = 1.0 if unit_name.endswith("per step") else 1 / data.scale
    has_radius = any(problem.budget.any() for problem in interval.problems.values())
    multiples = np.linspace(0, 2 if has_radius else data.distances.diameter / 10, 11).tolist()
    for bound_type, problem in interval.problems.items():
        unit = problem.budget if has_radius else 1.0 * (data.sample_counts > 0)
        try:
            curve = sweep_bound(interval.evaluator, bound_type, unit, multiples)
        except SolveError:  # The value may be unbounded beyond the radius in use.
            curve = sweep_bound(interval.evaluator, bound_type, unit, multiples[: 6 if has_radius else 1])
        axes.plot(multiples[: len(curve)], factor * (np.array(curve) + problem.slack), label=bound_type)
    axes.vlines(int(has_radius), reported.lower, reported.upper, "black", label="reported")
    axes.axhline(reported.estimate, color="grey", linestyle=":", label="estimate")
    xlabel = "multiple of the radius in use" if has_radius else "radius"
    axes.set(title="The interval against the radius", xlabel=xlabel, ylabel=unit_name)
    axes.legend()


def _plot_values(axes: Axes, result: EvaluationResult, quantity: str) -> None:
    sides, states = result.sides.values(), result.sides["lower"].values.states
    shown = np.sort(np.argsort(-sum(np.asarray(side.occupancy) for side in sides))[:_MAX_STATES])
    lower, upper = (np.asarray(side.values)[shown] for side in sides)
    ticks = np.arange(len(shown))
    axes.vlines(ticks, lower, upper, "lightgrey", linewidth=3)
    for values in lower, upper:
        axes.plot(ticks, values, "o", markersize=4)
    labels = [escape_label(str(state)[:_MAX_LABEL_LENGTH]) for state in states.take(shown)]
    # About 45 characters fit along the axis.
    axes.set_xticks(ticks, labels, rotation=90 * ((max(map(len, labels)) + 1) * len(labels) > 48))
    subset = f", the {len(shown)} most visited" * (len(shown) < len(states))
    axes.set(
        title=f"Values by state{subset}",
        xlabel="state",
        ylabel="return" if quantity == "reward" else "total cost",
    )


def _plot_coverage(axes: Axes, evaluator: Evaluator, result: EvaluationResult) -> None:
    space, row_counts = evaluator.data.space, evaluator.data.statistics.row_counts
    occupancy = np.mean(
        [evaluator.compute_pair_occupancy(evaluator.solve_nominal(x)) for x in result.sides], axis=0
    )
    shown = np.argsort(-occupancy)[: min(_MAX_POINTS, int((occupancy > 1e-9).sum()))]
    axes.scatter(
        row_counts[shown], occupancy[shown], s=14, c=np.where(row_counts[shown] > 0, "tab:blue", "tab:red")
    )
    widest = [row for row in result.widest_pairs(len(_PAIR_MARKERS)) if row["state"] in space.states]
    markers, labels = [], []
    for row, marker in zip(widest, _PAIR_MARKERS, strict=False):
        pair = space.states.get_index(row["state"]) * len(space.actions) + space.actions.get_index(
            row["action"]
        )
        markers += axes.plot(row_counts[pair], occupancy[pair], f"k{marker}", markersize=10, fillstyle="none")
        labels.append(escape_label(f"{row['state']}, {row['action']}"[: 2 * _MAX_LABEL_LENGTH]))
    if markers:
        axes.legend(markers, labels, title="largest contributions to the width", fontsize=8, title_fontsize=8)
    axes.set_xscale("symlog", linthresh=1)
    axes.set(
        title="The policy's occupancy and the logged rows",
        xlabel="logged rows of the state-action pair",
        ylabel="the target's occupancy",
        yscale="log",
        xlim=(-0.3, 4 * max(1, row_counts[shown].max(initial=0))),
    )
