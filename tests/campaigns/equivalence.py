"""The mutation study of `check_equivalence`: python -m tests.campaigns.equivalence --count 2000

One of two equivalent formulations gets one mutation. Exact vertex enumeration gives the true verdict.
"""

import argparse
import random
import sys
import time
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass
from fractions import Fraction
from itertools import product
from math import ceil, floor, inf

import pyomo.environ as pyo
from pyomo.repn import generate_standard_repn

import dro_lp as dro
from tests.analysis import formulations
from tests.campaigns.exact_polyhedra import Polyhedron, to_integers

FAMILIES = [
    (formulations.build_norm_ball, (2, 4)),
    (formulations.build_budget_knapsack, (3, 4)),
    (formulations.build_cvar_portfolio, (3, 5)),
    (formulations.build_facility_location, (2, 3)),
    (formulations.build_tour, (3, 3)),
    (formulations.build_two_boxes, (1, 2)),
    (formulations.build_transport_dual, (2, 4)),
]
MUTATIONS = ["dropped row", "flipped sign", "changed coefficient", "changed bound", "changed domain"]


@dataclass
class Program:
    """`rows` holds [terms, lower, upper], and `domains` holds [lower, upper, is_integer] by name."""

    domains: dict
    rows: list
    cost: dict
    sense: int


def read_program(model):
    def read_terms(expression):
        terms = generate_standard_repn(expression)
        return dict(zip((x.name for x in terms.linear_vars), terms.linear_coefs, strict=True)), terms.constant

    rows = []
    for row in model.component_data_objects(pyo.Constraint):
        terms, constant = read_terms(row.body)
        rows.append([terms, *(None if bound is None else bound - constant for bound in (row.lb, row.ub))])
    objective = next(model.component_data_objects(pyo.Objective))
    domains = {x.name: [*x.bounds, x.is_integer()] for x in model.component_data_objects(pyo.Var)}
    return Program(domains, rows, read_terms(objective.expr)[0], int(objective.sense))


def build_model(program, units, row_unit):
    """Build the program with each variable, and with each row, in other units."""

    def build_sum(terms, factor):
        return (
            sum(factor * a * units[name] * model.x[name] for name, a in terms.items())
            + 0 * model.x[min(program.domains)]
        )

    def scale(bounds, factor):
        return [None if bound is None else factor * bound for bound in bounds]

    model = pyo.ConcreteModel()
    model.x, model.rows = pyo.Var(list(program.domains)), pyo.ConstraintList()
    for name, (*bounds, is_integer) in program.domains.items():
        model.x[name].bounds, model.x[name].domain = (
            scale(bounds, 1 / units[name]),
            pyo.Integers if is_integer else pyo.Reals,
        )
    for terms, *bounds in program.rows:
        factor = row_unit()
        lower, upper = scale(bounds, factor)
        model.rows.add((lower, build_sum(terms, factor), upper))
    model.objective = pyo.Objective(expr=build_sum(program.cost, units["objective"]), sense=program.sense)
    return model


def mutate(program, mutation, generator):
    program = deepcopy(program)
    row, step = (
        generator.choice(program.rows),
        generator.choice([-2, -1, -1 / 4, -1 / 1024, 1 / 1024, 1 / 4, 1, 2]),
    )
    terms = generator.choice([terms for terms in (program.cost, *(row[0] for row in program.rows)) if terms])
    name, domain = generator.choice(list(terms)), generator.choice(list(program.domains.values()))
    if mutation == "dropped row":
        program.rows.remove(row)
    elif mutation == "flipped sign":
        terms[name] = -terms[name]
    elif mutation == "changed coefficient":
        terms[name] += step
    elif mutation == "changed bound" and generator.random() < 0.5:
        row[1:] = [None if bound is None else bound + step for bound in row[1:]]
    elif mutation == "changed bound":
        side = generator.randrange(2)
        domain[side] = 2 * step if domain[side] is None else domain[side] + step
    elif domain[2]:
        domain[2] = False
    else:
        # An integer variable is bounded, so that the exact method can list its values.
        bounded = [-4 if domain[0] is None else domain[0], 8 if domain[1] is None else domain[1], True]
        options = [[None, None, False], [0, None, False], [None, 0, False], [0, 1, True], bounded]
        domain[:] = generator.choice([option for option in options if option != domain])
    return program


def add_outlier(programs, shared, generator):
    """Put one large number into both programs: a bound, a penalty, a big M or an offset of a variable."""
    kind, large = (
        generator.choice(["bound", "penalty", "big M", "offset"]),
        2 ** generator.choice([14, 20, 30]),
    )
    name = generator.choice(shared)
    for program in programs:
        if kind == "bound":
            for domain in program.domains.values():
                domain[1] = large if domain[1] is None else domain[1]
        elif kind == "offset":
            for row in program.rows:
                row[1:] = [
                    None if bound is None else bound + large * row[0].get(name, 0) for bound in row[1:]
                ]
            program.domains[name][:2] = [None if b is None else b + large for b in program.domains[name][:2]]
        else:
            program.domains["extra"] = [0, 1, kind == "big M"]
            program.cost["extra"] = program.sense * (large if kind == "penalty" else 1)
            program.rows.append([{name: 1, "extra": -large if kind == "big M" else -1}, None, 1 / 2])


def compute_epigraph(program, shared):
    """Return the projected epigraph as a list of polyhedra, one for each assignment of the integers."""
    integers = {
        name: range(ceil(low), floor(high) + 1)
        for name, (low, high, is_integer) in program.domains.items()
        if is_integer
    }
    names, pieces = list(program.domains), []
    for assignment in product(*integers.values()):
        bounds = {name: domain[:2] for name, domain in program.domains.items()}
        bounds |= {name: (value, value) for name, value in zip(integers, assignment, strict=True)}
        rows = [[{name: 1}, *bounds[name]] for name in names] + program.rows
        rows.sort(key=lambda row: row[1] is None or row[1] != row[2])
        inequalities = [
            to_integers([*(sign * terms.get(name, 0) for name in names), -sign * bound])
            for terms, *sides in rows
            for sign, bound in zip((-1, 1), sides, strict=True)
            if bound is not None
        ]
        polyhedron = Polyhedron.from_inequalities(inequalities, len(names) + 1)
        projected = [(0,) * len(shared) + (1, 0)]
        for generator in polyhedron.generators:
            values = dict(zip(names, generator, strict=False))
            objective = program.sense * sum(Fraction(a) * values[name] for name, a in program.cost.items())
            projected.append(to_integers([*(values[name] for name in shared), objective, generator[-1]]))
        pieces += [] if polyhedron.is_empty else [Polyhedron(projected)]
    return pieces


def compute_optimum(pieces):
    generators = [generator for piece in pieces for generator in piece.generators]
    return min(
        (Fraction(g[-2], g[-1]) if g[-1] else -inf if g[-2] < 0 else inf for g in generators), default=inf
    )


def run_mutant(seed, max_exponent=0, has_outlier=False):
    """Return the mutation, the true verdict, whether the optima differ, and our result.

    Units are powers of two up to 2 ** ±max_exponent, which keeps the true verdict exactly.
    """
    generator = random.Random(seed)
    (build, sizes), mutation = FAMILIES[seed % len(FAMILIES)], MUTATIONS[seed % len(MUTATIONS)]
    size, forms = generator.randint(*sizes), generator.choice([(False, True), (True, False), (True, True)])
    programs = [read_program(build(size, is_compact, seed)) for is_compact in forms]
    # Two copies of one formulation share either all variables or only the first component.
    shared = [
        name for name in programs[0].domains if name in programs[1].domains and not name.startswith("excess")
    ]
    if forms[0] == forms[1] and generator.random() < 0.5:
        shared = [name for name in shared if name.partition("[")[0] == shared[0].partition("[")[0]]
    programs[1] = mutate(programs[1], mutation, generator)
    if has_outlier:
        add_outlier(programs, shared, generator)
    first, second = (compute_epigraph(program, shared) for program in programs)
    is_equivalent = all(piece.is_covered_by(b) for a, b in ((first, second), (second, first)) for piece in a)

    def draw_unit():
        return 2.0 ** generator.randint(-max_exponent, max_exponent)

    units = {name: draw_unit() for program in programs for name in ("objective", *program.domains)}
    units |= {name: 1 for program in programs for name, domain in program.domains.items() if domain[2]}
    models = [build_model(program, units, draw_unit) for program in programs]
    result = dro.check_equivalence(
        *models, [(models[0].x[name], models[1].x[name]) for name in shared], time_limit=20
    )
    return (
        mutation,
        "equivalent" if is_equivalent else "different",
        compute_optimum(first) != compute_optimum(second),
        result,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--max-exponent", type=int, default=0, help="draw units up to 2 to this power")
    parser.add_argument("--outlier", action="store_true", help="add one number of up to 2 ** 30")
    arguments, counts, methods = parser.parse_args(), Counter(), Counter()
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.count):
        mutation, expected, optima_differ, result = run_mutant(
            seed, arguments.max_exponent, arguments.outlier
        )
        outcome = (
            "right" if result.status == expected else "undecided" if result.status == "undecided" else "wrong"
        )
        keys = ["mutants", expected, outcome, *["optima differ"] * optima_differ]
        counts.update((group, key) for group in (mutation, "all") for key in keys)
        methods[f"{result.status}: {result.method}"] += 1
        if outcome != "right":
            print(f"seed {seed}: expected {expected}\n{result}\n", flush=True)
    columns = ["mutants", "equivalent", "different", "right", "undecided", "wrong", "optima differ"]
    print("| mutation |", " | ".join(columns), "|")
    for group in *MUTATIONS, "all":
        print("|", group, "|", " | ".join(f"{counts[group, column]:,}" for column in columns), "|")
    print(*(f"{count:6,} {method}" for method, count in methods.most_common()), sep="\n")
    print(f"{time.process_time():.0f} s of CPU")
    sys.exit(bool(counts["all", "wrong"]))


if __name__ == "__main__":
    main()
