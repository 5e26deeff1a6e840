"""Past a limit, a job is refused before it spends memory, and the message names the method that scales."""

import ast
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from dro_lp.core import limits as core_limits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_AS")
ROOT = Path(__file__).parents[2]


def test_oversized_jobs_are_refused_under_a_cap_on_memory(tmp_path):
    from tests.robustness import oversized

    printed = subprocess.check_output([sys.executable, oversized.__file__], cwd=tmp_path, timeout=300)
    outcomes = {name: outcome for name, outcome, _ in map(json.loads, printed.splitlines())}
    assert list(outcomes) == list(oversized.CASES)
    for name, (_, remedy) in oversized.CASES.items():
        assert outcomes[name].startswith("InputError") and remedy in outcomes[name], (name, outcomes[name])


def test_the_manual_states_every_limit():
    page = (ROOT / "docs" / "limits.md").read_text()
    limits, enforced = {}, set()
    for path in (ROOT / "dro_lp").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]).startswith("MAX_"):
                limits[ast.unparse(node.targets[0])] = ast.unparse(node.value)
            elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("check_limit"):
                enforced.update(re.findall(r"\bMAX_\w+", ast.unparse(node)))
    stated = re.findall(r"\| ([\d,.]+)[ a-z]* \|[^|]*\| `(\w+)` \|", page)
    assert enforced <= {name for _, name in stated}
    for size, name in stated:
        assert float(size.replace(",", "")) == eval(limits[name], vars(core_limits).copy()), name
