"""Conversions from an option's text to the value that the library takes."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click

type Bins = float | list[float]


def parse_number(text: str) -> int | float | None:
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return None


def parse_radius(text: str) -> float | Path:
    number = parse_number(text)
    return Path(text) if number is None else number


def parse_metric(text: str) -> str | Path:
    """An identifier such as cityblock is a name, unless a file has that name."""
    return text if text.isidentifier() and not os.path.isfile(text) else Path(text)


def parse_policy(text: str) -> str | Path:
    return text if text == "logged" else Path(text)


def parse_reward_range(text: str) -> str | tuple[float, ...]:
    return text if text == "logged" else tuple(_parse_numbers(text, "LOW,HIGH or logged", count=2))


def parse_bins(_context: object, _option: object, texts: Sequence[str]) -> Bins | dict[str, Bins] | None:
    """One number is a count of bins. A single edge is written with a trailing comma."""
    bins: dict[str, Bins] = {}
    for column, _, text in (text.rpartition("=") for text in texts):
        numbers = _parse_numbers(text.removesuffix(","), "a number of bins, or edges such as 10,20,50")
        if column in bins or (not column and len(texts) > 1):
            raise click.BadParameter("give it once for each column, as COLUMN=10,20,50.")
        bins[column] = numbers if "," in text else numbers[0]
    return bins.get("", bins or None)


def parse_options(_context: object, _option: object, texts: Sequence[str]) -> dict[str, float | str] | None:
    options: dict[str, float | str] = {}
    for name, equals, text in (text.partition("=") for text in texts):
        if not (name and equals):
            raise click.BadParameter(f"expected NAME=VALUE, got {name + equals + text!r}.")
        number = parse_number(text)
        options[name] = {"true": True, "false": False}.get(text.lower(), text) if number is None else number
    return options or None


def _parse_numbers(text: str, expected: str, count: int | None = None) -> list[float]:
    numbers = [parse_number(token) for token in text.split(",")]
    if None in numbers or count not in (None, len(numbers)):
        raise click.BadParameter(f"expected {expected}, got {text!r}.")
    return [number for number in numbers if number is not None]
