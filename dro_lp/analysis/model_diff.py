"""The differences between two versions of a model, by component name."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyomo.core as pyo
from pyomo.core.base.block import BlockData
from pyomo.core.base.component import ComponentData
from pyomo.core.expr import expression_to_string
from pyomo.core.expr.numvalue import NumericValue
from pyomo.repn import generate_standard_repn

from dro_lp.analysis.backend import check_model, get_domain
from dro_lp.analysis.formatting import format_relation
from dro_lp.core.report import Records, Report
from dro_lp.solvers.capabilities import Feature, check_capabilities

type Attributes = dict[str, float | str | None]

_MAX_DISPLAYED_ROWS = 40
_MAX_TEXT_LENGTH = 70
_COEFFICIENT = "coefficient of "


@dataclass(frozen=True, repr=False)
class ModelDifference(Report):
    """The result of `diff_models`. It is true if there is any change.

    Attributes
    ----------
    changes : Records
        The columns are "kind", "name", "change", "before" and "after".
    """

    changes: Records

    def __bool__(self) -> bool:
        return len(self.changes) > 0

    def sections(self) -> Sequence[str | Records]:
        return self.changes.truncate(_MAX_DISPLAYED_ROWS) if self else ["No differences."]


def diff_models(before: BlockData, after: BlockData) -> ModelDifference:
    """List the variables, constraints, objectives and mutable parameters that differ.

    Components are matched by name, and their numbers are compared exactly. A deactivated component
    counts as absent. To ask whether the changes matter, use `check_equivalence`.

    Parameters
    ----------
    before, after : ConcreteModel

    Returns
    -------
    ModelDifference

    Examples
    --------
    >>> import pyomo.environ as pyo
    >>> before = pyo.ConcreteModel()
    >>> before.x = pyo.Var()
    >>> before.limit = pyo.Constraint(expr=2 * before.x <= 10)
    >>> after = before.clone()
    >>> after.limit.set_value(3 * after.x <= 10)
    >>> dro.diff_models(before, after).changes.rows
    [('constraint', 'limit', 'coefficient of x', 2.0, 3.0)]
    """
    old, new = _read_components(before), _read_components(after)
    changes: list[tuple[object, ...]] = []
    for key in {**old, **new}:
        if key not in new:
            changes.append((*key, "removed", _summarize(*old[key]), None))
        elif key not in old:
            changes.append((*key, "added", None, _summarize(*new[key])))
        else:
            changes += [(*key, *change) for change in _compare_attributes(old[key][1], new[key][1])]
    return ModelDifference(Records(("kind", "name", "change", "before", "after"), changes))


def _compare_attributes(old: Attributes, new: Attributes) -> Iterator[tuple[object, ...]]:
    for name in {**old, **new}:
        default = 0.0 if name.startswith(_COEFFICIENT) else None
        values = old.get(name, default), new.get(name, default)
        if values[0] != values[1] and repr(values[0]) != repr(values[1]):  # NaN equals NaN here.
            yield name, *values


def _read_components(model: BlockData) -> dict[tuple[str, str], tuple[ComponentData, Attributes]]:
    check_model(model)
    check_capabilities(model, ~Feature(0), "diff_models")
    prefix, names = "" if model.parent_block() is None else f"{model.name}.", dict[int, str]()

    def get_name(component: ComponentData) -> str:
        if id(component) not in names:
            names[id(component)] = component.name.removeprefix(prefix)
        return names[id(component)]

    def read_terms(expression: NumericValue) -> tuple[Attributes, float]:
        terms = generate_standard_repn(expression)
        products = ["*".join(sorted(map(get_name, pair))) for pair in terms.quadratic_vars]
        labels = [*map(get_name, terms.linear_vars), *products]
        numbers = (*terms.linear_coefs, *terms.quadratic_coefs)
        attributes: Attributes = {
            _COEFFICIENT + label: float(number) for label, number in zip(labels, numbers, strict=True)
        }
        if terms.nonlinear_expr is not None:
            attributes["nonlinear part"] = expression_to_string(terms.nonlinear_expr)
        return attributes, float(terms.constant)

    components: dict[tuple[str, str], tuple[ComponentData, Attributes]] = {}
    for parameter in model.component_objects(pyo.Param, active=True):
        for entry in parameter.values() if parameter.mutable else ():
            components["parameter", get_name(entry)] = entry, {"value": entry(exception=False)}
    for variable in model.component_data_objects(pyo.Var, active=True):
        lower, upper, is_integer = get_domain(variable)
        domain = "fixed" if variable.fixed else "integer" if is_integer else "continuous"
        components["variable", get_name(variable)] = (
            variable,
            {"domain": domain, "lower bound": lower, "upper bound": upper},
        )
    for objective in model.component_data_objects(pyo.Objective, active=True):
        terms, constant = read_terms(objective.expr)
        sense = "minimise" if objective.is_minimizing() else "maximise"
        components["objective", get_name(objective)] = (
            objective,
            {"sense": sense, **terms, "constant": constant},
        )
    for row in model.component_data_objects(pyo.Constraint, active=True):
        terms, constant = read_terms(row.body)
        sides = {"lower bound": row.lb, "upper bound": row.ub}
        components["constraint", get_name(row)] = (
            row,
            terms | {k: None if b is None else b - constant for k, b in sides.items()},
        )
    for sos in model.component_data_objects(pyo.SOSConstraint, active=True):
        weights = {f"weight of {get_name(variable)}": weight for variable, weight in sos.get_items()}
        components["SOS", get_name(sos)] = sos, {"level": sos.level, **weights}
    return components


def _summarize(component: ComponentData, attributes: Attributes) -> str:
    if component.ctype is pyo.Var:
        lower, upper, _ = get_domain(component)
        return format_relation(lower, str(attributes["domain"]), upper)
    if component.ctype in (pyo.Constraint, pyo.Objective):
        text = " ".join(str(component.expr).split())
    else:
        text = ", ".join(f"{name} {value}" for name, value in attributes.items())
    return text if len(text) <= _MAX_TEXT_LENGTH else f"{text[:_MAX_TEXT_LENGTH]}…"
