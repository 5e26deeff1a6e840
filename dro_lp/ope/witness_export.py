"""Express a fixed point as a witness, which is all that the certificate sees of the methods."""

from itertools import groupby

from dro_lp.ope.bellman.fixed_point import FixedPoint
from dro_lp.ope.bellman.kernel import Kernel
from dro_lp.ope.certificate.witness import NO_MOVES, Moves, TransportPlan, Witness
from dro_lp.ope.robust_mdp import PairKind


def build_witness(point: FixedPoint) -> Witness:
    values, multipliers = [point.values, *point.next_values[:-1]], [x.multiplier for x in point.kernels]
    # Over a long horizon, many consecutive steps share their flows.
    runs = (list(run) for _, run in groupby(point.kernels, lambda kernel: id(kernel.flows)))
    plans = (plan for run in runs for plan in [build_transport_plan(run[0])] * len(run))
    return Witness(point.value, values, plans, multipliers, point.expected_steps)


def build_transport_plan(kernel: Kernel) -> TransportPlan:
    mdp, flows = kernel.mdp, kernel.flows
    own_pair = mdp.atoms.pair.take(flows.atom)
    rank, new_pair = flows.atom - mdp.pair_offsets.take(own_pair), mdp.pair_index.take(flows.pair)
    moves = Moves(mdp.pair_index.take(own_pair), rank, new_pair, flows.destination, flows.mass)
    if mdp.atoms.observed_count == len(mdp.atoms.pair):
        return TransportPlan(moves, NO_MOVES, NO_MOVES, NO_MOVES)
    kind = mdp.pairs.kind[own_pair]
    masks = flows.atom < mdp.atoms.observed_count, kind == PairKind.CENSORED, kind == PairKind.UNOBSERVED
    is_shifted = (kind == PairKind.REWARD_SHIFT) & (flows.pair != own_pair)
    return TransportPlan(*(Moves._make(column[mask] for column in moves) for mask in (*masks, is_shifted)))
