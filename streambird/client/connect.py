"""`sb.connect`: the asyncio client under `async with`, and its blocking twin under `with`."""

import asyncio
import os
import threading
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar, Unpack

from streambird.client.answer import Answer, Rows
from streambird.client.client import Client, Status
from streambird.job.job import Job, require_job
from streambird.job.questions.question import Options, RangeOptions
from streambird.job.records import Reject
from streambird.store import open_store

T = TypeVar("T")


def connect(job: Job, store: str | None = None, *, timeout: float = 5.0) -> "Connection":
    """A client for reading a job's answers. `store` is a URL; by default `STREAMBIRD_STORE`, or the SQLite file.

    `timeout` bounds a whole `get`, and each request of a `scan`, in seconds.
    """
    require_job(job)
    return Connection(job, store or os.environ.get("STREAMBIRD_STORE"), timeout)


class Connection:
    def __init__(self, job: Job, url: str | None, timeout: float) -> None:
        self._client = Client(job, open_store(url, job.name, timeout), timeout)

    async def __aenter__(self) -> Client:
        await self._client.warm_up()
        return self._client

    async def __aexit__(self, *_: object) -> None:
        await self._client.shards.store.close()

    def __enter__(self) -> "BlockingClient":
        self._twin = BlockingClient(self._client)
        return self._twin

    def __exit__(self, *_: object) -> None:
        self._twin.close()


class BlockingClient:
    """The methods of `Client`, run on a loop in a thread of its own. So threads can share it, and notebooks use it."""

    def __init__(self, client: Client) -> None:
        self._client, self._loop = client, asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="streambird", daemon=True)
        self._thread.start()

    def get(self, table: str, key: object = ..., **options: Unpack[RangeOptions]) -> Answer:
        return self._wait(self._client.get(table, key, **options))

    def get_many(self, table: str, keys: Iterable[object], **options: Unpack[RangeOptions]) -> list[Answer]:
        return self._wait(self._client.get_many(table, keys, **options))

    def scan(self, table: str, **options: Unpack[Options]) -> Rows:
        return self._wait(self._client.scan(table, **options))

    def offsets(self) -> dict[str, dict[str, int]]:
        return self._wait(self._client.offsets())

    def status(self) -> Status:
        return self._wait(self._client.status())

    def rejects(self, limit: int = 100) -> list[Reject]:
        return self._wait(self._client.rejects(limit))

    def close(self) -> None:
        try:
            self._wait(self._client.shards.store.close())
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _wait(self, step: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(step, self._loop).result()
