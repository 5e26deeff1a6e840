"""Sampling the arguments of a model builder, and shrinking arguments at which it fails."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from dro_lp.core import validation
from dro_lp.core.arrays import Floats
from dro_lp.core.errors import InputError

type ParameterRange = tuple[ArrayLike, ArrayLike] | Sequence[object]
type Arguments = dict[str, object]

_MAX_SHRINK_ATTEMPTS = 15
_BISECTION_STEPS = 5
_SIGNIFICANT_DIGITS = 3


@dataclass(frozen=True, eq=False)
class _Interval:
    """Real numbers, or arrays of them, between two bounds."""

    low: Floats
    high: Floats

    def get_extremes(self) -> list[object]:
        return [self._convert(self.low), self._convert(self.high)]

    def sample(self, generator: np.random.Generator) -> object:
        """Draw an array uniformly. Draw a scalar uniformly, log-uniformly or from the two ends."""
        fraction = generator.random(self.low.shape)
        if not self.low.ndim:
            fraction = generator.choice([fraction, 1000**-fraction, fraction.round()], p=[0.5, 0.3, 0.2])
        return self._round(self.low + fraction * (self.high - self.low), _SIGNIFICANT_DIGITS)

    def shrink(self, value: object, fails: Callable[[object], bool]) -> object:
        """Return a failing value that is nearer to zero and has fewer digits."""
        current, target = np.array(value, float), np.clip(0, self.low, self.high)
        if (current == target).all() or fails(self._convert(target)):
            return self._convert(target)
        if current.ndim:
            for index in islice(zip(*np.nonzero(current != target), strict=True), _MAX_SHRINK_ATTEMPTS):
                trial = current.copy()
                trial[index] = target[index]
                current = trial if fails(trial) else current
        else:
            for _ in range(_BISECTION_STEPS):
                middle = np.array(self._round((current + target) / 2, 2))
                current, target = (middle, target) if fails(self._convert(middle)) else (current, middle)
        rounded = self._round(current, 1)
        return rounded if np.any(rounded != current) and fails(rounded) else self._convert(current)

    def _round(self, value: Floats, digits: int) -> object:
        """Round the distance from the value nearest to zero, which keeps a narrow range distinct."""
        origin = np.clip(0, self.low, self.high)
        offset = np.vectorize(lambda number: float(f"{number:.{digits}g}"), otypes=[float])(value - origin)
        return self._convert(np.clip(origin + offset, self.low, self.high))

    @staticmethod
    def _convert(value: Floats) -> object:
        return value.copy() if value.ndim else float(value)


@dataclass(frozen=True, eq=False)
class _Choices:
    """A list of values, simplest first."""

    values: Sequence[object]

    def get_extremes(self) -> list[object]:
        return [self.values[0], self.values[-1]]

    def sample(self, generator: np.random.Generator) -> object:
        return self.values[int(generator.integers(len(self.values)))]

    def shrink(self, value: object, fails: Callable[[object], bool]) -> object:
        for choice in islice(self.values, _MAX_SHRINK_ATTEMPTS):
            if choice is value or fails(choice):
                return choice
        return value


class ParameterSpace:
    """A tuple `(low, high)` is an interval, and a list or a range is a set of choices."""

    def __init__(self, parameters: Mapping[str, ParameterRange]) -> None:
        if not isinstance(parameters, Mapping):
            raise InputError(
                f"Expected parameters to be a dict such as {{'radius': (0, 50)}}, got {parameters!r}."
            )
        self._ranges = {name: _parse_range(name, values) for name, values in parameters.items()}

    def generate(self, count: int, seed: int) -> Iterator[Arguments]:
        """Yield every combination if there are at most `count`, or else the extremes and random samples."""
        ranges = list(self._ranges.values())
        choices = [values.values for values in ranges if isinstance(values, _Choices)]
        if len(choices) == len(ranges) and prod(map(len, choices)) <= count:
            yield from (dict(zip(self._ranges, values, strict=True)) for values in product(*choices))
            return
        generator = np.random.default_rng(seed)
        for end in range(min(count, 2)):
            yield {name: values.get_extremes()[end] for name, values in self._ranges.items()}
        for _ in range(count - 2):
            yield {name: values.sample(generator) for name, values in self._ranges.items()}

    def shrink(self, arguments: Arguments, fails: Callable[[Arguments], bool]) -> Arguments:
        """Simplify one argument after another, choices first, while `fails` stays true."""
        arguments = dict(arguments)
        for name in sorted(self._ranges, key=lambda name: isinstance(self._ranges[name], _Interval)):

            def fails_with(value: object, name: str = name) -> bool:
                return fails({**arguments, name: value})

            arguments[name] = self._ranges[name].shrink(arguments[name], fails_with)
        return arguments


def _parse_range(name: str, values: ParameterRange) -> _Interval | _Choices:
    if isinstance(values, tuple) and len(values) == 2:
        low, high = np.broadcast_arrays(
            *(validation.validate_array(f"parameters[{name!r}]", end) for end in values)
        )
        if (low > high).any():
            raise InputError(f"Expected low <= high in parameters[{name!r}], got {values!r}.")
        return _Interval(low, high)
    if isinstance(values, list | range | np.ndarray) and len(values):
        return _Choices(list(values))
    raise InputError(
        f"Expected parameters[{name!r}] to be a tuple (low, high) or a nonempty list of values, got "
        f"{values!r}."
    )


def select_accepted_names(
    builder: Callable[..., object], names: Sequence[str], description: str
) -> list[str]:
    """Return the `names` that `builder` takes as keywords. It must need no other argument."""
    if not callable(builder):
        raise InputError(
            f"Expected {description} to be a function that returns a Pyomo model, got "
            f"{type(builder).__name__}."
        )
    signature = inspect.signature(builder)
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())
    accepted = [name for name in names if takes_all or name in signature.parameters]
    try:
        signature.bind(**dict.fromkeys(accepted))
    except TypeError as error:
        raise InputError(f"Cannot call {description} with keywords from {list(names)}: {error}.") from None
    return accepted
