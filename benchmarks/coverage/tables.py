"""The tables of docs/coverage.md, by the name of the page's section."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from benchmarks.coverage.measure import Cell
from benchmarks.coverage.scenarios import SCENARIOS
from benchmarks.pages import markdown_table
from benchmarks.timing import ratio

_SUMMARIZED = {
    "calibrated": "The default interval",
    "policy": "`compare` with a policy",
    "logged": '`compare("logged")`',
    "inferred": "The default interval without `reward_range`",
    "held_out": "An optimised policy's interval",
}


def format_percent(share: float) -> str:
    return "–" if math.isnan(share) else f"{share:.1%}"


def format_width(cell: Cell, key: str) -> str:
    width = cell.studies[key].width / cell.efficient_widths[key]
    return "–" if not width > 0 else f"{width:.2f}×" if width < 2 else ratio(width)


def format_count(cell: Cell, key: str) -> str:
    """Return "covered/reported", followed by the number refused if there are any."""
    study = cell.studies[key]
    counts = f"{study.covers.sum()}/{len(study.lower) - study.refused}"
    return f"{counts} ({study.refused} refused)" if study.refused else counts


def format_entry(cell: Cell, key: str) -> str:
    return f"{format_count(cell, key)} · {format_width(cell, key)}" if key in cell.studies else "–"


def format_with_mean(cell: Cell, key: str) -> str:
    study = cell.studies[key]
    mean_width = np.nanmean(study.upper - study.lower) / cell.efficient_widths[key]
    return f"{format_entry(cell, key)} ({mean_width:.2f}×)"


def format_peer(cell: Cell, key: str) -> str:
    return (
        f"{format_percent(cell.studies[key].coverage)} · {format_width(cell, key)}"
        if key in cell.studies
        else "–"
    )


def build_table(
    cells: Iterable[Cell], columns: Mapping[str, str], format_cell: Callable[[Cell, str], str] = format_entry
) -> str | None:
    """Tabulate the cells that have the first of `columns`. Return None if one of them lacks runs."""
    cells = [cell for cell in cells if next(iter(columns)) in cell.keys]
    if not cells or any(key in cell.keys and key not in cell.studies for cell in cells for key in columns):
        return None
    rows = [(cell.title, cell.size, *(format_cell(cell, key) for key in columns)) for cell in cells]
    return markdown_table(("problem", "log", *columns.values()), rows)


def build_summary(cells: Sequence[Cell]) -> str:
    rows = []
    for key, title in _SUMMARIZED.items():
        if studies := [cell.studies[key] for cell in cells if key in cell.studies]:
            runs, refused = sum(len(x.lower) for x in studies), sum(x.refused for x in studies)
            coverage = sum(x.covers.sum() for x in studies) / (runs - refused or math.nan)
            rows.append(
                (title, len(studies), f"{runs:,}", format_percent(refused / runs), format_percent(coverage))
            )
    return markdown_table(("interval", "cells", "runs", "refused", "the rest cover"), rows)


def build_cell_tables(all_cells: Sequence[Cell]) -> dict[str, str]:
    cells, large = ([cell for cell in all_cells if cell.is_large == is_large] for is_large in (False, True))
    ours = {
        "calibrated": "the interval",
        "policy": "against a policy",
        "logged": "against the logging policy",
    }
    peers = {"bootstrap": "model bootstrap", "importance_t": "importance sampling, t"}
    tables = {
        "summary": build_summary(cells),
        "intervals": build_table(cells, ours),
        "large": build_table(large, ours, format_with_mean),
        "known": build_table(cells, {"known_rewards": "with `rewards`", "calibrated": "with `reward_range`"}),
        "inferred": build_table(cells, {"inferred": "covered/reported"}, format_count),
        "peers": build_table(cells, peers | {"importance_hoeffding": "the same, Hoeffding"}, format_peer),
        "optimiser": build_table(
            cells, {"held_out": "the other rows", "in_sample": "the same rows"}, format_count
        ),
    }
    return {section: table for section, table in tables.items() if table}


def build_scenario_tables(outcomes: Mapping[str, Sequence[Sequence[float]] | None]) -> dict[str, str]:
    """`outcomes` holds each scenario's (errs, width) by run."""
    rows: dict[str, list] = {}
    for name, scenario in SCENARIOS.items():
        row = None
        if runs := outcomes[name]:
            errs, width = np.transpose(runs)
            median = "–" if np.isnan(width).all() else f"{np.nanmedian(width):,.3g}"
            shares = np.isnan(errs).mean(), np.nansum(errs) / len(errs)
            row = scenario.title, len(runs), *map(format_percent, shares), median
        rows.setdefault(scenario.section, []).append(row)
    columns = "log", "runs", "refused", "wrong", "median width"
    return {section: markdown_table(columns, table) for section, table in rows.items() if all(table)}
