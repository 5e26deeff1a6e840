"""Reading an LP or MPS file into a Pyomo model."""

import gzip
import os
import re
import shutil
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import count, pairwise
from math import isinf
from pathlib import Path
from tempfile import TemporaryDirectory

import pyomo.core as pyo
from pyomo.core.base.component import Component
from pyomo.core.expr import LinearExpression, MonomialTermExpression

from dro_lp.core.errors import InputError
from dro_lp.core.output import PathLike
from dro_lp.solvers.expressions import pause_garbage_collection
from dro_lp.solvers.model_file import ModelFile, parse_model_file

_FORMATS = (".lp", ".mps")
_INDEXED_NAME = re.compile(r"(\w[\w.]*)(?:\(([^()]*)\)|\[([^\[\]]*)\])")
_PYOMO_ROW_NAME = re.compile(r"c_[elu]_(.+)_")
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}", re.ASCII)


def read_model(path: PathLike) -> pyo.ConcreteModel:
    """Read an LP or MPS file into a Pyomo model.

    Each variable and constraint is a component with its name in the file. Names such as `ship(a,1)`
    become entries of indexed components, `model.ship["a", 1]`. A name that is taken gets a numeric
    suffix. The objective is `model.objective`.

    Parameters
    ----------
    path : str or path
        A file that ends in .lp, .mps, .lp.gz or .mps.gz. It may have integer variables and a quadratic
        objective. Anything that the parser would skip raises `InputError`.

    Returns
    -------
    ConcreteModel

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as directory:
    ...     path = Path(directory, "model.lp")
    ...     _ = path.write_text("maximize\\n 3 x\\nsubject to\\n capacity: 2 x <= 10\\nend")
    ...     model = dro.read_model(path)
    >>> dro.solve(model).objective, model.x.value
    (15.0, 5.0)
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected path to be a file name, got {path!r}.")
    is_compressed = Path(path).suffix.lower() == ".gz"
    name = Path(Path(path).stem if is_compressed else Path(path).name)
    if name.suffix.lower() not in _FORMATS:
        raise InputError(f"Expected a file name that ends in .lp, .mps, .lp.gz or .mps.gz, got {path}.")
    with TemporaryDirectory() as directory:
        # HiGHS needs plain UTF-8 without a byte order mark.
        copy = Path(directory, f"model{name.suffix.lower()}")
        try:
            opener = gzip.open if is_compressed else open
            with (
                opener(path, "rt", encoding="utf-8-sig", errors="backslashreplace") as source,
                copy.open("w", encoding="utf-8") as target,
            ):
                shutil.copyfileobj(source, target)
            contents = parse_model_file(copy)
        except (OSError, EOFError, zlib.error, InputError) as error:
            reason = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
            raise InputError(f"Cannot read {path}: {reason.replace(str(copy), str(path))}") from None
    if not contents.column_names:
        raise InputError(f"Cannot read {path}: it defines no variables.")
    with pause_garbage_collection():
        return _build_model(contents, name.stem)


def _build_model(contents: ModelFile, name: str) -> pyo.ConcreteModel:
    model, program = pyo.ConcreteModel(name), contents.program
    variables = [
        component[index] for component, index in _add_components(model, contents.column_names, pyo.Var)
    ]
    for variable, lower, upper, is_integer in zip(
        variables, program.lower.tolist(), program.upper.tolist(), program.integer.tolist(), strict=True
    ):
        variable.bounds = _drop_infinite(lower), _drop_infinite(upper)
        if is_integer:
            variable.domain = pyo.Integers

    def build_terms(coefficients: list[float], columns: list[int]) -> list[MonomialTermExpression]:
        return [MonomialTermExpression((a, variables[j])) for a, j in zip(coefficients, columns, strict=True)]

    row_names = [match[1] if (match := _PYOMO_ROW_NAME.fullmatch(row)) else row for row in contents.row_names]
    terms = build_terms(program.coefficient.tolist(), program.column.tolist())
    for (component, index), (start, end), lower, upper in zip(
        _add_components(model, row_names, pyo.Constraint),
        pairwise(program.row_offsets.tolist()),
        program.row_lower.tolist(),
        program.row_upper.tolist(),
        strict=True,
    ):
        body = LinearExpression(terms[start:end] or build_terms([0.0], [0]))
        component[index] = (
            (body, lower)
            if lower == upper
            else (_drop_infinite(lower), body, upper if isinf(lower) else _drop_infinite(upper))
        )

    columns, hessian = program.cost.nonzero()[0], contents.hessian
    objective = (
        LinearExpression(build_terms(program.cost[columns].tolist(), columns.tolist())) + contents.constant
    )
    objective += pyo.quicksum(
        (value / 2 if i == j else value) * variables[i] * variables[j]
        for i, j, value in zip(hessian.row.tolist(), hessian.col.tolist(), hessian.data.tolist(), strict=True)
        if value
    )
    sense = pyo.maximize if contents.is_maximization else pyo.minimize
    model.add_component(_find_free_name(model, "objective"), pyo.Objective(expr=objective, sense=sense))
    return model


def _drop_infinite(bound: float) -> float | None:
    return None if isinf(bound) else bound


def _add_components(
    model: pyo.ConcreteModel, names: Sequence[str], create: Callable[..., Component]
) -> list[tuple[Component, Hashable]]:
    """Return a component and an index for each name. A repeated name gets a component of its own."""
    groups: defaultdict[tuple[str, int], dict[Hashable, int]] = defaultdict(dict)
    for position, name in enumerate(names):
        base, index = _split_name(name)
        if index is None or index in groups[base, -1]:
            groups[name, position][None] = position
        else:
            groups[base, -1][index] = position
    entries: dict[int, tuple[Component, Hashable]] = {}
    for (name, _), positions in groups.items():
        component = create() if None in positions else create(pyo.Set(initialize=list(positions), dimen=None))
        model.add_component(_find_free_name(model, name), component)
        entries |= {position: (component, index) for index, position in positions.items()}
    return [entries[position] for position in range(len(names))]


def _split_name(name: str) -> tuple[str, Hashable]:
    if not (match := _INDEXED_NAME.fullmatch(name)):
        return name, None
    parts = [
        int(part) if _INTEGER.fullmatch(part) else part for part in (match[2] or match[3] or "").split(",")
    ]
    return match[1], tuple(parts) if len(parts) > 1 else parts[0]


def _find_free_name(model: pyo.ConcreteModel, name: str) -> str:
    candidates = (name if number == 1 else f"{name}_{number}" for number in count(1))
    return next(candidate for candidate in candidates if not hasattr(model, candidate))
