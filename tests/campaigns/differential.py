"""Every method and every installed solver must agree on every random problem, or raise."""

from collections import Counter
from functools import partial

import click
import joblib
import numpy as np

import dro_lp as dro
from benchmarks.pages import markdown_table, replace_section
from dro_lp.core.verification import compute_tolerance
from tests.answers import ROOT
from tests.campaigns import blocks, constraints, decisions, distributions, linear_programs, recourse

# Each kind of problem, with its generator and its relative frequency.
GENERATORS = {
    "expectation": (distributions.draw_expectation, 4),
    "expectation, mixed magnitudes": (distributions.draw_mixed_expectation, 3),
    "distance": (distributions.draw_distance, 1),
    "distance, mixed magnitudes": (distributions.draw_mixed_distance, 2),
    "evaluation": (decisions.draw_evaluation, 3),
    "evaluation, mixed magnitudes": (decisions.draw_mixed_evaluation, 3),
    "evaluation of episodes": (decisions.draw_episodic_evaluation, 1),
    "evaluation under a metric": (decisions.draw_metric_evaluation, 1),
    "evaluation, joint ball": (decisions.draw_joint_evaluation, 1),
    "policy optimisation": (decisions.draw_policy_optimization, 1),
    "block": (blocks.draw_block, 2),
    "block, mixed magnitudes": (blocks.draw_mixed_magnitude_block, 2),
    "block, generated constraints": (blocks.draw_generated_block, 1),
    "block, categories": (blocks.draw_categorical_block, 1),
    "block, moments": (blocks.draw_moment_block, 1),
    "recourse": (blocks.draw_recourse_block, 1),
    "recourse, decomposed": (recourse.draw_decomposition, 1),
    "chance constraint": (constraints.draw_chance_constraint, 2),
    "robust constraint": (constraints.draw_robust_constraint, 1),
    "LP and MILP, mixed magnitudes": (linear_programs.draw_mixed_program, 4),
    "logistic regression": (distributions.draw_logistic, 1),
    "Stein discrepancy": (distributions.draw_stein, 1),
}
KINDS = [kind for kind, (_, frequency) in GENERATORS.items() for _ in range(frequency)]
OUTCOMES = ("agreed", "raised", "wrong", "crashed")


def run_trial(seed: int, solvers: list[str]) -> list[tuple[str, str, str, str]]:
    """Each answer's kind, solver, outcome and details. HiGHS takes every LP, and one other solver one."""
    random, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    try:
        case = GENERATORS[kind][0](random)
    except Exception as error:
        return [
            (
                kind,
                "none",
                "raised" if isinstance(error, dro.InputError) else "crashed",
                f"{seed} {error!r}",
            )
        ]
    methods = [("none", name, method) for name, method in case.closed_forms.items()]
    for solver in dict.fromkeys((solvers[0], random.choice(solvers[1:] or solvers).item())):
        names = list(case.lp_methods) if solver == "highs" else [random.choice(list(case.lp_methods))]
        methods += [(solver, name, partial(case.lp_methods[name], solver)) for name in names]
    reference, results = None, []
    for solver, name, method in methods:
        try:
            value = method()
            reference = value if reference is None else reference
            rounded = case.magnitude * (case.conditioning if name.endswith("_model") else 1)
            agrees = abs(value - reference) <= compute_tolerance(case.spread, rounded)
            outcome, details = (
                "agreed" if agrees else "wrong",
                f"{value!r}, not {reference!r}; spread {case.spread:g}",
            )
        except Exception as error:
            outcome = "raised" if isinstance(error, dro.SolveError | dro.InputError) else "crashed"
            details = repr(error)[:200]
        results.append((kind, solver, outcome, f"{seed} {name}: {details}"))
    return results


def count_outcomes(counts: Counter[tuple[str, str, str]], index: int) -> list[tuple[str, ...]]:
    """Return one table row for each value of the keys' entry `index`."""
    totals = Counter()
    for key, count in counts.items():
        totals[key[index], key[2]] += count
    names = sorted({name for name, _ in totals})
    return [(name, *(f"{totals[name, outcome]:,}" for outcome in OUTCOMES)) for name in names]


@click.command(help=__doc__)
@click.option("--problems", default=20_000)
@click.option("--first", default=0, help="The first seed.")
@click.option("--workers", default=-1)
@click.option("--write", is_flag=True, help="Rewrite the table in docs/testing.md.")
def main(problems: int, first: int, workers: int, write: bool) -> None:
    installed = [row["name"] for row in dro.installed_solvers()]
    solvers = [name for name in ("highs", "glpk", "cbc", "scip_direct") if name in installed]
    jobs = (joblib.delayed(run_trial)(seed, solvers) for seed in range(first, first + problems))
    counts: Counter[tuple[str, str, str]] = Counter()
    for answers in joblib.Parallel(workers, return_as="generator")(jobs):
        for kind, solver, outcome, details in answers:
            counts[kind, solver, outcome] += 1
            if outcome != "agreed":
                print(outcome, kind, solver, details, flush=True)
    tables = [
        markdown_table((heading, *OUTCOMES), count_outcomes(counts, index))
        for index, heading in enumerate(("kind", "solver"))
    ]
    table = "\n\n".join([f"{problems:,} problems, from seed {first:,}:", *tables])
    print(table)
    if write:
        replace_section(ROOT / "docs" / "testing.md", "differential", table)
    raise SystemExit(any(outcome in OUTCOMES[2:] for *_, outcome in counts))


if __name__ == "__main__":
    main()
