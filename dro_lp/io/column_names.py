"""The recognised column names of each role, including those of Gymnasium, D4RL, Minari and RLlib."""

from dro_lp.mdp.roles import Role

# In order of precedence, after the role's own name. The next state is also recognised as next_ and the name
# of the state column.
_OTHER_NAMES = {
    Role.STATE: "states observation observations obs",
    Role.ACTION: "actions",
    Role.REWARD: "rewards",
    Role.COST: "costs",
    Role.NEXT_STATE: "next_states next_observation next_observations next_obs new_obs new_state",
    Role.EPISODE: "episode_id trajectory_id eps_id episode_index trajectory traj_id",
    Role.STEP: "timestep step_id step_index",
    Role.TERMINATED: "terminateds termination terminations is_terminated",
    Role.TRUNCATED: "truncateds truncation truncations is_truncated timeout timeouts TimeLimit.truncated",
    Role.COUNT: "counts",
    Role.PROPENSITY: "propensities propensity_score pscore action_prob action_logp logging_probability "
    "behavior_probability behaviour_probability",
    Role.TARGET_PROBABILITY: "target_prob",
    Role.CLUSTER: "cluster_id",
}
ROLE_NAMES = {role: (str(role), *names.split()) for role, names in _OTHER_NAMES.items()}
# RLlib's logarithm of the propensity.
LOG_PROPENSITY_NAME = "action_logp"
# These mean terminated in some logs, and terminated or truncated in others.
DONE_NAMES = ("terminal", "terminals", "is_terminal", "done", "dones", "is_done")
# These may or may not be numbers of identical rows.
WEIGHT_NAMES = ("sample_weight", "sample_weights", "frequency", "freq", "rows", "row_count")
# An unused numeric column with one of these names is checked against the order of the rows.
TIME_NAMES = ("t", "time", "timestamp", "date", "datetime", "day", "week", "month", "year", "period", "steps")
