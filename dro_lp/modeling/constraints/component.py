"""What `RobustConstraint` and `ChanceConstraint` share: calling the rule, indexing, and rebuilding."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import pyomo.core as pyo
from pyomo.core.base.block import BlockData

from dro_lp.core.errors import InputError, SolveError
from dro_lp.core.points import PointLayout
from dro_lp.core.validation import check_limit
from dro_lp.modeling.constraints.reformulations.rows import TracedRows, trace_rule
from dro_lp.modeling.constraints.relations import Expression, RawRule, Rule, call_rule
from dro_lp.modeling.constraints.staleness import Snapshot
from dro_lp.modeling.extension import ComponentSpecification
from dro_lp.modeling.losses import call_with_symbols, explain_symbolic_errors
from dro_lp.modeling.solve_hook import solve_and_certify
from dro_lp.solvers.config import SolverLike
from dro_lp.solvers.editing import build_minimization, fix_variables, restore_values, set_active
from dro_lp.solvers.hooks import declare_solve_hook
from dro_lp.solvers.session import Session

# Calls to a rule that cannot be traced on symbols.
MAX_RULE_CALLS = 1_000_000


class RuleReader:
    """Calls one rule for each member of an index. The members share the variables that stand for ξ."""

    def __init__(self, rule: Rule) -> None:
        if not callable(rule):
            raise InputError(f"Expected rule to be a function, such as lambda xi: xi <= m.x, got {rule!r}.")
        self._rule = rule
        self._symbols: dict[PointLayout, tuple[BlockData, object]] = {}

    def read(
        self, member: Hashable, layout: PointLayout | None, points: Callable[[], Sequence[object]] | None
    ) -> tuple[RawRule, TracedRows]:
        """Call the rule on symbols. If that fails on a finite set, call it at each of `points()`."""
        try:
            if layout is not None:
                symbols, xi = self._get_symbols(layout)
                with explain_symbolic_errors("rule"):
                    rule = RawRule(symbols, call_rule(self._rule, xi, member))
                return rule, trace_rule(rule)
        except Exception:
            # The rule may do anything with numbers. A real error recurs when it gets them.
            if points is None:
                raise
        assert points is not None
        check_limit("The calls to rule", len(values := points()), MAX_RULE_CALLS, "Write it affine in xi.")
        relations = [call_rule(self._rule, point, member) for point in values]
        rule = RawRule(self._get_symbols(PointLayout(1))[0], [], relations)
        return rule, trace_rule(rule)

    def _get_symbols(self, layout: PointLayout) -> tuple[BlockData, object]:
        if layout not in self._symbols:
            symbols = pyo.Block(concrete=True)
            self._symbols[layout] = symbols, call_with_symbols(symbols, "rule", lambda xi: xi, layout)
        return self._symbols[layout]


def get_member_argument(argument: object, member: Hashable, name: str) -> object:
    """Return `argument`, or its entry for `member` if it is a dict by member."""
    if member is None or not isinstance(argument, Mapping):
        return argument
    if member not in argument:
        raise InputError(f"Expected {name} to have an entry for each member, got none for {member!r}.")
    return argument[member]


class RuleBlock(pyo.Block):
    """The base class of both constraints."""

    def rebuild(self) -> None:
        """Bring the rows up to date for a plain Pyomo solver, after a change of radius, Params or bounds.

        `dro.solve` does this itself.

        Examples
        --------
        >>> service = dro.ChanceConstraint(dro.DivergenceBall([10, 20], 0), lambda xi: xi <= 38)
        >>> service.radius = 0.1
        >>> service.rebuild()
        """
        for block in self.values() if self.is_indexed() else [self]:
            block.constraint_specification.rebuild(block)


def check_is_member(block: BlockData) -> None:
    if block.is_indexed():
        raise InputError(f"{block.name} is indexed. Call the method on one member, as in {block.name}[k].")


class ConstraintSpecification(ComponentSpecification):
    """A rule, and the components that were derived from it.

    A reformulation may copy numbers, such as bounds for a big M. After they change, `dro.solve` rebuilds it.
    Until then the row `is_current` is infeasible, so that no other solver returns a wrong answer.
    """

    rule: RawRule

    @abstractmethod
    def add_reformulation(self, target: BlockData, block: BlockData, rows: TracedRows) -> list[Expression]:
        """Add the components for `block` to `target`, and return the expressions whose numbers they copy."""

    def attach_to(self, block: BlockData, rows: TracedRows) -> None:
        """Build the reformulation in `block`, and have every solve of its model certify it."""
        block.constraint_specification = self
        declare_solve_hook(block, solve_and_certify)
        self._build(block, block, rows)

    def _build(self, target: BlockData, block: BlockData, rows: TracedRows) -> None:
        existing = set(target.component_map())
        copied = self.add_reformulation(target, block, rows)
        if sum(map(len, rows)) > sum(1 for _ in self.rule.iterate_relations()):
            # The pieces of a maximum depend on the sign of its weight.
            copied += [relation.expression for relation in self.rule.iterate_relations()]
        self._snapshot = Snapshot(copied)
        self._snapshot.add_guard(target)
        self._component_names = [name for name in target.component_map() if name not in existing]

    def rebuild(self, block: BlockData) -> None:
        """Replace a stale reformulation. After an error the stale one remains."""
        if self._snapshot.is_stale():
            stale_names, replacement = self._component_names, pyo.Block(concrete=True)
            self._build(replacement, block, trace_rule(self.rule))
            for name in stale_names:
                block.del_component(name)
            block.transfer_attributes_from(replacement)

    def prepare_solve(self, block: BlockData) -> AbstractContextManager[object]:
        self.rebuild(block)
        return nullcontext()

    @contextmanager
    def solve_at_decisions(
        self, block: BlockData, solver: SolverLike, objective: Expression, ignored: Iterable[object] = ()
    ) -> Iterator[bool]:
        """Solve `block` alone at the current decisions, and yield whether it is feasible.

        The `ignored` constraints are left out. The block's variables get their values back on exit.
        """
        ignored = [*ignored, *([block.is_current] if block.component("is_current") is not None else ())]
        with restore_values(block):
            with fix_variables(self.rule.iterate_decisions()), set_active(ignored, False):
                try:
                    Session(build_minimization(objective, [block]), solver).solve()
                    is_feasible = True
                except SolveError as error:
                    if "infeasible" not in error.status:
                        raise
                    is_feasible = False
            yield is_feasible
