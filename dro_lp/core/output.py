"""Atomic file writes, and checks in advance that a path is writable."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from dro_lp.core import validation
from dro_lp.core.errors import InputError

type PathLike = str | os.PathLike[str]

MODEL_SUFFIXES = (".lp", ".mps")


def check_output(path: PathLike, inputs: Iterable[PathLike] = (), suffixes: Iterable[str] = ()) -> None:
    """Refuse a path that cannot be written, or that is one of `inputs` under whichever name or link."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path is {path!r}. Pass a file's name.")
    if os.path.exists(path):
        if any(os.path.exists(other) and os.path.samefile(path, other) for other in inputs):
            raise InputError(f"{path} is one of the inputs, so it is not overwritten. Choose another name.")
        if not os.path.isfile(path):
            raise InputError(f"Cannot write {path}: it is not a regular file. Choose another name.")
    if allowed := list(suffixes):
        validation.validate_choice(f"The suffix of {path}", Path(path).suffix.lower(), allowed)
    directory = os.path.dirname(os.path.realpath(path))
    if not os.path.isdir(directory):
        raise InputError(f"Cannot write {path}: its directory does not exist. Create it first.")
    if not all(os.access(other, os.W_OK) for other in (directory, path) if os.path.exists(other)):
        raise InputError(f"Cannot write {path}: it or its directory is read-only. Choose another path.")


def check_plot(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Also refuse an image format that Matplotlib cannot write, or that there is no Matplotlib for."""
    canvas = validation.import_optional("matplotlib.backend_bases", "plot").FigureCanvasBase
    check_output(path, inputs, (f".{name}" for name in canvas.get_supported_filetypes()))


@contextmanager
def write_atomically(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yield a temporary path to write to. It becomes `path` only if the block finishes."""
    check_output(path, inputs)
    destination = Path(path).resolve()
    try:
        with TemporaryDirectory(dir=destination.parent, prefix=".dro-lp-") as directory:
            temporary_path = Path(directory, Path(path).name)
            yield temporary_path
            if destination.exists():
                shutil.copymode(destination, temporary_path)
            temporary_path.replace(destination)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
