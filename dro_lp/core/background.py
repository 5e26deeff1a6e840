"""Native code does not return for Ctrl-C, so it runs in a thread while the caller waits."""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread


def run_in_background[T](function: Callable[[], T]) -> Future[T]:
    """Use a daemon thread: an executor's threads would keep an interrupted program from exiting."""
    future: Future[T] = Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run_function, daemon=True).start()
    return future
