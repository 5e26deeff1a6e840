"""Equivalence proofs and sensitivity ranges."""

from functools import partial

import dro_lp as dro
from benchmarks.cliffs import Feature
from benchmarks.speed.equivalence import COPY_KINDS, compute_ranges_with_highspy, prove_equivalence
from tests.analysis import formulations


def build_transport_model(rng, samples, points):
    ball = dro.WassersteinBall(rng.choice(support := rng.random(points), samples), 0.1, support)
    return dro.WorstCaseExpectation(rng.random(points), ball).dual_model()


def build_copy(rng, samples, points):
    model = build_transport_model(rng, samples, points)
    return {
        "default": partial(prove_equivalence, model, *formulations.copy_model(model, rng.choice(COPY_KINDS)))
    }


def build_sensitivity(rng, samples, points):
    model = build_transport_model(rng, samples, points)
    return {
        "default": lambda: dro.compute_sensitivity(model).objective,
        "Pyomo's LP writer and highspy": partial(compute_ranges_with_highspy, model),
    }


FEATURES = [
    Feature("equivalence of a copy", {"samples": (1, 60), "points": (1, 100)}, build_copy),
    Feature("sensitivity ranges", {"samples": (1, 100), "points": (2, 200)}, build_sensitivity),
]
