"""What every plot shares: Matplotlib as an extra, no global state, and labels that stay text."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from dro_lp.core.output import PathLike, check_plot, write_atomically
from dro_lp.core.report import format_cell
from dro_lp.core.validation import import_optional


@contextmanager
def open_figure(
    path: PathLike | None, *, size: tuple[float, float] = (7, 4.2), inputs: Iterable[PathLike] = ()
) -> Iterator[Any]:
    """Yield a Matplotlib figure to draw on, and then save it to `path` if there is one."""
    figure = import_optional("matplotlib.figure", "plot").Figure(figsize=size, layout="constrained")
    if path is not None:
        check_plot(path, inputs)
    yield figure
    if path is not None:
        with write_atomically(path, inputs) as temporary_path:
            figure.savefig(temporary_path, dpi=110)


def escape_label(label: Any) -> str:
    """A label that Matplotlib will not read as mathematics."""
    return format_cell(str(label)).replace("$", r"\$")
