"""A model as a LaTeX document that needs only amsmath."""

import unicodedata
from collections.abc import Iterable, Iterator
from itertools import batched, groupby
from math import inf

import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ComponentData
from pyomo.core.base.var import VarData
from pyomo.core.expr.numvalue import NumericValue
from pyomo.repn import generate_standard_repn

from dro_lp.analysis.backend import get_active_objective, get_domain
from dro_lp.core import validation

MAX_LATEX_TERMS = 100_000
# Characters of visible text on one line.
_LINE_WIDTH = 70
_MAX_LABEL_LENGTH = 60
# TeX holds a whole align environment in memory.
_LINES_PER_ENVIRONMENT = 200
_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage[fleqn]{amsmath}
\allowdisplaybreaks
\begin{document}"""
_MATH_SYMBOLS = {
    # LaTeX's name for a Greek letter is the last word of its Unicode name.
    **{letter: "\\" + unicodedata.name(letter).split()[-1].lower() for letter in "αβγδεζηθικμνξπρστυφχψω"},
    **{letter: "\\" + unicodedata.name(letter).split()[-1].title() for letter in "ΓΔΘΞΠΣΦΨΩ"},
    "λ": r"\lambda",
    "Λ": r"\Lambda",
    "≤": r"\le",
    "≥": r"\ge",
    "≠": r"\ne",
    "∈": r"\in",
    "∞": r"\infty",
    "·": r"\cdot",
    "×": r"\times",
    "−": "-",
    "→": r"\to",
    "‖": r"\|",
    "…": r"\ldots",
    '"': "''",
    "<": "<",
    ">": ">",
    "|": "|",
    "\\": r"\backslash",
    "{": r"\{",
    "}": r"\}",
}
_TEXT_SYMBOLS = {
    **{character: f"\\{character}" for character in "#$%&_"},
    "^": r"\^{}",
    "~": r"\~{}",
    "`": r"\`{}",
    "-": "-{}",
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0307\u0308\u030a\u030c\u0327", "`'^~=.\"rvc", strict=True)
)


def escape_text(text: object, max_length: int | None = None) -> str:
    """Make any text safe in LaTeX's text mode. A character without a glyph is shown by its code point."""
    text = " ".join(str(text).split())
    if max_length is not None and len(text) > max_length:
        text = f"{text[: max_length // 2]}…{text[-max_length // 2 :]}"
    return "".join(map(_escape_character, unicodedata.normalize("NFC", text)))


def _escape_character(character: str) -> str:
    if character in _MATH_SYMBOLS:
        return f"${_MATH_SYMBOLS[character]}${{}}"
    if character.isascii() and character.isprintable():
        return _TEXT_SYMBOLS.get(character, character)
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return f"(U+{ord(character):04X})"


def format_latex(model: BlockData) -> str:
    """Return a document with the objective, every active constraint and the domains, at the present data."""
    writer, objective = _Writer(), get_active_objective(model)
    parts = [
        _PREAMBLE,
        rf"\section*{{{escape_text(model.local_name, _MAX_LABEL_LENGTH)}}}",
        escape_text(model.doc or ""),
    ]
    if objective is not None:
        terms, constant = writer.format_terms(objective.expr)
        terms += [_format_term(constant, "", 0)] * (constant != 0)
        parts += _format_section(
            "Minimise " if objective.is_minimizing() else "Maximise ", objective, _wrap(terms, "", "")
        )
    constraints = model.component_data_objects(pyo.Constraint, active=True)
    for _, group in groupby(constraints, lambda row: id(row.parent_component())):
        rows, lines = list(group), []
        for row in rows:
            terms, constant = writer.format_terms(row.body)
            lower, upper = (
                infinity if bound is None else bound - constant
                for bound, infinity in ((row.lb, -inf), (row.ub, inf))
            )
            left, right = _format_sides(lower, upper)
            lines += _wrap(
                terms,
                left,
                right + (rf" && [{_format_index(row)}]" if row.parent_component().is_indexed() else ""),
            )
        parts += _format_section("Constraint ", rows[0], lines)
    for sos in model.component_data_objects(pyo.SOSConstraint, active=True):
        members = [
            (f"{writer.format_variable(variable)[0]},", _LINE_WIDTH // 4)
            for variable, _ in sorted(sos.get_items(), key=lambda item: item[1])
        ]
        parts += _format_section("Constraint ", sos, _wrap(members, "", rf" \text{{ in SOS{sos.level}}}"))
    parts += [
        r"\paragraph{Domains} \mbox{}",
        *_format_environments(_format_domains(writer, model)),
        r"\end{document}",
    ]
    return "\n".join(filter(None, parts)) + "\n"


class _Writer:
    """Formats terms as (LaTeX, visible width), and counts them."""

    def __init__(self) -> None:
        self.variables: dict[int, VarData] = {}
        self._term_count = 0

    def format_variable(self, variable: VarData) -> tuple[str, int]:
        self.variables[id(variable)] = variable
        component = variable.parent_component()
        name = rf"\text{{{escape_text(component.name, _MAX_LABEL_LENGTH)}}}"
        return (f"{name}_{{{_format_index(variable)}}}" if component.is_indexed() else name), len(
            variable.name
        )

    def format_terms(self, expression: NumericValue) -> tuple[list[tuple[str, int]], float]:
        form = generate_standard_repn(expression)
        terms = [
            _format_term(a, *self.format_variable(x))
            for a, x in zip(form.linear_coefs, form.linear_vars, strict=True)
        ]
        for coefficient, (first, second) in zip(form.quadratic_coefs, form.quadratic_vars, strict=True):
            (left, left_width), (right, right_width) = (
                self.format_variable(first),
                self.format_variable(second),
            )
            terms.append(
                _format_term(
                    coefficient,
                    f"{left}^2" if first is second else rf"{left}\,{right}",
                    left_width + right_width,
                )
            )
        self._term_count += len(terms) + 1
        validation.check_limit(
            "The number of terms", self._term_count, MAX_LATEX_TERMS, "Export a smaller instance."
        )
        return terms, form.constant


def _format_index(entry: ComponentData) -> str:
    index = entry.index()
    text = ",".join(map(str, index)) if isinstance(index, tuple) else index
    return rf"\text{{{escape_text(text, _MAX_LABEL_LENGTH)}}}"


def _format_number(number: float) -> str:
    mantissa, _, exponent = f"{number + 0.0:.10g}".replace("inf", r"\infty").partition("e")
    return rf"{mantissa} \cdot 10^{{{int(exponent)}}}" if exponent else mantissa


def _format_term(coefficient: float, symbol: str, width: int) -> tuple[str, int]:
    number = "" if abs(coefficient) == 1 and symbol else _format_number(abs(coefficient))
    return f"{'-' if coefficient < 0 else '+'} " + r"\,".join(filter(None, (number, symbol))), width + len(
        number
    ) + 3


def _format_sides(lower: float, upper: float) -> tuple[str, str]:
    """Return the text before and after the body of `lower ≤ body ≤ upper`."""
    if lower == upper:
        return "", f" = {_format_number(upper)}"
    if upper == inf:
        return "", rf" \ge {_format_number(lower)}"
    return "" if lower == -inf else rf"{_format_number(lower)} \le ", rf" \le {_format_number(upper)}"


def _wrap(terms: list[tuple[str, int]], prefix: str, suffix: str) -> list[str]:
    lines: list[list[str]] = [[]]
    line_width = 0
    for text, width in terms or [("0", 1)]:
        if lines[-1] and line_width + width > _LINE_WIDTH:
            lines.append([r"\qquad {}"])
            line_width = 0
        lines[-1].append(text)
        line_width += width
    texts = [" ".join(line) for line in lines]
    texts[0] = prefix + texts[0].removeprefix("+ ")
    texts[-1] += suffix
    return texts


def _format_domains(writer: _Writer, model: BlockData) -> Iterator[str]:
    """Write one line for a component whose entries have the same domain, or else one for each entry."""
    variables = {id(v): v for v in model.component_data_objects(pyo.Var, active=True)} | writer.variables
    for _, group in groupby(variables.values(), lambda variable: id(variable.parent_component())):
        members = list(group)
        component = members[0].parent_component()
        is_uniform = len(members) == len(component) and len(set(map(get_domain, members))) == 1
        for variable in members[:1] if is_uniform else members:
            lower, upper, is_integer = get_domain(variable)
            left, right = (
                ("", r" \text{ free}") if (lower, upper) == (-inf, inf) else _format_sides(lower, upper)
            )
            symbol = (
                rf"\text{{{escape_text(component.name, _MAX_LABEL_LENGTH)}}}"
                if is_uniform
                else writer.format_variable(variable)[0]
            )
            yield left + symbol + right + r", \text{ integer}" * is_integer


def _format_section(title: str, entry: ComponentData, lines: Iterable[str]) -> list[str]:
    component = entry.parent_component()
    heading = rf"\paragraph{{{title}{escape_text(component.name, _MAX_LABEL_LENGTH)}}} \mbox{{}}"
    return [heading + escape_text(component.doc or ""), *_format_environments(lines)]


def _format_environments(lines: Iterable[str]) -> Iterator[str]:
    for batch in batched(lines, _LINES_PER_ENVIRONMENT, strict=False):
        yield "\\begin{align*}\n" + " \\\\\n".join(f"& {line}" for line in batch) + "\n\\end{align*}"
