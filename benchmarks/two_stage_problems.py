"""Two-stage problems, each with our model and with what a user would otherwise write."""

from itertools import product

import highspy
import numpy as np
import pyomo.environ as pyo
from scipy import optimize, sparse
from scipy.spatial.distance import cdist

import dro_lp as dro
from models import facility_location, lot_sizing

FIXED_COST, CAPACITY, SHORTAGE_COST, FACILITY_RADIUS = 200, 120, 30, 5
MAX_DEMAND, LOT_SIZING_RADIUS = lot_sizing.MAX_DEMAND, 2
VEHICLE_REVENUE = np.array([4.50, 4.41, 3.61, 4.49, 4.38, 4.58, 4.53, 4.64, 4.58, 4.32])
VEHICLE_COST, FLEET_SIZE = 3, 400


def create_facility_data(scenario_count, site_count=10, customer_count=20, seed=1):
    random = np.random.default_rng(seed)
    offsets = random.random((site_count, 1, 2)) - random.random((customer_count, 2))
    return 10 * np.linalg.norm(offsets, axis=2), random.uniform(5, 35, (scenario_count, customer_count))


def solve_facility_location(distance, demands, form="auto"):
    ball, fixed = dro.WassersteinBall(demands, FACILITY_RADIUS, demands), [FIXED_COST] * len(distance)
    return dro.solve(
        facility_location.build_model(ball, distance, fixed, CAPACITY, SHORTAGE_COST, form)
    ).objective


def find_worst_distribution(costs, losses, radius):
    """Bisect on the multiplier, and mix the assignments on its two sides."""

    def assign(multiplier):
        points = (losses - multiplier * costs).argmax(axis=1)
        return np.bincount(points, minlength=len(losses)) / len(costs), costs[
            range(len(costs)), points
        ].mean()

    low, high = 0, np.ptp(losses) / costs[costs > 0].min() + 1
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if assign(middle)[1] > radius else (low, middle)
    (over, over_cost), (under, under_cost) = assign(low), assign(high)
    return under + (over - under) * min(1, (radius - under_cost) / max(over_cost - under_cost, 1e-300))


def solve_facility_location_by_l_shaped_method(distance, demands):
    """One aggregated cut a round. Each scenario LP starts from the previous basis."""
    (site_count, customer_count), scenario_count = distance.shape, len(demands)
    served = sparse.hstack([sparse.eye(customer_count)] * (site_count + 1))
    capacity = sparse.kron(sparse.eye(site_count, site_count + 1), np.ones((1, customer_count)))
    matrix, cost = (
        sparse.vstack((served, capacity), "csr"),
        np.append(distance, [SHORTAGE_COST] * customer_count),
    )
    lp, rows = highspy.Highs(), np.arange(matrix.shape[0], dtype=np.int32)
    lp.silent()
    lp.setOptionValue("presolve", "off")
    lp.addVars(len(cost), 0 * cost, np.full(len(cost), np.inf))
    lp.changeColsCost(len(cost), np.arange(len(cost), dtype=np.int32), cost)
    lp.addRows(len(rows), 0.0 * rows, 0.0 * rows, matrix.nnz, matrix.indptr, matrix.indices, matrix.data)
    costs, cuts, best = cdist(demands, demands, "cityblock"), [], np.inf
    is_open, lower_bound = np.ones(site_count), -np.inf
    while True:
        losses, slopes = np.empty(scenario_count), np.empty((scenario_count, site_count))
        upper = np.append(np.full(customer_count, np.inf), CAPACITY * is_open)
        for k, demand in enumerate(demands):
            lp.changeRowsBounds(len(rows), rows, np.append(demand, np.full(site_count, -np.inf)), upper)
            lp.run()
            losses[k], slopes[k] = lp.getObjectiveValue(), lp.getSolution().row_dual[customer_count:]
        distribution = find_worst_distribution(costs, losses, FACILITY_RADIUS)
        value, slope = distribution @ losses, CAPACITY * distribution @ slopes
        best = min(best, FIXED_COST * is_open.sum() + value)
        cuts.append([*-slope, 1, value - slope @ is_open])
        master = optimize.milp(
            [FIXED_COST] * site_count + [1],
            constraints=optimize.LinearConstraint(np.array(cuts)[:, :-1], np.array(cuts)[:, -1]),
            integrality=[1] * site_count + [0],
            bounds=optimize.Bounds(0, [1] * site_count + [np.inf]),
            options={"mip_rel_gap": 0},
        )
        is_open, lower_bound = master.x[:-1].round(), master.fun
        if best - lower_bound <= 1e-7 * best:
            return best


def create_lot_sizing_data(site_count, sample_count=20):
    return lot_sizing.create_network(site_count), lot_sizing.draw_demands(site_count, sample_count, seed=1)


def enumerate_upper_vertices(demands):
    """The cost rises with demand, so no worst point has a coordinate at 0."""
    return np.unique([point for row in demands for point in product(*[(d, MAX_DEMAND) for d in row])], axis=0)


def solve_lot_sizing(network, demands, support="box", form="auto"):
    points = dro.Box(0, MAX_DEMAND) if support == "box" else enumerate_upper_vertices(demands)
    ball = dro.WassersteinBall(demands, LOT_SIZING_RADIUS, points)
    return dro.solve(lot_sizing.build_model(network, ball, form)).objective


def solve_lot_sizing_with_pyomo(network, demands):
    """The extensive form on the enumerated vertices, with the Wasserstein dual on all pairs."""
    points = enumerate_upper_vertices(demands)
    sites, costs = range(demands.shape[1]), cdist(demands, points, "cityblock").tolist()
    distance, capacity, points = network.distance.tolist(), network.capacity.tolist(), points.tolist()
    m = pyo.ConcreteModel()
    m.points, m.samples = pyo.RangeSet(0, len(points) - 1), pyo.RangeSet(0, len(demands) - 1)
    m.stock, m.multiplier = pyo.Var(sites, bounds=(0, MAX_DEMAND)), pyo.Var(within=pyo.NonNegativeReals)
    m.shipped = pyo.Var(m.points, sites, sites, bounds=lambda _, k, i, j: (0, capacity[i][j]))
    m.emergency = pyo.Var(m.points, sites, within=pyo.NonNegativeReals)
    m.loss, m.gain = pyo.Var(m.points), pyo.Var(m.samples)

    @m.Constraint(m.points, sites)
    def served(m, k, i):
        inflow = sum(m.shipped[k, j, i] - m.shipped[k, i, j] for j in sites)
        return m.stock[i] + inflow + m.emergency[k, i] >= points[k][i]

    @m.Constraint(m.points)
    def loss_is_covered(m, k):
        shipping = sum(distance[i][j] * m.shipped[k, i, j] for i in sites for j in sites)
        return m.loss[k] >= shipping + lot_sizing.PENALTY * sum(m.emergency[k, i] for i in sites)

    @m.Constraint(m.samples, m.points)
    def covers_every_move(m, i, k):
        return m.gain[i] + costs[i][k] * m.multiplier >= m.loss[k]

    worst_case = LOT_SIZING_RADIUS * m.multiplier + sum(m.gain.values()) / len(demands)
    m.cost = pyo.Objective(expr=sum(m.stock.values()) + worst_case)
    pyo.SolverFactory("highs").solve(m)
    return pyo.value(m.cost)


def create_rsome_model(samples, lower, upper, radius, *decision_shapes):
    """Return a model with a Wasserstein set, the demand, and recourse that is affine for each sample."""
    import rsome
    from rsome import dro as rsome_dro

    model = rsome_dro.Model(len(samples))
    demand, distance, ball = model.rvar(samples.shape[1]), model.rvar(), model.ambiguity()
    for i, sample in enumerate(samples):
        ball[i].suppset(demand >= lower, demand <= upper, rsome.norm(demand - sample, 1) <= distance)
    ball.exptset(rsome.E(distance) <= radius)
    ball.probset(model.p == 1 / len(samples))
    rules = [model.dvar(shape) for shape in decision_shapes]
    for rule in rules:
        for argument in demand, distance, *range(len(samples)):
            rule.adapt(argument)
    return model, ball, demand, *rules


def solve_lot_sizing_with_rsome(network, demands):
    from rsome import E

    size = demands.shape[1]
    model, ball, demand, shipped, emergency = create_rsome_model(
        demands, 0, MAX_DEMAND, LOT_SIZING_RADIUS, (size, size), size
    )
    stock = model.dvar(size)
    model.minsup(
        stock.sum() + E((network.distance * shipped).sum() + lot_sizing.PENALTY * emergency.sum()), ball
    )
    model.st(stock + shipped.sum(axis=0) - shipped.sum(axis=1) + emergency >= demand)
    model.st(shipped >= 0, shipped <= network.capacity, emergency >= 0, stock >= 0, stock <= MAX_DEMAND)
    model.solve(display=False)
    return model.get()


def draw_vehicle_demands(sample_count):
    random = np.random.default_rng(0)
    return random.uniform(10, 60, len(VEHICLE_REVENUE)) * random.lognormal(
        0, 0.4, (sample_count, len(VEHICLE_REVENUE))
    )


def solve_vehicle_allocation(demands, radius):
    """A radius past the diameter of the box gives the robust model."""
    regions, model = range(len(VEHICLE_REVENUE)), pyo.ConcreteModel()
    model.allocated = pyo.Var(regions, within=pyo.NonNegativeReals)
    model.fleet = pyo.Constraint(expr=sum(model.allocated.values()) <= FLEET_SIZE)

    def add_idle_vehicles(stage, demand):
        stage.idle = pyo.Var(regions, within=pyo.NonNegativeReals)
        stage.surplus = pyo.Constraint(
            regions, rule=lambda _, j: stage.idle[j] >= model.allocated[j] - demand[j]
        )
        return VEHICLE_REVENUE @ stage.idle

    ball = dro.WassersteinBall(demands, radius, dro.Box(demands.min(axis=0), demands.max(axis=0)))
    model.lost_revenue = dro.worst_case(ball, recourse=add_idle_vehicles)
    model.cost = pyo.Objective(
        expr=(VEHICLE_COST - VEHICLE_REVENUE) @ model.allocated + model.lost_revenue.expectation
    )
    return dro.solve(model).objective


def solve_vehicle_allocation_with_rsome(demands, radius):
    from rsome import E

    size = len(VEHICLE_REVENUE)
    model, ball, demand, idle = create_rsome_model(
        demands, demands.min(axis=0), demands.max(axis=0), radius, size
    )
    allocated = model.dvar(size)
    model.minsup((VEHICLE_COST - VEHICLE_REVENUE) @ allocated + E(VEHICLE_REVENUE @ idle), ball)
    model.st(idle >= allocated - demand, idle >= 0, allocated >= 0, allocated.sum() <= FLEET_SIZE)
    model.solve(display=False)
    return model.get()
