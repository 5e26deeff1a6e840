"""Bus engines: what would it cost to replace every engine at 300,000 miles?

Rust (1987) published the monthly records of the Madison bus depot. The state s is an engine's mileage, in
bins of 25,000, and each month the depot keeps the engine or replaces it. A month costs c(s, a), and wear
P(s' | s, a) is known only from the records. The value of a policy π is its discounted cost per month,

    R(P) = (1 − γ) E Σ_t γ^t c(s_t, π(s_t)),     γ = 0.999, from a new engine.

The interval is the least and the greatest R(P) over a Wasserstein ball around each state's logged wear,
with radii that give 95% confidence. Each bound is one LP, which HiGHS solves and a certificate checks.
The naive answer is the estimate alone, which treats the logged frequencies as exact.
"""

from pathlib import Path

import dro_lp as dro

DATA = Path(__file__).parent / "data"
MILES = 25_000


def build_evaluation(log, policy, **arguments):
    known = {"costs": DATA / "bus_costs.csv", "possible": DATA / "bus_possible.csv", "initial": {0: 1}}
    return dro.OffPolicyEvaluation(log, policy, discount=0.999, **known | arguments)


def replace_from(first):
    return lambda state: "replace" if state >= first else "keep"


def print_interval(name, result):
    print(f"{name:<26}{result.lower:10.6f}{result.estimate:10.6f}{result.upper:10.6f}")


def main():
    log = dro.read_log(DATA / "bus_engines.csv")
    problem = build_evaluation(log, replace_from(12))
    by_lp, by_fixed_point = problem.solve("lp"), problem.solve("fixed_point")
    gap = max(abs(by_lp.lower - by_fixed_point.lower), abs(by_lp.upper - by_fixed_point.upper))
    print(f"{log.rows:,.0f} months of {log.starts.sum():.0f} buses. Replace at {12 * MILES:,} miles?\n")
    print(f"{'monthly cost, 95% interval':<26}{'lower':>10}{'estimate':>10}{'upper':>10}")
    print_interval("by LP (HiGHS)", by_lp)
    print_interval("by fixed point", by_fixed_point)
    print(f"The two methods differ by {gap:.0e}.\n")

    sooner = problem.compare(replace_from(8))
    print_interval(f"minus that at {8 * MILES:,} miles", sooner)
    print(f"Verdict on {12 * MILES:,} against {8 * MILES:,} miles: {sooner.verdict}.")
    return by_lp, by_fixed_point, sooner


if __name__ == "__main__":
    main()
