"""The interface of an ambiguity set, and of the methods that maximise an expectation over it."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Literal, Protocol, runtime_checkable

from dro_lp.ambiguity.certificate import SetCertificate
from dro_lp.core.arrays import Floats, Ints
from dro_lp.core.points import PointLayout
from dro_lp.solvers.config import SolverConfig
from dro_lp.transport.plan import Optimum

if TYPE_CHECKING:
    from pyomo.core import Block, ConcreteModel, NumericValue

type Sense = Literal["max", "min"]
# A number or a linear Pyomo expression for each support point.
type Losses = Sequence[float | NumericValue]


class ExpectationMethods(Protocol):
    """Three ways to compute `max E[loss]` over one set. Only the LP methods import Pyomo."""

    # Whether the closed form is an iteration that can fail on a valid problem, which the LP then solves.
    can_stall: bool = False

    @property
    def support_indices(self) -> Ints | slice:
        """The support points that can have positive probability."""

    @property
    def is_lp_fast(self) -> bool:
        """Whether `verify()` should solve the LPs."""

    def solve_closed_form(self, loss: Floats) -> Optimum: ...

    def solve_primal(self, loss: Floats, config: SolverConfig) -> Optimum: ...

    def solve_dual(self, loss: Floats, config: SolverConfig) -> Optimum: ...

    def build_primal(self, loss: Floats, sense: Sense) -> ConcreteModel: ...

    def add_dual(self, block: Block, losses: Losses, lazy: bool) -> NumericValue:
        """Add the dual to `block`, and return an expression whose minimum is `max E[loss]`."""


@runtime_checkable
class AmbiguitySet(Protocol):
    """A set of distributions: `WassersteinBall`, `DivergenceBall` or `MomentSet`.

    Examples
    --------
    >>> isinstance(dro.DivergenceBall([0, 1], radius=0.1), dro.AmbiguitySet)
    True
    """

    @property
    def size(self) -> int | None:
        """The number of support points; None for a continuous support."""

    @property
    def points(self) -> Floats | None:
        """The support points, of shape `(size, d)`, if they have coordinates."""

    @property
    def layout(self) -> PointLayout | None:
        """The form in which a user's function receives a point."""

    @property
    def point_index(self) -> Sequence[Hashable] | None:
        """The pandas index of the support points, to which a Series of losses is aligned."""

    @property
    def radius(self) -> float | None:
        """The radius; None for a set that is not a ball."""

    def create_methods(self) -> ExpectationMethods:
        """Return the methods for this set. Raises `InputError` for a continuous support."""

    def certify_optimum(self, loss: Floats, optimum: Optimum) -> SetCertificate:
        """Check membership and evaluate the dual function from the raw inputs, without the methods' code."""
