"""Helpers for running work on pools of threads and processes."""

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

_MAX_THREADS = 16


def cores() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def tune_process() -> None:
    """Tune the interpreter for columnar work. Call it after the imports, and only in a process that streambird owns."""
    sys.setswitchinterval(0.0005)  # Columnar calls take the GIL back often, and each time would wait 5 ms for it.
    gc.freeze()  # What has been imported stays, so the collector need not walk it again and again.
    bytes(12 * 2**20)  # Having freed a block this large, glibc reuses smaller ones and does not map them anew.


def map_ahead(pool: Executor, function: Callable[[T], R], tasks: Iterable[T], ahead: int) -> Iterator[R]:
    """Yield results as `pool.map` does, but run only `ahead` tasks in advance of the caller, which bounds memory."""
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
    """Call a function that inspects a file on many files at once, and return the results in order.

    On S3 each call is a request, so threads help. On a local disk a call costs less than handing it to a thread, so
    each thread takes many files.
    """
    step = len(items) // _MAX_THREADS + 1
    with ThreadPoolExecutor(_MAX_THREADS) as pool:
        shares = pool.map(lambda at: list(map(function, items[at : at + step])), range(0, len(items), step))
        return list(chain.from_iterable(shares))
