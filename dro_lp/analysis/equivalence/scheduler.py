"""Running all methods on both directions of an equivalence, in turns.

No method is the fastest on every model. The next step is always that of the method with the least
total estimated cost, so the work is within a constant factor of the best method's, and the result
does not depend on the speed of the machine.
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from dro_lp.analysis.equivalence import enumeration, proofs, substitution
from dro_lp.analysis.equivalence.cones import InconclusiveError, Steps
from dro_lp.analysis.equivalence.containment import Containment
from dro_lp.analysis.equivalence.oracles import EmptySetError
from dro_lp.analysis.equivalence.result import TIMED_OUT
from dro_lp.core.errors import SolveError, TerminationStatus

_METHODS: dict[str, Callable[[Containment], Steps[str | None]]] = {
    "elimination": proofs.prove_by_elimination,
    "matching auxiliaries": proofs.prove_by_matching_auxiliaries,
    "substitution": substitution.prove_by_substitution,
    "counterexample search": enumeration.search_counterexample,
    "vertex enumeration": enumeration.prove_by_vertices,
    "integer enumeration": enumeration.prove_by_integer_enumeration,
    "affine map": proofs.prove_by_affine_map,
}
# The first three methods, which match rows, do this much work before the others start.
_HEAD_START = 50


@dataclass
class Outcome:
    """The state of one containment: its proof if it has one, and how each method ended."""

    proof: str | None = None
    attempts: dict[str, str] = field(default_factory=dict)
    last_method: str = ""


def run_methods(containments: Sequence[Containment], outcomes: Sequence[Outcome]) -> None:
    """Update `outcomes` until all are proved, no method is left, or the deadline passes.

    The exception that a containment's `refute` raises for a counterexample propagates.
    """
    queue = [
        (float(_HEAD_START * (rank > 2)), rank, index, name, method(containment))
        for rank, (name, method) in enumerate(_METHODS.items())
        for index, containment in enumerate(containments)
    ]
    while queue:
        cost, rank, index, name, steps = heapq.heappop(queue)
        outcome = outcomes[index]
        if outcome.proof is not None:
            continue
        outcome.last_method = name
        try:
            containments[index].deadline.get_remaining_seconds()
            heapq.heappush(queue, (cost + next(steps), rank, index, name, steps))
            outcome.attempts[name] = TIMED_OUT
        except StopIteration as stop:
            outcome.proof = stop.value
            outcome.attempts.pop(name, None)
        except EmptySetError:
            outcome.proof = "infeasibility"
        except InconclusiveError as reason:
            outcome.attempts[name] = str(reason)
        except SolveError as error:
            if error.status is TerminationStatus.LIMIT:
                outcome.attempts[name] = TIMED_OUT
                return
            outcome.attempts[name] = str(error)
