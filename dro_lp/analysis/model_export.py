"""Writing a model as an LP, MPS or LaTeX file."""

import re
import unicodedata
from collections.abc import Iterable
from math import ceil, floor
from pathlib import Path

import pyomo.core as pyo
from pyomo.common.collections import ComponentSet
from pyomo.common.modeling import unique_component_name
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ComponentData
from pyomo.core.base.var import VarData

from dro_lp.analysis.backend import prepare_cut_blocks
from dro_lp.analysis.latex import format_latex
from dro_lp.core.errors import InputError
from dro_lp.core.output import PathLike, check_output, write_atomically
from dro_lp.solvers.capabilities import Feature, check_capabilities
from dro_lp.solvers.compiler import Compiler, check_model, get_active_objective
from dro_lp.solvers.registry import lock_pyomo

_FORMAT_NAMES = {".lp": "an LP file", ".mps": "an MPS file", ".tex": "a LaTeX file"}
_FEATURES = Feature.INTEGER | Feature.SOS | Feature.QUADRATIC_OBJECTIVE | Feature.QUADRATIC_CONSTRAINT
# CBC discards all names if one exceeds 100 characters, and Pyomo's prefix and a counter add some.
_MAX_NAME_LENGTH = 80
# Names that some reader parses as a number or a keyword.
_RESERVED_NAME = re.compile(
    r"[^a-z_]|e[\de]|inf|nan|(e|min\w*|max\w*|s\.?t\.?|subject(to)?|such(that)?|to|that|bounds?|free|gens?|"
    r"generals?|ints?|integers?|bins?|binary|binaries|semis?|semicontinuous|semiint\w*|s\.?[ci]\.?|partials?|"
    r"p\.?i\.?|sos[12]?|s[12]|lazy|user|pwl\w*|end|rhs|name|rows|columns|ranges|objsense|objname|endata|"
    r"marker|quadobj|[qc]section|qc?matrix|sets|indicators|gencons|one_var_constant)$",
    re.IGNORECASE,
)


def export(model: BlockData, path: PathLike, *, inputs: Iterable[PathLike] = ()) -> None:
    """Write a model to an LP, MPS or LaTeX file, atomically.

    Solvers disagree on how MPS declares a maximisation, so an MPS file minimises the negated objective, in
    a row named `negated_…`. A component that the format cannot hold raises `InputError`.

    Parameters
    ----------
    model : ConcreteModel
        A model with linear or quadratic expressions, integer variables and SOS constraints.
    path : str or path
        A file name that ends in .lp, .mps or .tex.
    inputs : iterable of paths
        Files that must not be overwritten.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> ball = dro.WassersteinBall([0, 1], radius=0.5, support=[0, 1, 2])
    >>> model = dro.WorstCaseExpectation([0, 1, 4], ball).primal_model()
    >>> with TemporaryDirectory() as directory:
    ...     dro.export(model, Path(directory, "primal.lp"))
    ...     "plan(1,2)" in Path(directory, "primal.lp").read_text()
    True
    """
    inputs = list(inputs)
    check_output(path, inputs, _FORMAT_NAMES)
    suffix = Path(path).suffix.lower()
    check_model(model)
    prepare_cut_blocks(model)
    check_capabilities(model, _FEATURES, _FORMAT_NAMES[suffix])
    with write_atomically(path, inputs) as temporary_path:
        if suffix == ".tex":
            temporary_path.write_text(format_latex(model), encoding="ascii")
        else:
            _write_solver_file(model, temporary_path, suffix)


def _write_solver_file(model: BlockData, path: Path, suffix: str) -> None:
    is_mps, objective = suffix == ".mps", get_active_objective(model)
    is_negated = is_mps and objective is not None and not objective.is_minimizing()
    has_sos = any(True for _ in model.component_data_objects(pyo.SOSConstraint, active=True))
    has_plain_name = re.fullmatch(r"[\w ,.'()-]+", model.name, re.ASCII)
    with lock_pyomo():
        if is_negated or has_sos or objective is None or not has_plain_name or _find_fractional_bounds(model):
            model = _copy_for_writing(model, is_negated)
        labeler = _Labeler(get_active_objective(model) if is_negated else None)
        options = {"labeler": labeler, "skip_objective_sense": True} if is_mps else {"labeler": labeler}
        try:
            model.write(str(path), format=suffix[1:], io_options=options, int_marker=is_mps)
        except (ValueError, RuntimeError) as error:
            raise InputError(
                f"Cannot write the model as {_FORMAT_NAMES[suffix]}: {' '.join(str(error).split())}"
            ) from None
    text = path.read_text()
    if is_mps:
        # Pyomo repeats the section header for each set, and readers then fail or keep only one set.
        head, header, sets = text.partition("\nSOS\n")
        path.write_text(head + header + sets.replace("\nSOS\n", "\n"))
    else:
        # SCIP needs the exponent next to its operator.
        path.write_text(text.replace(" ^ 2\n", " ^2\n"))


def _copy_for_writing(model: BlockData, is_negated: bool) -> BlockData:
    copy = model.clone()
    copy.name = _transliterate(model.name) + ("_with_its_objective_negated" if is_negated else "")
    objective = get_active_objective(copy)
    if objective is None:
        copy.add_component(unique_component_name(copy, "no_objective"), pyo.Objective(expr=0))
    elif is_negated:
        objective.expr, objective.sense = -objective.expr, pyo.minimize
    for variable in _find_fractional_bounds(copy):
        lower, upper = variable.bounds
        variable.bounds = lower and ceil(lower), upper and floor(upper)
    _declare_sos_members(copy)
    return copy


def _find_fractional_bounds(model: BlockData) -> list[VarData]:
    """Return the integer variables with a fractional bound, which several readers reject."""
    variables = model.component_data_objects(pyo.Var, active=True)
    return [
        variable
        for variable in variables
        if variable.is_integer() and any((bound or 0) % 1 for bound in variable.bounds)
    ]


def _declare_sos_members(model: BlockData) -> None:
    """Pyomo omits the bounds of an SOS member that is fixed or in no row, so put such members in a row."""
    sets = list(model.component_data_objects(pyo.SOSConstraint, active=True))
    if not sets:
        return
    members = ComponentSet(variable for sos in sets for variable in sos.get_variables())
    for variable in members:
        if variable.fixed:
            variable.domain, variable.bounds, variable.fixed = (
                pyo.Reals,
                (variable.value, variable.value),
                False,
            )
    program = (compiled := Compiler(model).compile()).program
    members -= ComponentSet(compiled.variables[column] for column in program.column.tolist())
    if members:
        block = pyo.Block()
        model.add_component(unique_component_name(model, "sos_members"), block)
        block.total = pyo.Var()
        block.definition = pyo.Constraint(expr=pyo.quicksum(members) == block.total)


class _Labeler:
    """Writes `plan['a b', 'é']` as plan(a_b,e), and appends #2 to a later name that would be equal."""

    def __init__(self, negated_objective: ComponentData | None) -> None:
        self._negated_objective = negated_objective
        self._counts: dict[str, int] = {}
        # Holding the component keeps its id from being reused.
        self._labels: dict[int, tuple[str, ComponentData]] = {}

    def __call__(self, component: ComponentData) -> str:
        if id(component) not in self._labels:
            name = ("negated_" * (component is self._negated_objective) + _format_name(component))[
                :_MAX_NAME_LENGTH
            ]
            if _RESERVED_NAME.match(name) and component.parent_block() is not None:
                name = f"_{name}"
            count = self._counts[name.lower()] = self._counts.get(name.lower(), 0) + 1
            self._labels[id(component)] = name if count == 1 else f"{name}#{count}", component
        return self._labels[id(component)][0]


def _format_name(entry: ComponentData) -> str:
    component, block = entry.parent_component(), entry.parent_block()
    name = _transliterate(component.getname())
    if component.is_indexed():
        index = entry.index()
        name += f"({','.join(map(_transliterate, index if isinstance(index, tuple) else [index]))})"
    return name if block is None or block.parent_block() is None else f"{_format_name(block)}.{name}"


def _transliterate(label: object) -> str:
    """Remove accents, write other scripts by their code points, and replace punctuation by underscores."""
    text = str(label)
    if not text.isascii():
        letters = (
            letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter)
        )
        text = "".join(letter if letter.isascii() else f"u{ord(letter):04x}" for letter in letters)
    return re.sub(r"[^\w.]", "_", text)
