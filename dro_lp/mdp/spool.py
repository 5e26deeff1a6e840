"""Storage for the rows of a large log."""

import mmap
import pickle
import sys
import weakref
from collections.abc import Iterator
from functools import cached_property, partial
from tempfile import TemporaryFile, gettempdir
from typing import IO

from dro_lp.core.errors import InputError

# The number of items that stay in memory.
BATCHES_IN_MEMORY = 16
if sys.platform == "win32":
    _map_file = partial(mmap.mmap, access=mmap.ACCESS_READ)
else:  # With trackfd, each mapping would hold a file descriptor.
    _map_file = partial(mmap.mmap, access=mmap.ACCESS_READ, trackfd=False)


class Spool[T]:
    """An append-only list whose later items keep their arrays in a temporary file.

    Iteration maps one item at a time, so only the items in use are resident. The file has no name, so the
    system deletes it when the spool is freed.
    """

    def __init__(self) -> None:
        self._in_memory: list[T] = []
        # Each later item's pickle, and the extent in the file of each of its arrays.
        self._in_file: list[tuple[bytes, list[slice]]] = []

    @cached_property
    def _file(self) -> IO[bytes]:
        file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def append(self, item: T) -> None:
        if len(self._in_memory) < BATCHES_IN_MEMORY:
            self._in_memory.append(item)
            return
        extents: list[slice] = []

        def write_buffer(buffer: pickle.PickleBuffer) -> None:
            extents.append(slice(start := self._file.tell(), start + self._file.write(buffer.raw())))
            self._file.write(bytes(-self._file.tell() % 8))  # The next array is aligned for every type.
            self._file.flush()

        try:
            self._in_file.append((pickle.dumps(item, buffer_callback=write_buffer), extents))
        except OSError as error:
            raise InputError(
                f"The log's rows need temporary space in {gettempdir()} ({error.strerror}). "
                "Set TMPDIR to another directory."
            ) from None

    def __iter__(self) -> Iterator[T]:
        yield from self._in_memory
        for header, extents in self._in_file:
            start, stop = extents[0].start - extents[0].start % mmap.ALLOCATIONGRANULARITY, extents[-1].stop
            view = memoryview(_map_file(self._file.fileno(), stop - start, offset=start))
            buffers = [view[extent.start - start : extent.stop - start] for extent in extents]
            yield pickle.loads(header, buffers=buffers)

    def __reduce__(self) -> tuple[object, ...]:
        return Spool, (), None, iter(self)
