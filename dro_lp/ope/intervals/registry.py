"""The `IntervalMethod` of each guarantee that is the worst case over a ball."""

from collections.abc import Mapping

from dro_lp.ope.inputs.arguments import Guarantee
from dro_lp.ope.intervals.anytime import AnytimeMethod
from dro_lp.ope.intervals.calibrated import CalibratedMethod
from dro_lp.ope.intervals.dkw import FiniteSampleMethod
from dro_lp.ope.intervals.given_radius import GivenRadiusMethod
from dro_lp.ope.intervals.method import IntervalMethod
from dro_lp.ope.intervals.theorem import TheoremMethod

INTERVAL_METHODS: Mapping[Guarantee, IntervalMethod] = {
    Guarantee.RADIUS: GivenRadiusMethod(),
    Guarantee.CALIBRATED: CalibratedMethod(),
    Guarantee.ANYTIME: AnytimeMethod(),
    Guarantee.FINITE_SAMPLE: FiniteSampleMethod(),
    Guarantee.THEOREM: TheoremMethod(),
}
