"""Reads run in lanes, each with a thread, an event loop and connections of its own.

So a long scan holds up neither the server's loop, nor the reads of keys, nor the readiness probe.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple, TypeVar

from streambird.client.client import Client
from streambird.errors import StreambirdError
from streambird.job.job import Job
from streambird.store import open_store

T = TypeVar("T")

STORE_TIMEOUT_SECONDS = 10.0


class Limits(NamedTuple):
    """How many reads a lane runs at once, how many more may wait, and how long each may take."""

    running: int
    waiting: int
    seconds: float
    """The time that a read may spend waiting and running together."""


SCANS, LOOKUPS, PROBES = Limits(2, 32, 60), Limits(16, 1024, 30), Limits(4, 64, 3)


class Overloaded(StreambirdError):
    """A read found its lane full, or ran out of time."""


class Lane:
    """Runs one kind of read with a client of its own, within limits."""

    def __init__(self, name: str, job: Job, url: str | None, limits: Limits) -> None:
        self.name, self.limits, self.admitted = name, limits, 0
        self._client = Client(job, open_store(url, job.name, STORE_TIMEOUT_SECONDS))
        self._slots, self._loop = asyncio.Semaphore(limits.running), asyncio.new_event_loop()
        # A thread cannot be cancelled, so this keeps the work of reads that ran out of time within the bound too.
        self._loop.set_default_executor(ThreadPoolExecutor(limits.running, name))
        self._thread = threading.Thread(target=self._loop.run_forever, name=name, daemon=True)
        self._thread.start()

    async def run(self, read: Callable[[Client], Awaitable[T]]) -> T:
        if self.admitted >= self.limits.running + self.limits.waiting:
            raise Overloaded(f"{self.admitted} {self.name} are running or waiting: try again")
        self.admitted += 1
        try:
            async with asyncio.timeout(self.limits.seconds):
                return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._run_in_slot(read), self._loop))
        except TimeoutError:
            raise Overloaded(
                f"the read took over {self.limits.seconds:g} s: narrow its range or its values, or try again"
            ) from None
        finally:
            self.admitted -= 1

    def close(self) -> None:
        try:
            asyncio.run_coroutine_threadsafe(self._finish(), self._loop).result()
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    async def _run_in_slot(self, read: Callable[[Client], Awaitable[T]]) -> T:
        async with self._slots:
            return await read(self._client)

    async def _finish(self) -> None:
        reads = asyncio.all_tasks() - {asyncio.current_task()}
        for read in reads:
            read.cancel()
        await asyncio.gather(*reads, return_exceptions=True)
        await self._client.shards.store.close()


class Lanes(NamedTuple):
    job: Job
    scans: Lane
    lookups: Lane
    probes: Lane


@contextmanager
def open_lanes(job: Job, url: str | None) -> Iterator[Lanes]:
    with ExitStack() as stack:
        limits = {"scans": SCANS, "lookups": LOOKUPS, "probes": PROBES}
        yield Lanes(job, *(stack.enter_context(closing(Lane(name, job, url, limits[name]))) for name in limits))
