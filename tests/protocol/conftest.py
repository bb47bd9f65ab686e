from contextlib import AsyncExitStack

import pytest

import streambird as sb
from streambird.job import periods
from streambird.protocol import clock
from tests.protocol.clicks import Site, instant, make_job


@pytest.fixture
def set_clock(monkeypatch):
    """Stops this machine's clock at some hour since the first day began."""
    return lambda hour: monkeypatch.setattr(periods, "now", lambda: instant(hour))


@pytest.fixture
def events_keep_coming(monkeypatch):
    """The events' clock agrees with any time that expiry is given, as it does while new events come."""

    async def newest_event(shards, now):
        return now

    monkeypatch.setattr(clock, "newest_event", newest_event)


@pytest.fixture
async def open_site(store_url, job_name, tmp_path):
    """Each call opens one version of the job. They share the store and the log."""
    log = []
    async with AsyncExitStack() as stack:

        async def open_site(job=None, **options):
            connection = sb.connect(job or make_job(job_name, **options), store_url, timeout=60)
            return Site(await stack.enter_async_context(connection), tmp_path, log)

        yield open_site


@pytest.fixture
async def site(open_site):
    return await open_site()
