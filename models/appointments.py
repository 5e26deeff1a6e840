"""Appointment scheduling: slot lengths that minimise the worst expected waiting time and overtime.

A doctor sees patients in a fixed order, and knows their consultation times on only a few past days.

    x_j    the length of slot j: x ≥ 0, Σ x ≤ the length of the session
    ξ_j    the consultation time of patient j, within known bounds
    y_j    the delay after patient j: y_j = max(y_{j−1} + ξ_j − x_j, 0), with y_0 = 0

    min over x of the worst  E[y_1 + … + y_{n−1} + 2 y_n]

The last delay is the doctor's overtime. Each maximum contains the previous one, so the loss has 2ⁿ affine
pieces, of which `dro.solve` generates the few that bind.
"""

import numpy as np
import pyomo.environ as pyo

import dro_lp as dro

MEAN = np.array([35.0, 50, 40, 55, 30, 45])
LOWER, UPPER = 0.4 * MEAN, 2.5 * MEAN
SESSION_LENGTH, OVERTIME_COST = 1.2 * MEAN.sum(), 2
RADII = (0, 1, 2, 5, 10, 20)


def draw_durations(rng, day_count):
    return np.clip(MEAN * rng.lognormal(-0.06, 0.35, (day_count, len(MEAN))), LOWER, UPPER)


def compute_cost(slots, durations, maximum=dro.maximum):
    delays = [0]
    for slot, duration in zip(slots, durations, strict=True):
        delays.append(maximum(delays[-1] + duration - slot, 0))
    return sum(delays[:-1]) + OVERTIME_COST * delays[-1]


def build_model(ball, session_length=SESSION_LENGTH):
    m = pyo.ConcreteModel("appointments")
    m.patients = pyo.RangeSet(0, ball.samples.shape[1] - 1)
    m.slot = pyo.Var(m.patients, domain=pyo.NonNegativeReals)
    m.session = pyo.Constraint(expr=pyo.quicksum(m.slot.values()) <= session_length)
    m.delay = dro.worst_case(ball, lambda durations: compute_cost(m.slot.values(), durations))
    m.objective = pyo.Objective(expr=m.delay.expectation)
    return m


def run_experiment(history_count=20, day_count=5):
    """Return the in-sample and the out-of-sample cost, by history and radius."""
    rng = np.random.default_rng(0)
    test_days = draw_durations(rng, 20_000)

    def score_schedule(m):
        return compute_cost([slot.value for slot in m.slot.values()], test_days.T, np.maximum).mean()

    balls = [
        dro.WassersteinBall(draw_durations(rng, day_count), 0, dro.Box(LOWER, UPPER))
        for _ in range(history_count)
    ]
    sweeps = [dro.sweep_radius(build_model(ball), RADII, score=score_schedule) for ball in balls]
    return np.array([sweep.promised for sweep in sweeps]), np.array([sweep.delivered for sweep in sweeps])


def main():
    in_sample, out_of_sample = run_experiment()
    print(f"{'radius':>6}{'in sample':>11}{'out of sample':>15}{'reliability':>13}")
    for k, radius in enumerate(RADII):
        reliability = np.mean(out_of_sample[:, k] <= in_sample[:, k])
        print(
            f"{radius:6}{in_sample[:, k].mean():11.1f}{out_of_sample[:, k].mean():15.1f}{reliability:13.0%}"
        )
    print("Radius 0 is the sample average. Costs are minutes, averaged over 20 histories of 5 days.")


if __name__ == "__main__":
    main()
