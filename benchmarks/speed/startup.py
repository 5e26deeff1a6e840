"""The command line's startup time.

Each command runs in a new process, and the least of five wall times is shown. The README's example
evaluates a threshold policy on the bus-engine log, by the LP and the fixed point. "Its imports" is a
process that only imports the external libraries which that run loads.
"""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.timing import Row, best_time, seconds

DATA = Path(__file__).parents[2] / "models" / "data"
EXAMPLE = [
    *("evaluate", DATA / "bus_engines.csv", "--target", DATA / "bus_policy.csv", "--discount", 0.999),
    *("--costs", DATA / "bus_costs.csv", "--possible", DATA / "bus_possible.csv"),
]
LIST_MODULES = """
import atexit, json, sys
from dro_lp.cli import main
names = lambda: [name for name, module in sys.modules.items() if getattr(module, "__spec__", None)]
atexit.register(lambda: print(json.dumps(names())))
main()
"""


def time_python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return best_time(lambda: subprocess.check_output(command, text=True), budget=8)


def run():
    elapsed, _ = time_python("-m", "dro_lp", "--help")
    interpreter_time, _ = time_python("-c", "pass")
    yield Row("`dro-lp --help`", seconds(elapsed), f"Python alone: {seconds(interpreter_time)}", "")
    elapsed, _ = time_python("-m", "dro_lp", *EXAMPLE)
    modules = json.loads(time_python("-c", LIST_MODULES, *EXAMPLE)[1].splitlines()[-1])
    external = [name for name in modules if not name.startswith("dro_lp") and "._" not in f".{name}"]
    import_time, _ = time_python("-c", f"for name in {external}: __import__(name)")
    yield Row(
        "`dro-lp evaluate`, bus engines",
        seconds(elapsed),
        f"its imports: {seconds(import_time)}",
        f"{elapsed - import_time:.2f} s more",
    )
