"""Second stages."""

from functools import partial

from benchmarks import two_stage_problems
from benchmarks.cliffs import Feature


def build_recourse(rng, scenarios, sites):
    data = two_stage_problems.create_facility_data(scenarios, sites, 2 * sites, seed=rng)
    return {
        "default": partial(two_stage_problems.solve_facility_location, *data),
        "extensive form": partial(two_stage_problems.solve_facility_location, *data, "textbook"),
        "L-shaped method": partial(two_stage_problems.solve_facility_location_by_l_shaped_method, *data),
    }


FEATURES = [
    Feature("second stages", {"scenarios": (8, 800), "sites": (2, 10)}, build_recourse),
]
