"""The one check that a solver or a file format can represent every active component of a model."""

from collections.abc import Iterator
from enum import Flag, auto

import numpy as np
from pyomo.core import Objective, SOSConstraint
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ComponentData
from pyomo.core.expr.visitor import identify_variables

from dro_lp.core.errors import InputError
from dro_lp.solvers.compiler import CompiledModel, Compiler


class Feature(Flag):
    """What a model can have beyond a linear objective and linear constraints in continuous variables."""

    INTEGER = auto()
    SOS = auto()
    CONVEX_QUADRATIC = auto()
    QUADRATIC_OBJECTIVE = auto()
    QUADRATIC_CONSTRAINT = auto()
    NONLINEAR = auto()


# By the name of the component's type, so that these packages are not imported.
_TRANSFORMATIONS = {
    "Disjunct": "gdp.bigm",
    "Disjunction": "gdp.bigm",
    "LogicalConstraint": "core.logical_to_linear",
    "Complementarity": "mpec.simple_disjunction",
    "Arc": "network.expand_arcs",
    "DerivativeVar": "dae.finite_difference",
}


def check_capabilities(
    model: BlockData, supported: Feature, target: str, compiled: CompiledModel | None = None
) -> None:
    """Raise `InputError` if `target`, which has the features `supported`, would drop a part of `model`."""
    compiled = compiled or Compiler(model).compile()
    for component, sufficient, description, remedy in _list_requirements(compiled, supported):
        if not sufficient & supported:
            raise InputError(f"{component.name} {description}, which {target} does not support. {remedy}")


def _list_requirements(
    compiled: CompiledModel, supported: Feature
) -> Iterator[tuple[ComponentData, Feature, str, str]]:
    """Yield components, each with the features of which it needs one, its description and the remedy."""
    for component in compiled.special:
        type_name = component.ctype.__name__
        if component.ctype is SOSConstraint:
            remedy = 'Model it with binary variables, or use solver="cbc".'
            yield component, Feature.SOS, "is an SOS constraint", remedy
        elif transformation := _TRANSFORMATIONS.get(type_name):
            remedy = f'Call pyo.TransformationFactory("{transformation}").apply_to(model) first.'
            yield component, Feature(0), f"is an untransformed {type_name}", remedy
        else:
            remedy = "Transform it to constraints, or deactivate it."
            yield component, Feature(0), f"is of the type {type_name}", remedy
    convex = {id(constraint) for constraint, _ in compiled.cones}
    for component in compiled.nonlinear:
        is_objective, sufficient = component.ctype is Objective, Feature.NONLINEAR
        if compiled.has_convex_objective if is_objective else id(component) in convex:
            sufficient |= Feature.CONVEX_QUADRATIC
        if Feature.CONVEX_QUADRATIC in sufficient or component.expr.polynomial_degree() in (0, 1, 2):
            sufficient |= Feature.QUADRATIC_OBJECTIVE if is_objective else Feature.QUADRATIC_CONSTRAINT
        description = "is not linear" + " or convex quadratic" * (Feature.CONVEX_QUADRATIC in supported)
        remedy = 'Reformulate it, or use a solver such as solver="scip_direct".'
        yield component, sufficient, description, remedy
    if Feature.INTEGER not in supported:
        variables = [compiled.variables[column] for column in np.flatnonzero(compiled.program.integer)[:1]]
        for component in compiled.nonlinear:
            variables += identify_variables(component.expr, include_fixed=False)
        for variable in variables:
            if not variable.is_continuous():
                remedy = 'Use solver="highs" or "scip_direct", or apply "core.relax_integer_vars".'
                yield variable, Feature.INTEGER, "is an integer variable", remedy
