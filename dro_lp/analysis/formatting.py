"""Linear expressions and constraints as text."""

from collections.abc import Iterable
from math import inf


def format_linear_terms(terms: Iterable[tuple[float, str]], digits: int = 6) -> str:
    """Join (coefficient, name) pairs into a sum. An empty name marks a constant."""
    parts = []
    for coefficient, name in terms:
        magnitude = f"{abs(coefficient):.{digits}g}"
        parts += [
            "-" if coefficient < 0 else "+",
            name if magnitude == "1" and name else f"{magnitude} {name}".rstrip(),
        ]
    return " ".join(parts).removeprefix("+ ") or "0"


def format_relation(lower: float, body: str, upper: float, digits: int = 6) -> str:
    """Write `lower ≤ body ≤ upper` without its infinite sides."""
    left, right = f"{lower + 0.0:.{digits}g}", f"{upper + 0.0:.{digits}g}"
    if lower == upper or lower == -inf:
        return f"{body} {'=' if lower == upper else '≤'} {right}"
    return f"{body} ≥ {left}" if upper == inf else f"{left} ≤ {body} ≤ {right}"
