"""The run script, with stand-ins for the interpreters."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.answers import ROOT

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="a Bash script")

# It answers the version check with a fixed exit status, and copies itself into a new venv.
INTERPRETER = """#!/bin/sh
case "$1 $2" in
    "-m venv") mkdir -p "$4/bin"; cp "$0" "$4/bin/python"; cp "$0" "$4/bin/pip" ;;
    -c*) exit {version_status} ;;
    *) echo "{name} ran $1" ;;
esac
"""


def write_interpreter(path, name, is_supported):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(INTERPRETER.format(name=name, version_status=int(not is_supported)))
    path.chmod(0o755)
    return path


def run_script(directory, interpreter):
    for name in ("run", ".python-version", "pyproject.toml"):
        shutil.copy(ROOT / name, directory)
    environment = os.environ | {"PYTHON": str(interpreter)}
    return subprocess.run(
        [directory / "run", "python", "job.py"], env=environment, capture_output=True, text=True
    )


def test_old_interpreter_is_rejected_before_a_venv_is_created(tmp_path):
    result = run_script(tmp_path, write_interpreter(tmp_path / "old", "old", is_supported=False))
    assert result.returncode == 1 and "needs Python" in result.stderr
    assert not (tmp_path / ".venv").exists()


def test_venv_of_an_old_interpreter_is_rebuilt(tmp_path):
    for name in ("python", "pip"):
        write_interpreter(tmp_path / ".venv" / "bin" / name, "old", is_supported=False)
    result = run_script(tmp_path, write_interpreter(tmp_path / "new", "new", is_supported=True))
    assert result.stdout == "new ran job.py\n"
