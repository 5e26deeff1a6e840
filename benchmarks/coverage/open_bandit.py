"""Evaluate each of the Open Bandit sample's two policies from the other's log, and update docs/coverage.md.

    pip download --no-deps --ignore-requires-python obp==0.4.1
    python -m benchmarks.coverage.open_bandit obp-0.4.1-py3-none-any.whl

The data are by Saito, Aihara, Matsutani and Narita (ZOZO), and are read from the wheel.
"""

import sys
import zipfile
from pathlib import Path

import pandas as pd

import dro_lp as dro
from benchmarks.pages import markdown_table, replace_section

FEATURES = [f"user_feature_{index}" for index in range(4)]
POLICY_NAMES = {"random": "uniform", "bts": "Thompson sampling"}


def read_frame(wheel: zipfile.ZipFile, policy: str, campaign: str) -> pd.DataFrame:
    with wheel.open(f"obp/dataset/obd/{policy}/{campaign}/{campaign}.csv") as file:
        return pd.read_csv(file, usecols=["item_id", "position", "click", "propensity_score", *FEATURES])


def evaluate(logged: pd.DataFrame, on_policy: pd.DataFrame, is_uniform: bool) -> tuple[str, ...]:
    """Thompson sampling ignores the user, so its policy is its frequency of each item at each position."""
    frequencies = on_policy.groupby("position").item_id.value_counts(normalize=True)
    probability = frequencies.reindex(pd.MultiIndex.from_frame(logged[["position", "item_id"]]), fill_value=0)
    logged = logged.assign(
        target_probability=1 / logged.item_id.nunique() if is_uniform else probability.array
    )
    log = dro.read_log(logged, state=["position", *FEATURES], action="item_id", reward="click")
    result = dro.OffPolicyEvaluation(log, discount=0).solve()
    weighted = logged.click * logged.target_probability / logged.propensity_score
    rate, ratio = on_policy.click.mean(), (result.upper - result.lower) / (2 * 1.96 * weighted.sem())
    interval = f"{result.lower:.2%} to {result.upper:.2%}"
    return f"{rate:.2%}", interval, f"{result.estimate:.2%}", f"{ratio:.2f}×", f"{result.max_weight:,.0f}"


def main(path: str) -> None:
    rows = []
    with zipfile.ZipFile(path) as wheel:
        for logger, target in ("random", "bts"), ("bts", "random"):
            for campaign in "all", "men", "women":
                frames = (read_frame(wheel, policy, campaign) for policy in (logger, target))
                rows.append((POLICY_NAMES[target], campaign, *evaluate(*frames, target == "random")))
    columns = (
        "target",
        "campaign",
        "on-policy rate",
        "interval",
        "estimate",
        "width over IPW's",
        "largest weight",
    )
    table = markdown_table(columns, rows)
    replace_section(Path(__file__).parents[2] / "docs" / "coverage.md", "open_bandit", table)
    print(table)


if __name__ == "__main__":
    main(sys.argv[1])
