"""The Stein discrepancy.

Standard normal samples, timed from the samples to the value, the spanner included. No Python package has it,
so the comparison is with our own LP, by HiGHS.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

import dro_lp as dro
from benchmarks.timing import Row, agree, at_most, best_time, faster


def compute_discrepancy(count, dimension, method="auto"):
    samples = np.random.default_rng(count).standard_normal((count, dimension))
    return dro.SteinDiscrepancy(samples, -samples).solve(method).value


def run() -> Iterator[Row]:
    compute_discrepancy(10, 2), compute_discrepancy(200, 1)  # so that no time includes an import
    for count, dimension in (3_000, 1), (1_000, 2):
        job = f"{count:,} × {dimension}"
        (small, _), (large, value) = (
            best_time(partial(compute_discrepancy, n, dimension), 3) for n in (count // 10, count)
        )
        theirs, answer = best_time(partial(compute_discrepancy, count, dimension, "lp"), 1)
        agree(value, answer)
        yield faster(job, large, "the LP", theirs)
        yield at_most(job, large, "a tenth of the samples", small)
