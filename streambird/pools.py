import gc
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from itertools import chain
from typing import TypeVar

from streambird.errors import StreambirdError

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 16


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def tune_process() -> None:
    """For a process that is ours, once its imports are done."""
    sys.setswitchinterval(0.0005)  # Columnar calls take the GIL back often, and each time would wait 5 ms for it.
    gc.freeze()  # What has been imported stays, so the collector need not walk it again and again.
    bytes(12 * 2**20)  # Having freed a block this large, glibc reuses smaller ones and does not map them anew.


def map_ahead(pool: Executor, function: Callable[[T], R], tasks: Iterable[T], ahead: int) -> Iterator[R]:
    """Like `pool.map`, but it takes only `ahead` tasks before their results are used, which bounds memory."""
    running: deque[Future[R]] = deque()
    try:
        for task in tasks:
            running.append(pool.submit(function, task))
            if len(running) > ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    except BrokenExecutor:
        raise StreambirdError(
            "a worker process died: it ran out of memory, or one of the job's functions crashed. "
            "To see the cause, try --workers 1"
        ) from None
    finally:
        for future in running:
            future.cancel()


def for_each(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Call a function that looks at a file, for many files at once.

    In S3 each call is a request. On a disk it takes less than handing it to a thread, so each thread takes many.
    """
    step = len(items) // _THREADS + 1
    with ThreadPoolExecutor(_THREADS) as pool:
        shares = pool.map(lambda at: list(map(function, items[at : at + step])), range(0, len(items), step))
        return list(chain.from_iterable(shares))
