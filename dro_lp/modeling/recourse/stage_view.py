"""`stage[k]` and `stage_cost[k]` of a decomposed block: read-only copies of its template."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import pyomo.core as pyo
from pyomo.core.base.block import BlockData

from dro_lp.core.errors import InputError
from dro_lp.modeling.recourse.stage import solve_stages
from dro_lp.modeling.recourse.template import NotDecomposableError, compile_template, set_scenario
from dro_lp.modeling.specification import find_external_variables
from dro_lp.solvers.editing import fix_variables


class StageView(Mapping[int, BlockData]):
    """Copies the template on the first access to point k, and solves that copy on every access."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, template: BlockData) -> None:
        self._template, self._copies = template, dict[int, BlockData]()

    def __getstate__(self) -> dict[str, object]:
        return {"_template": self._template, "_copies": {}}

    def __getitem__(self, k: int) -> BlockData:
        if k not in range(len(self)):
            raise KeyError(k)
        block = self._template.parent_block()
        if k not in self._copies:
            self._copies[k] = self._template.clone()
            set_scenario(self._copies[k], block.specification.ambiguity.points[k])
            for variable in self._copies[k].component_data_objects(pyo.Var):
                variable.value = variable.value if variable.fixed else None
        stage, decisions = self._copies[k], block.specification.get_decisions(block)
        if all(decision.value is not None for decision in decisions):
            with fix_variables(decisions):
                solve_stages([stage], stage.cost, "highs")
        return stage

    def __len__(self) -> int:
        return self._template.parent_block().specification.ambiguity.size

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def check_unmodified(self) -> None:
        """Raise if a copy was edited or the model uses its variables, which the cuts would ignore."""
        if not self._copies:
            return
        block = self._template.parent_block()
        decisions = block.specification.get_decisions(block)
        expected = compile_template(self._template, decisions)[0]
        rows = block.model().component_data_objects((pyo.Constraint, pyo.Objective))
        models = {id(var.model()) for var in find_external_variables(block, [row.expr for row in rows])}
        for k, stage in self._copies.items():
            is_cost_free = not stage.cost.fixed and stage.cost.bounds == (None, None)
            with suppress(NotDecomposableError):
                is_same = stage.active and compile_template(stage, decisions)[0].has_same_data(expected)
                if is_same and is_cost_free and id(stage) not in models:
                    continue
            raise InputError(
                f"{block.name}.stage[{k}] was edited or is used in the model, but it is a read-only copy, "
                'because the block is decomposed. Build the block with form="textbook".'
            )


class StageCostView(StageView):
    def __getitem__(self, k: int) -> pyo.Var:
        return self._template.parent_block().stage[k].cost
