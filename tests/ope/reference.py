"""Evaluation from its definition. It shares no code with dro_lp.

One reference solves a SciPy LP for each state and step. The other uses exact rational arithmetic.
"""

from fractions import Fraction

import numpy as np
from scipy.optimize import linprog


def maximize_one_step(q, counts, policy, radius, metric, allowed, mean=None, bounds=None):
    """Return max Σ_a π(a) E q[a, x] over one state's ball. With `bounds`, each reward's `mean` may shift."""
    total, gain, cost, marginals, masses, shifts = 0.0, [], [], [], [], []
    for a in np.flatnonzero(policy):
        support = np.flatnonzero(allowed[a])
        if not counts[a].any():
            total += policy[a] * (q[a, support].max() + (bounds[1] if bounds else 0))
            continue
        frequency = counts[a].sum() / counts.sum()
        for source in np.flatnonzero(counts[a]):
            marginals.append(range(len(gain), len(gain) + len(support)))
            masses.append(counts[a, source] / counts[a].sum())
            gain += list(policy[a] * q[a, support])
            cost += list(frequency * metric[source, support])
        if bounds:
            total += policy[a] * mean[a]
            unit_cost = frequency * (metric.max() or 1) / (bounds[1] - bounds[0])
            shifts.append((policy[a], unit_cost, bounds[1] - mean[a]))
    if not gain:
        return total
    limits = [(0, None)] * len(gain) + [(0, max_shift) for *_, max_shift in shifts]
    gain, cost = gain + [shift[0] for shift in shifts], cost + [shift[1] for shift in shifts]
    rows = np.zeros((len(masses), len(gain)))
    for row, columns in zip(rows, marginals, strict=True):
        row[columns] = 1
    return total - linprog(-np.array(gain), [cost], [radius], rows, masses, limits).fun


def compute_upper_bound(
    counts, policy, rewards, initial, discount, radius, horizon, metric, allowed, terminal=(), **logged
):
    """Return the discounted return over `horizon` steps. `rewards` is [state, action, next_state]."""
    values, is_active = np.zeros(len(counts)), ~np.isin(np.arange(len(counts)), terminal)
    for _ in range(horizon):
        next_values = values.copy()
        for s in np.flatnonzero(is_active):
            shift = (logged["mean"][s], logged["bounds"]) if logged else ()
            q = rewards[s] + discount * next_values
            values[s] = maximize_one_step(q, counts[s], policy[s], radius, metric, allowed[s], *shift)
    if not logged.get("estimated_start"):
        return initial @ values
    return maximize_one_step(values[None], initial[None], np.ones(1), radius, metric, is_active[None])


def compute_bounds(counts, policy, rewards, *arguments, **logged):
    negated = logged and logged | {
        "mean": -logged["mean"],
        "bounds": (-logged["bounds"][1], -logged["bounds"][0]),
    }
    lower = -compute_upper_bound(counts, policy, -rewards, *arguments, **negated)
    return lower, compute_upper_bound(counts, policy, rewards, *arguments, **logged)


def _to_fractions(array):
    return np.vectorize(Fraction, otypes=[object])(np.asarray(array, float))


def _find_exact_kernel(q, counts, policy, radius, metric, allowed):
    """Return π(a) P(x|a) of one state's maximiser, by greedily taking the best gain per unit of cost."""
    kernel, atoms = 0 * q, []
    for a in np.flatnonzero(policy):
        support = np.flatnonzero(allowed[a])
        if not counts[a].any():
            kernel[a, max(support, key=q[a].__getitem__)] += policy[a]
        for source in np.flatnonzero(counts[a]):
            start = max((x for x in support if metric[source, x] == 0), key=q[a].__getitem__)
            atoms.append([a, source, start, policy[a] * counts[a, source] / counts[a].sum()])
            kernel[a, start] += atoms[-1][-1]
    while radius > 0:
        moves = []
        for index, (a, source, current, probability) in enumerate(atoms):
            for x in np.flatnonzero(
                allowed[a] & (q[a] > q[a, current]) & (metric[source] > metric[source, current])
            ):
                cost = (metric[source, x] - metric[source, current]) * counts[a, source] / counts.sum()
                moves.append((probability * (q[a, x] - q[a, current]) / cost, cost, index, x))
        if not moves:
            break
        _, cost, index, x = max(moves)
        a, _, current, probability = atoms[index]
        moved = probability * min(1, radius / cost)
        kernel[a, current] -= moved
        kernel[a, x] += moved
        atoms[index][2], radius = x, radius - cost
    return kernel


def _solve_exactly(matrix, rhs):
    """Gauss-Jordan elimination. I − γP is an M-matrix, so it needs no pivoting."""
    system = np.column_stack((matrix, rhs))
    for pivot in range(len(system)):
        system[pivot] /= system[pivot, pivot]
        others = np.arange(len(system)) != pivot
        system[others] -= np.outer(system[others, pivot], system[pivot])
    return system[:, len(system) :]


def compute_exact_bound(
    side, counts, target, rewards, initial, discount, radius, metric=None, possible=None, terminal=()
):
    """Return the bound per step in rational arithmetic, and the same sum over the absolute rewards."""
    size, sign = len(counts), 1 if side == "upper" else -1
    allowed = np.ones(counts.shape, bool) if possible is None else possible
    rewards = sign * np.broadcast_to(np.atleast_3d(rewards), counts.shape)
    metric = 1 - np.eye(size) if metric is None else metric
    counts, target, rewards, initial, metric = map(_to_fractions, (counts, target, rewards, initial, metric))
    target, discount, radius = (
        target / target.sum(axis=1, keepdims=True),
        Fraction(discount),
        Fraction(radius),
    )
    values, previous = _to_fractions(np.zeros(size)), None
    while previous is None or (values != previous).any():
        q = rewards + discount * values
        kernels = np.array(
            [_find_exact_kernel(q[s], counts[s], target[s], radius, metric, allowed[s]) for s in range(size)]
        )
        kernels[list(terminal)] = Fraction(0)
        rhs = np.column_stack([(kernels * each).sum(axis=(1, 2)) for each in (rewards, abs(rewards))])
        solution = _solve_exactly(_to_fractions(np.eye(size)) - discount * kernels.sum(axis=1), rhs)
        previous, values = values, solution[:, 0]
    value, magnitude = (1 - discount) * initial @ solution
    return sign * float(value), float(magnitude)
