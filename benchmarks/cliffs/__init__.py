"""The features of the random-shape sweep. Each module here has a list `FEATURES`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

type Methods = Mapping[str, Callable[[], float]]


@dataclass(frozen=True)
class Feature:
    """`build(rng, **shape)` draws the data, and returns the ways to solve it. The first is our default.

    `dimensions` gives each size's range. `tolerance` is the relative difference allowed between the answers.
    """

    name: str
    dimensions: Mapping[str, tuple[int, int]]
    build: Callable[..., Methods]
    tolerance: float = 1e-6

    def draw_shape(self, rng: np.random.Generator) -> dict[str, int]:
        """Draw each size log-uniformly."""
        return {name: round(np.exp(rng.uniform(*np.log(bounds)))) for name, bounds in self.dimensions.items()}
