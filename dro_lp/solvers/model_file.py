"""Parsing LP and MPS files with the readers of HiGHS."""

import re
from dataclasses import dataclass
from pathlib import Path

import highspy
import numpy as np
from scipy import sparse

from dro_lp.core.errors import InputError
from dro_lp.solvers.program import LinearProgram

# The warnings that report no loss of data. Every other warning means that the reader ignored something.
_HARMLESS_WARNING = re.compile(
    r"with spaces|fixed format|inconsistent bounds|"
    r": not integer|ignored 0 duplicate values and \d+ fractional"
)
_SMALLEST_COEFFICIENT = 1e-12


@dataclass(frozen=True, eq=False)
class ModelFile:
    """The objective is `program.cost · x + x · hessian · x / 2 + constant`, in the file's own sense.

    `hessian` holds the lower triangle.
    """

    program: LinearProgram
    hessian: sparse.coo_array
    constant: float
    is_maximization: bool
    row_names: list[str]
    column_names: list[str]


def parse_model_file(path: Path) -> ModelFile:
    """Raise `InputError` with the reader's message if any part of the file is not read."""
    highs, messages = highspy.Highs(), []

    def record_message(event: highspy.HighsCallbackEvent) -> None:
        is_problem = event.data_out.log_type in (highspy.HighsLogType.kWarning, highspy.HighsLogType.kError)
        if is_problem and not _HARMLESS_WARNING.search(event.message):
            messages.append(event.message)

    options = {
        "log_to_console": False,
        "small_matrix_value": _SMALLEST_COEFFICIENT,
        "large_matrix_value": np.inf,
    }
    for name, value in options.items():
        highs.setOptionValue(name, value)
    highs.cbLogging.subscribe(record_message)
    if highs.readModel(str(path)) == highspy.HighsStatus.kError or messages:
        raise InputError(
            re.sub(r"^(ERROR|WARNING):\s*", "", messages[0] if messages else "parser error").rstrip()
        )
    highs.ensureColwise()
    model = highs.getModel()
    lp, entries, hessian = model.lp_, model.lp_.a_matrix_, model.hessian_
    types = lp.integrality_ or [highspy.HighsVarType.kContinuous] * lp.num_col_
    integer = np.array([kind == highspy.HighsVarType.kInteger for kind in types], bool)
    for column in np.flatnonzero(~integer):
        if types[column] != highspy.HighsVarType.kContinuous:
            raise InputError(f"{lp.col_names_[column]} is semi-continuous. Model it with a binary variable.")
    matrix = sparse.csc_array(
        (entries.value_, entries.index_, entries.start_), (lp.num_row_, lp.num_col_), float
    )
    cost, row_lower, row_upper, lower, upper = (
        np.array(vector, float)
        for vector in (lp.col_cost_, lp.row_lower_, lp.row_upper_, lp.col_lower_, lp.col_upper_)
    )
    return ModelFile(
        LinearProgram.from_matrix(
            cost, matrix.tocsr(), row_lower, row_upper, lower=lower, upper=upper, integer=integer
        ),
        sparse.csc_array(
            (hessian.value_, hessian.index_, hessian.start_ or [0]), (hessian.dim_,) * 2, float
        ).tocoo(),
        lp.offset_,
        lp.sense_ == highspy.ObjSense.kMaximize,
        lp.row_names_,
        lp.col_names_,
    )
