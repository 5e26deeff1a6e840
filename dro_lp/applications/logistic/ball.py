"""A Wasserstein ball around labelled samples."""

from dataclasses import dataclass

from dro_lp.core.arrays import Floats, freeze_arrays


@dataclass(frozen=True, eq=False)
class LabelledBall:
    """`signed_features[i]` is sample i's features times its label ±1, so its margin is that row times β.

    β holds `feature_count` coefficients, then the intercept if there is one, whose feature is 1.
    The coefficients are measured in `dual_norm`. `flip_cost` is None where no label can change.
    """

    signed_features: Floats
    weights: Floats
    feature_count: int
    radius: float
    flip_cost: float | None
    dual_norm: float

    def __post_init__(self) -> None:
        freeze_arrays(self)
