"""Simulators of logs that are not Markov tables. Each takes a NumPy generator and returns columns."""

from statistics import NormalDist

import numpy as np
import pandas as pd


def draw_actions(rng, probability, size):
    """Return binary actions that are 1 with `probability`, and the probability of each drawn action."""
    action = (rng.random(size) < probability).astype(int)
    return action, np.where(action, probability, 1 - probability)


def stack_steps(steps: list[dict[str, np.ndarray]]) -> pd.DataFrame:
    """Concatenate one dict of columns for each step."""
    episode = np.arange(len(steps[0]["action"]))
    return pd.concat(pd.DataFrame({"episode": episode, "step": t, **x}) for t, x in enumerate(steps))


def compute_mean_reward(steps: list[dict[str, np.ndarray]], discount: float) -> float:
    """Return the discounted mean reward per step."""
    return np.average([x["reward"].mean() for x in steps], weights=discount ** np.arange(len(steps)))


def simulate_glucose(rng, dose_probability=None, episode_count=1000, step_count=40):
    """A continuous state. By default the logging policy doses more often at high glucose."""
    glucose, steps = rng.normal(170, 35, episode_count), []
    for _ in range(step_count):
        probability = 1 / (1 + np.exp((160 - glucose) / 20)) if dose_probability is None else dose_probability
        action, propensity = draw_actions(rng, probability, episode_count)
        following = glucose + 0.1 * (190 - glucose) - 8 * action + rng.normal(0, 8, episode_count)
        reward = 1.0 * ((following > 70) & (following < 180))
        columns = {"glucose": glucose, "next_glucose": following, "propensity": propensity}
        steps.append(columns | {"action": action, "reward": reward})
        glucose = following
    return steps


def simulate_notifications(rng, send_probability, episode_count=1000, step_count=30, fatigue_effect=0.6):
    """A notification raises the visit rate, less so after recent ones. The state omits that fatigue."""
    fatigue, state, steps = np.zeros(episode_count), np.zeros(episode_count, int), []
    for _ in range(step_count):
        action, propensity = draw_actions(rng, send_probability, episode_count)
        rate = (0.2 + 0.1 * state + 0.3 * action) * (1 - fatigue_effect * fatigue)
        visit = (rng.random(episode_count) < rate).astype(int)
        steps.append(
            {"state": state, "action": action, "reward": visit, "next_state": visit, "propensity": propensity}
        )
        state, fatigue = visit, 0.7 * fatigue + 0.3 * action
    return steps


def simulate_orders(rng, order_probability, episode_count=500, step_count=40):
    """An order arrives after two steps. The state is the stock, and omits the orders in transit."""
    stock, in_transit, steps = np.full(episode_count, 2), [0, 0], []
    for _ in range(step_count):
        action, _ = draw_actions(rng, order_probability, episode_count)
        sales = np.minimum(stock, rng.binomial(2, 0.5, episode_count))
        in_transit.append(2 * action)
        following = np.minimum(stock - sales + in_transit.pop(0), 5)
        steps.append(
            {"state": stock, "action": action, "reward": 2 * sales - action, "next_state": following}
        )
        stock = following
    return steps


def simulate_machines(rng, repair_probability, episode_count=1000, step_count=30):
    """A machine wears through five hidden levels. The state is an alarm that is wrong 20% of the time."""
    wear, steps = np.zeros(episode_count, int), []
    alarm = (rng.random(episode_count) < 0.2).astype(int)
    for _ in range(step_count):
        action, _ = draw_actions(rng, np.take(repair_probability, alarm), episode_count)
        reward = 1 - wear / 4 - 0.5 * action
        wear = np.where(action, 0, np.minimum(wear + (rng.random(episode_count) < 0.4), 4))
        following = (wear >= 3) ^ (rng.random(episode_count) < 0.2)
        steps.append(
            {"state": alarm, "action": action, "reward": reward, "next_state": following.astype(int)}
        )
        alarm = following.astype(int)
    return steps


def simulate_side_effects(rng, dose_probability, episode_count=1000, step_count=30, harm=0.1):
    """A dose helps at once, and does `harm` three steps later. The state omits the earlier doses."""
    state, doses, steps = rng.integers(3, size=episode_count), [0, 0, 0], []
    for _ in range(step_count):
        action, _ = draw_actions(rng, dose_probability, episode_count)
        doses.append(action)
        reward = 1 * (rng.random(episode_count) < 0.3 + 0.15 * state + 0.1 * action - harm * doses.pop(0))
        following = np.clip(state + reward - (rng.random(episode_count) < 0.5), 0, 2)
        steps.append({"state": state, "action": action, "reward": reward, "next_state": following})
        state = following
    return steps


def simulate_discounts(rng, discount_probability, episode_count=1000, step_count=30, dip=0.1):
    """A discount raises the purchase rate, and lowers it by `dip` on the next step."""
    segment, previous, steps = rng.integers(2, size=episode_count), 0, []
    for _ in range(step_count):
        action, _ = draw_actions(rng, discount_probability, episode_count)
        is_sold = rng.random(episode_count) < 0.2 + 0.2 * segment + 0.2 * action - dip * previous
        reward = is_sold * (1 - 0.2 * action)
        steps.append({"state": segment, "action": action, "reward": reward, "next_state": segment})
        previous = action
    return steps


def simulate_treatment_by_age(rng, slope, row_count=10_000):
    """Older patients are treated more often, and recover less often by `slope`. Actions have no effect."""
    age = rng.uniform(0, 100, row_count)
    action, _ = draw_actions(rng, 0.1 + 0.8 * age / 100, row_count)
    reward = 1 * (rng.random(row_count) < 0.5 - slope * (age / 100 - 0.5))
    return pd.DataFrame({"age": age, "action": action, "reward": reward})


CARTPOLE_COLUMNS = ["position", "velocity", "angle", "angular_velocity"]


def simulate_cartpole(rng, correction_probability, episode_count=1000):
    """Gymnasium's CartPole. The policy pushes towards the pole's rotation with `correction_probability`."""
    import gymnasium

    environment = gymnasium.make_vec("CartPole-v1", episode_count, vectorization_mode="vector_entry_point")
    observation, _ = environment.reset(seed=int(rng.integers(2**31)))
    is_running, frames = np.ones(episode_count, bool), []
    while is_running.any():
        probability = np.where(observation[:, 3] >= 0, correction_probability, 1 - correction_probability)
        action, _ = draw_actions(rng, probability, episode_count)
        following, _, terminated, truncated, _ = environment.step(action)
        episode = np.flatnonzero(is_running)
        frames.append(np.column_stack((episode, observation[episode], action[episode], terminated[episode])))
        observation, is_running = following, is_running & ~terminated & ~truncated
    frame = pd.DataFrame(
        np.concatenate(frames), columns=["episode", *CARTPOLE_COLUMNS, "action", "terminated"]
    )
    frame["step"] = np.repeat(range(len(frames)), [len(rows) for rows in frames])
    return frame.astype({"episode": int, "action": int, "terminated": bool})


def simulate_repeat_customers(rng, customer_count=100, visit_count=50):
    """Customers differ in click rate. Either action's value is 0.2."""
    customer = np.repeat(np.arange(customer_count), visit_count)
    click = rng.random(len(customer)) < rng.beta(1, 4, customer_count)[customer]
    action = rng.integers(2, size=len(customer))
    return pd.DataFrame({"episode": customer, "state": 0, "action": action, "reward": click.astype(int)})


def simulate_adaptive_logger(rng, row_count=20_000, rate_change=0.02):
    """Two equal actions of value 0.05. The logging policy and the base rate both change halfway."""
    is_late = np.arange(row_count) >= row_count / 2
    action, propensity = draw_actions(rng, np.where(is_late, 0.8, 0.2), row_count)
    reward = (rng.random(row_count) < 0.05 + rate_change * (is_late - 0.5)).astype(int)
    return pd.DataFrame({"state": 0, "action": action, "reward": reward, "propensity_score": propensity})


def simulate_contexts(rng, row_count=2000, sharpness=1.0, min_propensity=0.0, base_rate=0.3):
    """A bandit with a continuous context x. The logging policy prefers the action that the target avoids.

    The target takes action 1 where x > 0. Its click rate is 1.5 × `base_rate`, and the other action's 0.5 ×.
    Propensities below `min_propensity` become 0.
    """
    x = rng.standard_normal(row_count)
    probability = 1 / (1 + np.exp(sharpness * x))
    action, propensity = draw_actions(rng, probability * (probability >= min_propensity), row_count)
    is_target = action == (x > 0)
    reward = (rng.random(row_count) < base_rate * (0.5 + is_target * (1 + 0.5 * np.tanh(x)))).astype(int)
    columns = {"action": action, "reward": reward, "propensity": propensity}
    return pd.DataFrame(columns | {"target_probability": 1.0 * is_target})


def simulate_lognormal_weights(rng, tail_click_rate, row_count=10_000, deviation=1.85):
    """Return a bandit log with weights like the Open Bandit sample's, and the target's click rate.

    The click rate is 0.4%, and `tail_click_rate` where the weight exceeds 300.
    """
    weight = rng.lognormal(-(deviation**2) / 2, deviation, row_count)
    reward = 1 * (rng.random(row_count) < np.where(weight > 300, tail_click_rate, 0.004))
    propensity = np.minimum(1 / (80 * weight), 1)
    columns = {"reward": reward, "propensity": propensity, "target_probability": weight * propensity}
    # Under the target, the mean of the log weight changes sign.
    tail_share = 1 - NormalDist(deviation**2 / 2, deviation).cdf(np.log(300))
    return pd.DataFrame({"action": 0, **columns}), 0.004 + tail_share * (tail_click_rate - 0.004)
