from functools import partial

import pytest

import dro_lp as dro


@pytest.fixture
def save(tmp_path):
    def save_file(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save_file


@pytest.fixture
def read_in_batches():
    """Reads a small log as a huge one is read: in many batches."""
    return partial(dro.read_log, batch_size=20)
