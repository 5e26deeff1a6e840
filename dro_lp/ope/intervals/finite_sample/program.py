"""The data of the LP whose optimum is one bound of the finite-sample interval."""

from dataclasses import dataclass

from scipy import sparse

from dro_lp.core.arrays import Floats


@dataclass(frozen=True, eq=False)
class ErrorProgram:
    """The largest sign · value that is consistent with the constraints on the errors:

    value = plug_in_value + objective · Δ
    Δ = selection · (e + kernel · Δ)
    error_lower ≤ e ≤ error_upper
    cell_coefficients · e + node_coefficients · Δ ≤ rhs
    sign · value ≤ sign · kl_bound
    """

    sign: int
    plug_in_value: float
    objective: Floats
    selection: sparse.csr_array
    kernel: sparse.csr_array
    error_lower: Floats
    error_upper: Floats
    cell_coefficients: Floats
    node_coefficients: Floats
    rhs: float
    kl_bound: float


@dataclass(frozen=True, eq=False)
class ErrorSolution:
    """An optimum of the program without its last constraint, with the duals that prove it.

    `value` is with that constraint.
    """

    value: float
    errors: Floats
    value_errors: Floats
    multiplier: float
    node_duals: Floats
