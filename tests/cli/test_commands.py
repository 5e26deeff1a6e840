"""The command line, against a two-state problem that is solved by hand and against the library."""

import csv
import gzip
import inspect
import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import highspy
import pytest
from click.testing import CliRunner

import dro_lp as dro
from dro_lp.cli import main
from dro_lp.core.verification import Check
from dro_lp.ope.inputs.arguments import EvaluationOptions

# "go" always swaps the states and "stay" never does. Only =b pays.
ROWS = [("a", "go", 0, "=b"), ("=b", "stay", 1, "=b"), ("=b", "go", 1, "a"), ("a", "stay", 0, "a")]
FILES = {
    "log.csv": "episode,step,state,action,reward,next_state\n"
    + "".join(f"{e},{t},{s},{a},{r},{x}\n" for e in range(40) for t, (s, a, r, x) in enumerate(ROWS)),
    "policy.csv": "state,action\na,go\n=b,stay\n",
    "idle.csv": "state,stay,go\na,1,0\n=b,1,0\n",
    "even.csv": "state,stay,go\na,0.5,0.5\n=b,0.5,0.5\n",
    "rewards.csv": "state,reward\na,0\n=b,1\n",
    "costs.csv": "state,cost\na,0\n=b,1\n",
    "initial.csv": "state,probability\n=b,1\n",
    "radius.csv": "state,radius\na,0.1\n=b,0\n",
    "possible.csv": "action,next_state\ngo,a\ngo,=b\nstay,a\nstay,=b\n",
    "states.csv": "state\na\n=b\n",
    "terminal.csv": "state\n=b\n",
    "metric.csv": "state,a,=b\na,0,2\n=b,2,0\n",
    "coordinates.csv": "state,x\na,0\n=b,2\n",
}
EVALUATE = "evaluate log.csv --target policy.csv --discount 0.5"
KNOWN = f"{EVALUATE} --rewards rewards.csv --initial-state a"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)


def run_command(command, code=0):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    assert code or not result.stderr
    return result


def get_interval(command):
    record = json.loads(run_command(f"{command} --json").stdout)
    return record["lower"], record["estimate"], record["upper"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--radius 0", (0.5, 0.5, 0.5)),
        ("--radius 0 --no-normalize", (1, 1, 1)),
        ("--radius 0 --no-normalize --horizon 3", (0.75, 0.75, 0.75)),
        ("--radius 0 --terminal-state =b", (0, 0, 0)),
        ("--radius 0 --terminal terminal.csv", (0, 0, 0)),
        ("--radius 10 --method fixed_point", (0, 0.5, 0.5)),
        ("--radius 10 --method lp --time-limit 60 --option presolve=off", (0, 0.5, 0.5)),
    ],
)
def test_interval_matches_hand_calculation(options, expected):
    assert get_interval(f"{KNOWN} {options}") == pytest.approx(expected, abs=1e-8)


KNOWN_REWARDS = {"rewards": "rewards.csv", "initial": "initial.csv"}


@pytest.mark.parametrize(
    "arguments",
    [
        {"reward_range": "logged", "confidence": 0.8},
        {"costs": "costs.csv", "guarantee": "finite_sample", "states": "states.csv"},
        {"rewards": "rewards.csv", "radius": "radius.csv", "possible": "possible.csv"},
        KNOWN_REWARDS | {"radius": 0.1, "metric": "metric.csv"},
        KNOWN_REWARDS | {"radius": 0.1, "metric": "euclidean", "coordinates": "coordinates.csv"},
        KNOWN_REWARDS | {"radius": 0.01, "ambiguity": "joint", "behavior": "even.csv", "action_cost": 2},
    ],
)
def test_options_match_library_arguments(arguments):
    result = dro.OffPolicyEvaluation(dro.read_log("log.csv"), "policy.csv", discount=0.5, **arguments).solve()
    options = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in arguments.items())
    assert get_interval(f"{EVALUATE} {options}") == (result.lower, result.estimate, result.upper)
    assert result.lower < result.upper


@pytest.mark.parametrize(
    ("command", "function"),
    [("evaluate", "read_log"), ("evaluate", "OffPolicyEvaluation"), ("optimize", "PolicyOptimization")],
)
def test_every_library_argument_has_an_option(command, function):
    options = {option.name for option in main.commands[command].params}
    parameters = inspect.signature(getattr(dro, function)).parameters.values()
    names = {parameter.name for parameter in parameters if parameter.kind is not parameter.VAR_KEYWORD}
    if function != "read_log":
        names |= EvaluationOptions.__optional_keys__
    assert names - options <= {"source", "log"}


def test_reward_range_syntaxes():
    problem = dro.OffPolicyEvaluation(
        dro.read_log("log.csv"), "policy.csv", discount=0.5, reward_range=(-1, 2)
    )
    for text in (" -1 2", " -1,2", "=-1,2"):
        assert get_interval(f"{EVALUATE} --reward-range{text}")[0] == problem.solve().lower


def test_columns_bins_and_several_files():
    for part in (1, 2):
        rows = "".join(
            f"{part};0{day}/01/2024;f;{age};x;{age},5;?\n" for day, age in ((1, 10), (3, 30), (5, 30))
        )
        Path(f"part{part}.csv").write_text(f"id;day;sex;age;did;pay;terminated\n{rows}")
    Path("policy.csv").write_text("sex,age,action\nf,0,x\nf,18,x\n")
    columns = "--episode id --step day --state sex --state age --action did --reward pay --ignore terminated"
    command = f"evaluate part*.csv {columns} --bins age=18, --target policy.csv --discount 0.5 --radius 0"
    assert "Pass --day-first or --month-first." in run_command(command, 2).stderr
    assert get_interval(f"{command} --day-first --max-gap 2d --reward-range logged")[1] == pytest.approx(20.5)


def test_reward_table_overrides_invalid_reward_column():
    Path("log.csv").write_text(FILES["log.csv"].replace("go,0", "go,state=", 1))
    message = run_command(EVALUATE, 2).stderr
    assert 'row 2: reward is "state=", not a number. Fix the row, or pass --ignore reward' in message
    assert get_interval(f"{KNOWN} --radius 0")[1] == pytest.approx(0.5)


def test_baseline_and_verification():
    command = f"{KNOWN} --radius 0 --baseline idle.csv --verify"
    record = json.loads(run_command(f"{command} --json").stdout)
    assert record["comparison"]["estimate"] == pytest.approx(0.5)
    assert record["verification"] == {"ok": True, "failures": []}
    assert "Verified." in run_command(command).stdout
    logged, even = (
        json.loads(run_command(f"{KNOWN} --json --assume-markov --baseline {baseline}").stdout)
        for baseline in ("logged", "even.csv")
    )
    assert logged["comparison"]["estimate"] == pytest.approx(even["comparison"]["estimate"])


def test_a_failed_verification_or_solve_exits_with_1(monkeypatch):
    failed = dro.Verification([], [Check("a residual", 1, 0)])
    monkeypatch.setattr(dro.OffPolicyEvaluation, "verify", lambda *_, **__: failed)
    result = run_command(f"{KNOWN} --verify --json", 1)
    assert not json.loads(result.stdout)["verification"]["ok"]
    assert "a residual" in result.stderr
    assert not run_command(f"{KNOWN} --method lp --time-limit 1e-9", 1).stdout


def test_files_are_written():
    tables = "--save-values v.csv --save-transitions t.csv --save-pairs w.csv"
    run_command(f"{KNOWN} --radius 10 --export m.lp --export-side upper --plot p.png {tables}")
    solver = highspy.Highs()
    solver.silent()
    solver.readModel("m.lp")
    solver.run()
    assert solver.getObjectiveValue() == pytest.approx(0.5)
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    values, transitions, pairs = (
        list(csv.DictReader(Path(f"{x}.csv").read_text().splitlines())) for x in "vtw"
    )
    assert {row["state"]: float(row["upper"]) for row in values} == pytest.approx({"'=b": 2, "a": 1})
    assert {row["next_state"] for row in transitions if row["side"] == "lower"} >= {"a"}
    assert sum(float(row["share"]) for row in pairs) == pytest.approx(1)


def test_optimize_saves_what_evaluate_reads():
    problem = "log.csv --discount 0.5 --rewards rewards.csv --initial-state a --radius 0.01"
    best = get_interval(f"optimize {problem} --save-policy best.csv --verify --save-values v.csv")
    assert best == pytest.approx(get_interval(f"evaluate {problem} --target best.csv"))
    assert best[1] == pytest.approx(0.5)
    assert (
        "40 rows selected it"
        in run_command("optimize log.csv --discount 0.5 --rewards rewards.csv --fraction 0.25").stdout
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--save-values ./log.csv", "one of the inputs"),
        ("--plot link.png", "one of the inputs"),
        ("--baseline idle.csv --export idle.csv", "one of the inputs"),
        ("--save-values v.csv --save-pairs v.csv", "two outputs"),
        ("--export m.lp --save-values nowhere/v.csv", "does not exist"),
        ("--export m.lp --plot p.bmp", "p.bmp"),
        ("--export m.txt", ".lp, .mps"),
        ("--states missing.csv", "No file is found"),
        ("--radius -1", "radius"),
        ("--solver nonesuch --method lp", "highs"),
        ("--initial initial.csv", "not both"),
        ("--step step --ignore step", "--ignore step"),
        ("--bins x", "edges"),
        ("--option presolve", "NAME=VALUE"),
        ("--state ward", "Name the right one with --state."),
    ],
)
def test_bad_input_exits_with_2_and_changes_nothing(options, message):
    os.link("policy.csv", "link.png")
    result = run_command(f"{KNOWN} {options}", 2)
    assert message in result.stderr
    assert not result.stdout
    assert {path.name: path.read_text() for path in Path().iterdir()} == FILES | {
        "link.png": FILES["policy.csv"]
    }


def test_a_missing_plot_extra_is_reported_before_the_log_is_read(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.backend_bases", None)
    Path("log.csv").write_text("")
    assert 'pip install ".[plot]"' in run_command(f"{KNOWN} --plot p.png", 2).stderr


def test_solvers():
    assert "highs" in run_command("solvers").stdout
    assert json.loads(run_command("solvers --json").stdout)[0]["name"] == "highs"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "dro_lp", "evaluate", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--target" in result.stdout
    assert not [name for name in ("numpy", "polars", "pyomo", "scipy") if name in result.stderr]


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_interrupt_stops_a_long_read():
    # Concatenated gzip members make a small file of 200 million rows.
    Path("long.csv.gz").write_bytes(gzip.compress(b"state,action\n") + gzip.compress(b"a,go\n" * 10**6) * 200)
    script = """
import signal
from dro_lp.cli import main
from dro_lp.ope.inputs.arguments import EvaluationOptions
from dro_lp.io import read_log

signal.signal(signal.SIGINT, signal.default_int_handler)
print("imported", flush=True)
main()
"""
    command = [
        sys.executable,
        "-c",
        script,
        *KNOWN.replace("log.csv", "long.csv.gz").split(),
        "--save-values",
        "v.csv",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            process.stdout.readline()
            assert "Reading" in process.stderr.read(10)  # The progress bar appears after two seconds.
            process.send_signal(signal.SIGINT)
            _, message = process.communicate(timeout=30)
        finally:
            process.kill()
    assert process.returncode == 130
    assert message.endswith("Interrupted.\n")
    assert not Path("v.csv").exists()


@pytest.mark.parametrize(
    "option", ["--save-values", "--save-transitions", "--save-pairs", "--save-policy", "--export", "--plot"]
)
@pytest.mark.parametrize("name", ["book.xlsx", "book.parquet", "book.csv.gz"])
def test_output_with_unsupported_suffix_is_not_overwritten(option, name):
    Path(name).write_bytes(b"original")
    assert name in run_command(f"optimize log.csv --discount 0.5 --radius 0 {option} {name}", 2).stderr
    assert Path(name).read_bytes() == b"original"


def test_aggregated_bandit_log_with_costs():
    Path("log.csv").write_text("arm,spend,n,note\ncheap,10,30,a\ncheap,20,10,b\nexpensive,100,60,c\n")
    Path("policy.csv").write_text("arm,probability\ncheap,0.5\nexpensive,0.5\n")
    problem = "log.csv --action arm --cost spend --count n --discount 0 --radius 0"
    assert "pass --ignore state" in run_command(f"optimize {problem}", 2).stderr
    assert get_interval(f"optimize {problem} --ignore state")[1] == pytest.approx(12.5)
    assert get_interval(f"evaluate {problem} --ignore state --target policy.csv")[1] == pytest.approx(56.25)
    assert "Ignored columns: 'note'" in run_command(f"optimize {problem} --ignore state").stdout


def test_per_row_target_and_logged_policy():
    # The logger takes "a" with probability 0.25, and the target always does. Only "a" pays, half of the time.
    rows = [("a", reward, 0.25, 1) for reward in (0, 1)] + [("b", 0, 0.75, 0)] * 6
    lines = [",".join(map(str, row)) for row in random.Random(0).sample(rows * 200, 1600)]
    Path("log.csv").write_text("\n".join(["action,reward,logger,candidate", *lines]))
    command = "evaluate log.csv --propensity logger --target-probability candidate --discount 0"
    lower, estimate, upper = get_interval(command)
    assert 0.4 < lower < 0.5 < upper < 0.6
    assert estimate == pytest.approx(0.5, abs=0.01)
    assert get_interval(f"{command} --target logged")[1] == pytest.approx(0.125)


def test_optimize_against_a_baseline_reports_the_gain():
    command = (
        "optimize log.csv --discount 0.5 --rewards rewards.csv --assume-markov --baseline idle.csv --json"
    )
    assert json.loads(run_command(command).stdout)["comparison"]["estimate"] == pytest.approx(0.5)
