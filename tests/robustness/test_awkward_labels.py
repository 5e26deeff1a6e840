"""Labels that look like formulas, markup or syntax stay text in everything that is written."""

import csv
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import highspy
import pytest
from click.testing import CliRunner

import dro_lp as dro
from dro_lp.cli import main

STATES = [
    'say "hi"',
    "two\nlines",
    "=1+1",
    "$x$",
    r"$\frac$",
    "<script>a</script>",
    "it's",
    "@A1",
    "\x1b[31mred",
]
ACTIONS = ["=go", "<b>$stay_$</b>"]
PROBLEM = "log.csv --discount 0.5 --reward-range 0,10 --radius 0.1"


def run_command(command):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False, color=True)
    assert (result.exit_code, result.stderr) == (0, "")
    return result.stdout


def read_rows(name):
    with open(name, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    steps = [(t, STATES[t % 9], ACTIONS[t % 2], t % 7, STATES[(t + 1) % 9]) for t in range(72)]
    tables = {
        "log.csv": [("step", "state", "action", "reward", "next_state"), *steps],
        "policy.csv": [("state", *ACTIONS), *((state, 0.5, 0.5) for state in STATES)],
    }
    for name, rows in tables.items():
        with open(name, "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)


def test_labels_stay_text_in_the_terminal_and_in_lp_files():
    assert "\x1b" not in run_command(f"evaluate {PROBLEM} --target policy.csv --verify --export model.lp")
    highs = highspy.Highs()
    highs.silent()
    highs.readModel("model.lp")
    highs.run()
    lower = json.loads(run_command(f"evaluate {PROBLEM} --target policy.csv --json"))["lower"]
    assert highs.getObjectiveValue() == pytest.approx(lower)


def test_labels_stay_text_in_csv_files():
    output_options = "--save-policy best.csv --save-values v.csv --save-transitions t.csv --save-pairs p.csv"
    best = json.loads(run_command(f"optimize {PROBLEM} {output_options} --json"))
    for name in ("best.csv", "v.csv", "t.csv", "p.csv"):
        assert not [cell for row in read_rows(name) for cell in row if cell.startswith(("=", "@"))]
    assert {row[0].removeprefix("'") for row in read_rows("v.csv")} >= set(STATES)
    reloaded = json.loads(run_command(f"evaluate {PROBLEM} --target best.csv --json"))
    assert reloaded["lower"] == pytest.approx(best["lower"])


def test_labels_stay_text_in_plots():
    matplotlib = pytest.importorskip("matplotlib")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        run_command(f"evaluate {PROBLEM} --target policy.csv --plot plot.svg")
    assert {"$x$", r"$\frac$", "=1+1", "<script>a</script>"} <= set(
        ElementTree.parse("plot.svg").getroot().itertext()
    )


def test_labels_stay_text_in_html():
    log = dro.read_log("log.csv")
    problem = dro.OffPolicyEvaluation(log, "policy.csv", 0.5, reward_range=(0, 10), radius=0.1)
    best = dro.PolicyOptimization(log, 0.5, reward_range=(0, 10), radius=0.1).solve()
    result, model = problem.solve(), problem.value_model("lower")
    dro.solve(model)
    tags, text, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), text.append
    for report in (log.transitions(), result, result.values(), best, best.policy, dro.describe(model)):
        parser.feed(report._repr_html_())
    assert not tags & {"script", "b"}
    assert {"<script>a</script>", "$x$"} <= {fragment.strip() for fragment in text}
