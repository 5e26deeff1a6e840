"""The solvers that are known by name, their native options, and which of them are installed."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib import import_module, metadata
from threading import RLock

from pyomo.common.log import LoggingIntercept
from pyomo.opt import SolverFactory

from dro_lp.core.errors import InputError
from dro_lp.core.report import Records
from dro_lp.solvers.capabilities import Feature
from dro_lp.solvers.options import Options, PyomoSolver

_pyomo_lock = RLock()


@dataclass(frozen=True)
class Traits:
    """A solver's features, and its native options for a time limit, a zero gap and strict integrality.

    Without a `time_option`, Pyomo's own `timelimit` reaches the solver.
    """

    features: Feature
    time_option: str | None = None
    exact_options: Options = field(default_factory=dict)
    strict_options: Options = field(default_factory=dict)
    gives_duals: bool = True
    gives_upper_bound: bool = True


_QUADRATIC = Feature.INTEGER | Feature.SOS | Feature.QUADRATIC_OBJECTIVE | Feature.QUADRATIC_CONSTRAINT
_SCIP = Traits(
    _QUADRATIC | Feature.NONLINEAR, "limits/time", {}, {"numerics/feastol": 1e-9}, gives_duals=False
)
_TRAITS = {
    "highs": Traits(
        Feature.INTEGER,
        "time_limit",
        {"mip_rel_gap": 0.0, "mip_abs_gap": 0.0},
        {"mip_feasibility_tolerance": 1e-10},
    ),
    # With its presolver on, GLPK does not say why it found no optimum.
    "glpk": Traits(Feature.INTEGER, None, {"nopresol": ""}),
    # Its preprocessing cuts off the optimum of some small MILPs, which no residual shows. The bound
    # of a maximisation comes back with either sign.
    "cbc": Traits(
        Feature.INTEGER | Feature.SOS,
        None,
        {"preprocess": "off"},
        {"integerTolerance": 1e-10},
        gives_upper_bound=False,
    ),
    # It holds the interpreter's lock, so Pyomo cannot drain its log, and a long log blocks it for ever.
    "scip_direct": replace(_SCIP, exact_options={"display/verblevel": 0}),
    "scip": _SCIP,
    "ipopt": Traits(Feature.NONLINEAR, "max_wall_time", {"bound_relax_factor": 0.0}),
    "gurobi": Traits(_QUADRATIC, "TimeLimit", {"MIPGap": 0.0}, {"IntFeasTol": 1e-9}),
    "cplex": Traits(
        _QUADRATIC, "timelimit", {"mip_tolerances_mipgap": 0.0}, {"mip_tolerances_integrality": 0.0}
    ),
    "xpress": Traits(_QUADRATIC, "timelimit", {"miprelstop": 0.0}, {"miptol": 1e-9}),
}
_UNKNOWN = Traits(Feature.INTEGER | Feature.SOS | Feature.NONLINEAR)
_LISTED = ("highs", "glpk", "cbc", "scip_direct", "scip", "ipopt", "gurobi_direct", "cplex_direct", "xpress")


def get_traits(solver: PyomoSolver) -> Traits:
    """Pyomo has several interfaces to each solver, and each has the solver's name in its module's name."""
    modules = " ".join(solver_type.__module__ for solver_type in type(solver).__mro__).lower()
    return next((traits for name, traits in _TRAITS.items() if name in modules), _UNKNOWN)


@contextmanager
def lock_pyomo() -> Iterator[None]:
    """Pyomo's solvers and writers log and warn, and share temporary files and streams between threads."""
    with _pyomo_lock:
        # Xpress loads its own older libssl, after which the ssl module could not be imported.
        import_module("ssl")
        import_module("pyomo.environ")  # registers them
        with LoggingIntercept(io.StringIO(), "pyomo"), warnings.catch_warnings(action="ignore"):
            yield


def _create_if_installed(name: str) -> PyomoSolver | None:
    with lock_pyomo():
        solver = SolverFactory(name)
        return solver if solver.available(exception_flag=False) else None


def find_solver(solver: object) -> PyomoSolver:
    """Return the Pyomo solver that a name or an object stands for."""
    if isinstance(solver, str):
        found = _create_if_installed(solver.lower()) if solver.strip() else None
    elif isinstance(solver, PyomoSolver):
        with lock_pyomo():
            found = solver if solver.available(exception_flag=False) else None
    else:
        raise InputError(
            "Expected solver to be a name or an object from pyomo.environ.SolverFactory, "
            f"got {type(solver).__module__}.{type(solver).__name__}.".replace("builtins.", "")
        )
    if found is None:
        installed = ", ".join(row["name"] for row in installed_solvers())
        raise InputError(
            f"The solver {get_solver_name(solver)!r} is not installed. Choose one of: {installed}."
        )
    return found


def get_solver_name(solver: object) -> str:
    return solver if isinstance(solver, str) else str(getattr(solver, "name", None) or type(solver).__name__)


def installed_solvers() -> Records:
    """List the well-known solvers that `solver=` can name. Any other Pyomo solver works too.

    Returns
    -------
    Records
        One row for each solver, with the columns "name", "version", "takes" and "gives duals".

    Examples
    --------
    >>> [row["name"] for row in dro.installed_solvers()][:2]
    ['highs', 'clarabel']
    """
    rows = []
    for name in _LISTED:
        if (solver := _create_if_installed(name)) is not None:
            with lock_pyomo():
                version = ".".join(map(str, (solver.version() or ())[:3]))
            traits = get_traits(solver)
            rows.append((name, version, _describe_features(traits.features), traits.gives_duals))
    rows.insert(1, ("clarabel", metadata.version("clarabel"), _describe_features(Feature(0)), True))
    return Records(("name", "version", "takes", "gives duals"), rows)


def _describe_features(features: Feature) -> str:
    names = ["LP", *["MILP"] * (Feature.INTEGER in features), *["SOS"] * (Feature.SOS in features)]
    quadratic = "quadratic" if Feature.QUADRATIC_CONSTRAINT in features else "convex quadratic"
    return ", ".join([*names, "nonlinear" if Feature.NONLINEAR in features else quadratic])
