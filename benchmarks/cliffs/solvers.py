"""`dro.solve` on a user's own LP, MILP and QP. Each method gets a finished model."""

import numpy as np
import pyomo.environ as pyo

import dro_lp as dro
from benchmarks.cliffs import Feature


def list_methods(model):
    def solve_with_pyomo():
        pyo.SolverFactory("highs").solve(model, options={"mip_rel_gap": 0})
        return pyo.value(model.cost)

    return {"default": lambda: dro.solve(model).objective, "Pyomo with HiGHS": solve_with_pyomo}


def build_covering_model(rng, rows, columns, domain=pyo.NonNegativeReals):
    model = pyo.ConcreteModel()
    model.x = pyo.Var(range(columns), within=domain)

    @model.Constraint(range(rows))
    def covers(model, _):
        members = rng.choice(columns, 5, replace=False).tolist()
        return sum(rng.uniform(1, 2) * model.x[j] for j in members) >= 1

    model.cost = pyo.Objective(expr=sum(rng.uniform(1, 9) * x for x in model.x.values()))
    return model


def build_lp(rng, rows, columns):
    return list_methods(build_covering_model(rng, rows, columns))


def build_milp(rng, rows, columns):
    return list_methods(build_covering_model(rng, rows, columns, pyo.Binary))


def build_qp(rng, rows, columns):
    model = build_covering_model(rng, rows, columns)
    model.cost.expr += sum(
        weight * x**2 for weight, x in zip(np.linspace(1, 2, columns), model.x.values(), strict=True)
    )
    return list_methods(model)


FEATURES = [
    Feature("a user's LP", {"rows": (20, 2000), "columns": (20, 2000)}, build_lp),
    Feature("a user's MILP", {"rows": (2, 200), "columns": (10, 1000)}, build_milp),
    Feature("a user's QP", {"rows": (10, 1000), "columns": (10, 1000)}, build_qp, 1e-5),
]
