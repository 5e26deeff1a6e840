"""The one parallel map."""

from collections.abc import Callable, Sequence

from dro_lp.core.errors import InputError
from dro_lp.core.progress import track_progress


def parallel_map[T, R](
    function: Callable[[T], R], items: Sequence[T], workers: int | None, description: str
) -> list[R]:
    """`function` of each item, in order.

    `workers` is joblib's `n_jobs`. None follows `joblib.parallel_config`, which is how a Dask
    cluster is chosen, and is serial without one.
    """
    import joblib

    if workers is not None and (not isinstance(workers, int) or workers == 0):
        raise InputError(f"workers is {workers!r}. Pass a count, or -1 for one worker a core.")
    backend, _ = joblib.parallel.get_active_backend()
    return_as = "generator" if backend.supports_return_generator else "list"
    results = joblib.Parallel(workers, return_as=return_as)(joblib.delayed(function)(item) for item in items)
    return list(track_progress(results, description, len(items)))
