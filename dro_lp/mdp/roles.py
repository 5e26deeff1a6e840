"""The meanings that a log's column can have."""

from enum import StrEnum


class Role(StrEnum):
    """Each value is the argument of `read_log` that names the column."""

    STATE = "state"
    ACTION = "action"
    REWARD = "reward"
    COST = "cost"
    NEXT_STATE = "next_state"
    EPISODE = "episode"
    STEP = "step"
    TERMINATED = "terminated"
    TRUNCATED = "truncated"
    COUNT = "count"
    PROPENSITY = "propensity"
    TARGET_PROBABILITY = "target_probability"
    CLUSTER = "cluster"
