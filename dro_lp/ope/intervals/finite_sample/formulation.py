"""One bound of the finite-sample interval as a Pyomo LP. For the upper bound:

max  R
s.t. R ≤ R̂ + Σ_s d₀(s) Δ(s)
     Δ(s) = Σ_k π(k | s) (e(k) + γ Σ_x P̂(x | k) Δ(x))     Δ = V* − V̂
     lower(k) ≤ e(k) ≤ upper(k)                           step 2
     Σ_k a(k) e(k) + Σ_s b(s) Δ(s) ≤ rhs                  step 3
     R ≤ the bound of the KL balls                        step 1
"""

import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.expr import NumericValue, RelationalExpression
from scipy import sparse

from dro_lp.core.limits import MAX_LP_COEFFICIENTS
from dro_lp.core.validation import check_limit
from dro_lp.ope.intervals.finite_sample.program import ErrorProgram
from dro_lp.solvers.expressions import dot, pause_garbage_collection


@pause_garbage_collection()
def build_error_model(program: ErrorProgram) -> pyo.ConcreteModel:
    policy, transition, sign = program.selection, program.selection @ program.kernel, program.sign
    check_limit("The LP's coefficients", policy.nnz + transition.nnz, MAX_LP_COEFFICIENTS, "Use solve().")
    model = pyo.ConcreteModel("Finite-sample bound", doc="the extreme value that the error constraints allow")
    model.nodes = pyo.Set(initialize=range(policy.shape[0]), doc="the states, by policy and step")
    model.cells = pyo.Set(initialize=range(policy.shape[1]), doc="the sampled means, by policy and step")
    box = list(zip(program.error_lower.tolist(), program.error_upper.tolist(), strict=True))
    model.error = pyo.Var(model.cells, bounds=dict(enumerate(box)), doc="e, the error of a sample mean")
    model.value_error = pyo.Var(model.nodes, doc="Δ, the true value less the plug-in value")
    model.shift = pyo.Var(doc="R − R̂")
    e, delta = list(model.error.values()), list(model.value_error.values())

    def multiply_row(matrix: sparse.csr_array, row: int, variables: list[pyo.Var]) -> NumericValue:
        entries = slice(*matrix.indptr[row : row + 2])
        return dot(matrix.data[entries], [variables[column] for column in matrix.indices[entries]])

    @model.Constraint(model.nodes, doc="Δ(s) = Σ_k π(k | s) (e(k) + γ Σ_x P̂(x | k) Δ(x))")
    def bellman(_: BlockData, s: int) -> RelationalExpression:
        return delta[s] == multiply_row(policy, s, e) + multiply_row(transition, s, delta)

    @model.Constraint(doc="Σ_k a(k) e(k) + Σ_s b(s) Δ(s) ≤ rhs")
    def aggregate(_: BlockData) -> RelationalExpression:
        return dot(program.cell_coefficients, e) + dot(program.node_coefficients, delta) <= program.rhs

    @model.Constraint(doc="R is within R̂ + Σ_s d₀(s) Δ(s)")
    def error_bound(model: BlockData) -> RelationalExpression:
        return sign * model.shift <= dot(sign * program.objective, delta)

    @model.Constraint(doc="R is within the bound of the KL balls")
    def kl_bound(model: BlockData) -> RelationalExpression:
        return sign * model.shift <= sign * (program.kl_bound - program.plug_in_value)

    sense = pyo.maximize if sign > 0 else pyo.minimize
    model.policy_value = pyo.Objective(expr=program.plug_in_value + model.shift, sense=sense, doc="R")
    return model
