import numpy as np
import pytest

import dro_lp as dro
from dro_lp.applications.scarf.closed_form import compute_best_order
from models import scarf
from tests.answers import PUBLISHED

ANY_DEMAND, WHOLE_DEMAND = PUBLISHED["scarf"]["cases"]


def test_published_values():
    problem = dro.ScarfNewsvendor(100, 20, price=10, cost=4)
    best, by_lp = problem.solve(), problem.solve("lp")
    assert (best.order, best.profit) == pytest.approx((ANY_DEMAND["order"], ANY_DEMAND["profit"]), rel=1e-9)
    assert by_lp.profit == pytest.approx(best.profit, rel=1e-9)
    assert by_lp.order == pytest.approx(best.order, rel=1e-3)
    integer = dro.ScarfNewsvendor(100, 20, price=10, cost=4, demand=range(301))
    assert integer.solve().profit == pytest.approx(WHOLE_DEMAND["profit"], rel=1e-9)
    assert integer.verify(integer.model()).ok


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize(("std", "price", "salvage"), [(0, 10, 0), (1e-3, 1e4, 0), (20, 10, 3), (200, 5, -1)])
def test_the_lp_confirms_the_closed_form(std, price, salvage, unit):
    assert dro.ScarfNewsvendor(100 * unit, std * unit, price, 4, salvage=salvage).verify().ok


def test_high_variance_gives_a_zero_order():
    best = dro.ScarfNewsvendor(100, 200, 5, 4).solve()
    assert (best.order, best.profit) == (0, 0)


def test_verify_fails_for_a_wrong_model():
    problem = dro.ScarfNewsvendor(100, 20, 10, 4)
    model = problem.model()
    model.order.fix(100)
    assert [failure.name for failure in problem.verify(model).failures] == ["your model"]


@pytest.mark.parametrize(("order_shift", "profit_shift"), [(1, 0), (0, 1), (0, -1)])
def test_certificate_rejects_a_faulty_closed_form(order_shift, profit_shift, monkeypatch):
    def compute_faulty_order(*arguments):
        order, profit, *distribution = compute_best_order(*arguments)
        return order + order_shift, profit + profit_shift, *distribution

    monkeypatch.setattr("dro_lp.applications.scarf.newsvendor.compute_best_order", compute_faulty_order)
    with pytest.raises(dro.SolveError, match="certificate"):
        dro.ScarfNewsvendor(100, 20, 10, 4).solve()


def test_bad_input_is_named():
    with pytest.raises(
        dro.InputError, match="Expected salvage < cost < price, got salvage=0, cost=10, price=4"
    ):
        dro.ScarfNewsvendor(100, 20, price=4, cost=10)
    with pytest.raises(dro.InputError, match="negative demand"):
        dro.ScarfNewsvendor(0, 20, 10, 4)
    with pytest.raises(dro.InputError, match="empty"):
        dro.ScarfNewsvendor(100, 20, 10, 4, demand=np.arange(95, 105)).solve()


def test_the_worked_model():
    profits = scarf.main()
    assert profits["Scarf"] == pytest.approx(WHOLE_DEMAND["profit"], abs=0.01)
    assert profits["Scarf"] > profits["normal"] > profits["mean"] == pytest.approx(500)
