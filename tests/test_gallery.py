"""Every worked model runs alone, from any directory, and is in the gallery."""

import subprocess
import sys

import pytest

from tests.answers import ROOT

MODELS = sorted(
    path for path in (ROOT / "models").glob("*.py") if "__main__" in path.read_text(encoding="utf-8")
)


@pytest.mark.parametrize("model", MODELS, ids=lambda path: path.stem)
def test_a_model_runs_alone(model, tmp_path):
    run = subprocess.run([sys.executable, model], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert run.stdout.strip()
    assert list(tmp_path.iterdir()) == []
    assert model.name in (ROOT / "docs" / "gallery.md").read_text(encoding="utf-8")
