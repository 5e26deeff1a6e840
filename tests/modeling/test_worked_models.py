import numpy as np
from pytest import approx

import dro_lp as dro
from models import appointments, facility_location, farmer, newsvendor, optimisers_curse, portfolio
from tests.answers import PUBLISHED


def test_robust_portfolio_has_lower_out_of_sample_risk():
    in_sample, out_of_sample = (risks.mean(axis=0) for risks in portfolio.run_experiment(history_count=10))
    best = out_of_sample.argmin()
    assert in_sample[0] < out_of_sample[0] - 0.2
    assert best > 0 and out_of_sample[best] < out_of_sample[0] - 0.05


def test_newsvendor_matches_published_cost():
    costs = newsvendor.main()
    assert costs["robust"][1] == approx(PUBLISHED["newsvendor"]["cases"][1]["value"])
    assert costs["sample average"][0] < costs["robust"][0] < costs["robust"][1] < costs["sample average"][1]


def test_farmer_matches_textbook_at_radius_zero():
    profits = farmer.main()
    assert profits["sample average"][0] == approx(108_390)
    assert profits["robust"][1] > profits["sample average"][1]


def test_facility_location_matches_enumeration():
    robust = facility_location.main()["robust"][1]
    m = facility_location.build_model(
        dro.WassersteinBall(facility_location.WEEKS, 0, facility_location.SUPPORT)
    )
    costs = []
    for pattern in np.ndindex(2, 2, 2, 2, 2):
        m.open.set_values(dict(enumerate(pattern)))
        costs.append(facility_location.compute_cost(m, facility_location.RADIUS))
    assert min(costs) == approx(robust)


def test_robust_radius_reduces_out_of_sample_gap():
    rng = np.random.default_rng(5)
    (in_sample, out_of_sample, distance), many = (
        optimisers_curse.run_experiment(size, rng) for size in (10, 160)
    )
    assert in_sample[:, 0].mean() > 900 > out_of_sample[:, 0].mean()
    assert (
        (out_of_sample[:, 1] >= in_sample[:, 1]).mean()
        > 0.8
        > 0.4
        > (out_of_sample[:, 0] >= in_sample[:, 0]).mean()
    )
    assert many[2][:, 1].mean() < distance[:, 1].mean() / 2.5


def test_robust_schedule_bounds_out_of_sample_cost():
    in_sample, out_of_sample = (costs.mean(axis=0) for costs in appointments.run_experiment(history_count=4))
    assert in_sample[0] < out_of_sample[0] and in_sample[-1] > out_of_sample[-1]
