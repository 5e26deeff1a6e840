"""The default confidence interval, from a small log and from a large one.

The small log is FrozenLake at discount 0.99: 50 episodes of up to 100 steps, logged by the best policy with
40% random actions. Its time runs from a data frame of the rows to the certified 95% interval, specification
tests included. The model bootstrap is a NumPy one with 200 resamples; docs/coverage.md shows how often each
covers. The large log has 2 million rows of a random model with 30 states.
"""

from collections.abc import Iterator
from functools import partial

import dro_lp as dro
from benchmarks.coverage.peers import bootstrap_model
from benchmarks.coverage.problems import PROBLEMS
from benchmarks.timing import Row, agree, at_most, best_time, faster


def solve_frame(frame, problem, method="auto"):
    options = {"reward_range": problem.mdp.reward_range}
    return dro.OffPolicyEvaluation(dro.read_log(frame), problem.target, problem.discount, **options).solve(
        method
    )


def run() -> Iterator[Row]:
    lake = PROBLEMS["lake"]()
    rows = lake.sample(50, 0)
    default_time, default = best_time(partial(solve_frame, rows.to_frame(), lake))
    bootstrap_time, _ = best_time(partial(bootstrap_model, lake, rows, 0))
    yield faster("50 episodes", default_time, "the bootstrap, from arrays", bootstrap_time)
    lp_time, by_lp = best_time(partial(solve_frame, rows.to_frame(), lake, "lp"))
    agree(by_lp.upper, default.upper)
    yield at_most("the same by LP", lp_time, "by fixed point", default_time)

    model = PROBLEMS["random_model"]()
    frame = model.sample(20_000, 0).to_frame()
    total_time, _ = best_time(partial(solve_frame, frame, model))
    read_time, _ = best_time(partial(dro.read_log, frame))
    yield at_most("2 million rows, with the tests", total_time, "reading them", read_time)
    small, large = (
        best_time(partial(lake.mdp.simulate, lake.behavior, x, 100))[0] for x in (10_000, 100_000)
    )
    yield at_most("simulating 100,000 episodes", large, "10,000", small)
