"""Two-stage models.

Each time runs from the data to the optimum, and includes building the model. Facility location has 10 binary
sites and 20 customers, with a Wasserstein ball on the scenarios; its peer is a single-cut L-shaped method in
highspy. Lot-sizing has 20 samples; plain Pyomo solves its extensive form on the enumerated vertices of the
box. RSOME restricts the second stage to be affine for each sample, so its value is an upper bound on our
exact one, and a row gives both where they differ. The vehicle model has 10 regions and 20 synthetic samples.
`LARGE=1` adds lot-sizing on 10 sites and facility location with 10,000 scenarios, which take minutes.
"""

import os
from collections.abc import Iterator
from functools import partial

from benchmarks import two_stage_problems as problems
from benchmarks.timing import Row, agree, best_time, faster, in_fresh_process, seconds

IS_LARGE = os.environ.get("LARGE") == "1"


def compare(job, solve, peer, solve_with_peer, *data):
    time, value = best_time(partial(solve, *data), 3, budget=1)
    peer_time, peer_value = best_time(partial(solve_with_peer, *data), 3, budget=1)
    if peer == "RSOME" and peer_value - value > 1e-6 * abs(value):
        job += f"; optimum {value:.2f}, against RSOME's bound of {peer_value:.2f}"
    else:
        agree(value, peer_value)
    return faster(job, time, peer, peer_time)


def run() -> Iterator[Row]:
    for solve in (
        problems.solve_lot_sizing,
        problems.solve_lot_sizing_with_pyomo,
        problems.solve_lot_sizing_with_rsome,
    ):
        solve(*problems.create_lot_sizing_data(2, 3))  # No time includes an import.
    yield compare(
        "facility location, 1,000 scenarios",
        problems.solve_facility_location,
        "L-shaped method",
        problems.solve_facility_location_by_l_shaped_method,
        *problems.create_facility_data(1000),
    )
    for support in "vertices", "box":
        solve = partial(problems.solve_lot_sizing, support=support)
        job, data = f"lot-sizing on the {support}, 4 sites", problems.create_lot_sizing_data(4)
        yield compare(job, solve, "plain Pyomo", problems.solve_lot_sizing_with_pyomo, *data)
    for site_count in (4, 10) if IS_LARGE else (4,):
        job, data = f"lot-sizing on the box, {site_count} sites", problems.create_lot_sizing_data(site_count)
        yield compare(job, problems.solve_lot_sizing, "RSOME", problems.solve_lot_sizing_with_rsome, *data)
    for name, radius in ("robust", 1e4), ("radius 5", 5):
        yield compare(
            f"vehicle allocation, {name}",
            problems.solve_vehicle_allocation,
            "RSOME",
            problems.solve_vehicle_allocation_with_rsome,
            problems.draw_vehicle_demands(20),
            radius,
        )
    if IS_LARGE:
        time, megabytes, _ = in_fresh_process(
            problems.solve_facility_location, *problems.create_facility_data(10_000)
        )
        yield Row("facility location, 10,000 scenarios", seconds(time), "", f"{megabytes:.0f} MB")
