"""Off-policy evaluation by the value LP.

One bound of a random problem with 4 actions and 10 next states for each pair, from the counts to the
certified answer. The textbook LP has a row for every logged transition and every state, is written with
Pyomo's rules and is solved by `SolverFactory("highs")`. It is stopped after 15 s.

Ours is a reduced LP. The compact form has two rows for each logged transition. The generated form has about
one row for each state, taken from the fixed point, whose time is included.
"""

from collections.abc import Iterator
from functools import partial

import pyomo.environ as pyo

from benchmarks.decision_problems import ACTION_COUNT, build_evaluation, make_arguments, make_random_counts
from benchmarks.stopping import faster_within, time_within
from benchmarks.timing import Row, best_time

DISCOUNT, RADIUS, TIMEOUT = 0.95, 0.05, 15


def solve_textbook_lp(counts, arguments) -> float:
    state_count = counts.shape[1]
    pair_counts, entries = counts.sum(axis=1).reshape(state_count, ACTION_COUNT), counts.tocoo()
    state_counts = pair_counts.sum(axis=1)
    beta, reward = (
        (arguments["target"] * state_counts[:, None] / pair_counts).tolist(),
        arguments["rewards"].tolist(),
    )
    atoms = {s: [] for s in range(state_count)}
    for pair, source, count in zip(
        entries.row.tolist(), entries.col.tolist(), entries.data.tolist(), strict=True
    ):
        atoms[pair // ACTION_COUNT].append(
            (pair % ACTION_COUNT, source, count / state_counts[pair // ACTION_COUNT])
        )

    m = pyo.ConcreteModel()
    m.states = pyo.RangeSet(0, state_count - 1)
    m.atoms = pyo.Set(initialize=[(s, a, source) for s in atoms for a, source, _ in atoms[s]])
    m.v, m.u, m.price = pyo.Var(m.states), pyo.Var(m.atoms), pyo.Var(m.states, within=pyo.NonNegativeReals)
    m.objective = pyo.Objective(expr=(1 - DISCOUNT) * pyo.quicksum(m.v.values()) / state_count)

    @m.Constraint(m.states)
    def bellman(m, s):
        return m.v[s] >= RADIUS * m.price[s] + pyo.quicksum(mass * m.u[s, a, x] for a, x, mass in atoms[s])

    @m.Constraint(m.atoms, m.states)
    def covers(m, s, a, source, x):
        return (
            m.u[s, a, source]
            >= beta[s][a] * (reward[s][a] + DISCOUNT * m.v[x]) - int(x != source) * m.price[s]
        )

    pyo.SolverFactory("highs").solve(m)
    return pyo.value(m.objective)


def solve_reduced_lp(form, counts, arguments) -> float:
    problem = build_evaluation(counts, arguments, discount=DISCOUNT, radius=RADIUS)
    return problem.solve_side("upper", "lp", form=form).value


def make_problem(state_count: int):
    return make_random_counts(state_count), make_arguments(state_count)


def run() -> Iterator[Row]:
    for state_count, forms in (30, ["compact", "generated"]), (1000, ["generated"]):
        problem = make_problem(state_count)
        results = {form: best_time(partial(solve_reduced_lp, form, *problem)) for form in forms}
        textbook_time = time_within(
            TIMEOUT, solve_textbook_lp, make_problem(3), problem, results["generated"][1]
        )
        for form, (elapsed, _) in results.items():
            job = f"the value LP, {form} form, {state_count:,} states"
            yield faster_within(TIMEOUT, job, elapsed, "the textbook LP", textbook_time)
