"""`sb.connect`, which gives the asyncio client under `async with`, and a blocking one under `with`."""

import asyncio
import os
import threading
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar, Unpack

from streambird.client.answer import Answer, Rows
from streambird.client.client import Client, JobStatus
from streambird.job.job import Job, require_job
from streambird.job.questions.question import Options, RangeOptions
from streambird.job.records import Reject
from streambird.store import open_store

T = TypeVar("T")


def connect(job: Job, store: str | None = None, *, timeout: float = 5.0) -> "Connection":
    """Open a client that reads a job's answers. Use it with `async with`, or with `with` for blocking calls.

    `store` is a URL. The default is `STREAMBIRD_STORE`, or else the SQLite file in `.streambird/`. `timeout` bounds a
    whole `get`, and each request of a `scan`, in seconds.

    Once `streambird stream` or `streambird backfill` has written to the store::

        with sb.connect(job, "redis://localhost") as client:
            views = client.get("pages", "/pricing", last="24h")["views"]

    A store that has never seen the job raises an error, since its zeros would pass for an answer:

    >>> job = sb.Job("lines")
    >>> _ = job.source("text", sb.Line).sum_by_key("total", values={"n": sb.Count()})
    >>> with sb.connect(job, "sqlite:///no/such/store.sqlite") as client:
    ...     client.get("total")
    Traceback (most recent call last):
    streambird.errors.JobNotInStore: ...
    """
    require_job(job)
    return Connection(job, store or os.environ.get("STREAMBIRD_STORE"), timeout)


class Connection:
    """The context manager that `connect` returns. It closes the store on exit."""

    def __init__(self, job: Job, url: str | None, timeout: float) -> None:
        self._client = Client(job, open_store(url, job.name, timeout), timeout)

    async def __aenter__(self) -> Client:
        await self._client.warm_up()
        return self._client

    async def __aexit__(self, *_: object) -> None:
        await self._client.shards.store.close()

    def __enter__(self) -> "BlockingClient":
        self._blocking = BlockingClient(self._client)
        return self._blocking

    def __exit__(self, *_: object) -> None:
        self._blocking.close()


class BlockingClient:
    """The methods of `Client` as blocking calls.

    They run on an event loop in a thread of its own, so threads can share the client, and it works in a notebook.
    """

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

    def status(self) -> JobStatus:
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
