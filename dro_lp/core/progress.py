"""Progress of long tasks. The library is silent unless the caller asks, with `show_progress()`."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event, Thread

_is_enabled = ContextVar("progress_is_shown", default=False)
_DELAY_SECONDS = 2


@contextmanager
def show_progress() -> Iterator[None]:
    """Draw a progress bar on stderr for any task in this context that takes over two seconds.

    Examples
    --------
    >>> with dro.show_progress():
    ...     distance = dro.wasserstein_distance([0, 1], [1, 2])
    """
    token = _is_enabled.set(True)
    try:
        yield
    finally:
        _is_enabled.reset(token)


@contextmanager
def report_progress(description: str, total: int | None = None) -> Iterator[Callable[[], object]]:
    """Report a task that may be long. Call the yielded function after each of its `total` steps."""
    if not _is_enabled.get():
        yield lambda: None
        return
    from tqdm import tqdm

    bar_format = None if total else "{desc}: {elapsed}"
    done = Event()
    with tqdm(
        desc=description, total=total, delay=_DELAY_SECONDS, leave=False, miniters=0, bar_format=bar_format
    ) as bar:

        def refresh_periodically() -> None:
            # A solver or a query reports no steps, so a thread refreshes the elapsed time.
            while not done.wait(0.25):
                bar.update(0)

        refresh_thread = Thread(target=refresh_periodically, daemon=True)
        refresh_thread.start()
        try:
            yield bar.update
        finally:
            done.set()
            refresh_thread.join()


def track_progress[T](items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    with report_progress(description, total) as advance:
        for item in items:
            yield item
            advance()
