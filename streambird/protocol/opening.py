"""Opens a job's shards from the URL of a store."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from streambird.job.job import Job
from streambird.protocol.shards import Shards
from streambird.store import open_store


@asynccontextmanager
async def open_shards(job: Job, url: str | None) -> AsyncIterator[Shards]:
    """Yield the job's shards in the store at `url`, or in the default store, and close the store afterwards."""
    store = open_store(url, job.name)
    try:
        yield Shards(job, store)
    finally:
        await store.close()
