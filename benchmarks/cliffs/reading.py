"""Reading and counting a log, from a CSV file and from a data frame."""

from functools import partial
from tempfile import NamedTemporaryFile

import numpy as np
import pandas as pd

import dro_lp as dro
from benchmarks.cliffs import Feature
from benchmarks.speed.reading import compute_checksum


def generate_frame(rng, rows, states, episode_length):
    """Labels are integers or text, and the rows are in order or shuffled, at random."""
    labels = (
        np.arange(states) if rng.random() < 0.5 else np.array([f"ward {i}" for i in range(states)], object)
    )
    episode, step = np.divmod(np.arange(rows), episode_length)
    columns = {
        "state": rng.choice(labels, rows),
        "action": rng.integers(4, size=rows),
        "reward": rng.random(rows),
    }
    frame = pd.DataFrame({"episode": episode, "step": step, **columns})
    return frame if rng.random() < 0.5 else frame.sample(frac=1, random_state=rng)


def count_with_pandas(frame):
    frame = frame.sort_values(["episode", "step"])
    next_state = frame.groupby("episode", sort=False)["state"].shift(-1).rename("next_state")
    groups = frame.groupby(["state", "action", next_state], dropna=False)["reward"]
    table = groups.agg(["size", "mean", "var", "min", "max"])
    return float(table["size"] * table["mean"] @ table["max"])


def count_with_dro_lp(source):
    return compute_checksum(dro.read_log(source))


def build_csv(rng, **sizes):
    file = NamedTemporaryFile(suffix=".csv")  # noqa: SIM115 (it lives as long as the functions below)
    generate_frame(rng, **sizes).to_csv(file.name, index=False)
    return {
        "default": lambda: count_with_dro_lp(file.name),
        "pandas": lambda: count_with_pandas(pd.read_csv(file.name, engine="pyarrow")),
    }


def build_frame(rng, **sizes):
    frame = generate_frame(rng, **sizes)
    return {"default": partial(count_with_dro_lp, frame), "pandas": partial(count_with_pandas, frame)}


SIZES = {"rows": (10_000, 1_000_000), "states": (10, 100_000), "episode_length": (2, 1_000)}
FEATURES = [
    Feature("reading a CSV log", SIZES, build_csv),
    Feature("reading a data frame", SIZES, build_frame),
]
