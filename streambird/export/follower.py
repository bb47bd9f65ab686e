"""Runs an export: once, or for as long as the table changes.

A follower empties its queues in the store, gives what it found to a `Mirror`, and lets that take a step. During a long
step, a second loop keeps the queues from overflowing. While the store is away, the follower waits and keeps its work.
If the target is away, it unregisters, waits for it, and then begins again as if it had just started.
"""

import asyncio
import logging
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from streambird.client.client import Client
from streambird.client.coverage import CoverageSpan
from streambird.errors import JobChanged, JobNotInStore, StoreError, StoreUnavailable, UsageError
from streambird.export.formulas import Formulas, check_seen
from streambird.export.meter import Meter
from streambird.export.mirror import Mirror
from streambird.export.request import Request, shape_of
from streambird.export.target import Owner, Target, TargetUnavailable
from streambird.job.identity import hash_text
from streambird.job.job import Job
from streambird.job.outline.stored_job import StoredJob
from streambird.metrics import Heartbeat
from streambird.protocol import layout
from streambird.protocol.by_name import read_job
from streambird.protocol.feed import Feed
from streambird.protocol.offload.contents import UnusableFile
from streambird.store.contract import Store

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_MAX_PAUSE_SECONDS = 0.8
_DRAIN_SECONDS = 1.0  # A step that takes long leaves the queues alone for at most this long.
_WORKING_SHARE = 0.15  # Under load, steps are spaced out to take this share of the time, as far as freshness allows.
_CHECK_SECONDS = 5.0
_MAX_RETRY_SECONDS = 2.0
_UNREGISTER_SECONDS = 2.0
_STORE_AWAY = (StoreUnavailable, JobNotInStore, UnusableFile)
"""A store that was wiped lacks the job until a writer has come, and an offloaded file may be put back or replaced."""
_REASONS = {"overflow": "this follower's queue has overflowed or been lost", "rollback": "the store has lost writes"}


class Exported(NamedTuple):
    """The numbers of rows that an export has changed in its target, and their coverage if it did not follow."""

    written: int
    deleted: int
    coverage: list[CoverageSpan]


async def export_once(job: Job, store: Store, request: Request, target: Target) -> Exported:
    """Make the target equal to the answer, once."""
    client, totals = Client(job, store), Counter[str]()
    try:
        await _open(client, request, target, Formulas(job, request.table), follows=False)
        mirror = Mirror(client.shards, request, target, totals)
        while not mirror.is_current:
            await mirror.step()
    finally:
        await target.close()
    return Exported(totals["written"], totals["deleted"], mirror.coverage)


async def _open(client: Client, request: Request, target: Target, formulas: Formulas, *, follows: bool) -> str:
    """Open the target for this export, and return its id. Nothing is created if the store lacks the job."""
    question, store = request.question(client.job), client.shards.store
    shape = replace(shape_of(question), is_part=request.is_part(client.job))
    if follows or shape.is_part:
        check_seen(client.job, question)
    address = f"{store.address}/{store.database_number}" if store.database_number else store.address
    definition, snapshots = await client.survey()
    definition.evolve(client.shards.description)  # This refuses a job that would misread the store.
    store_id = next((found.decode() for one in snapshots if (found := one.at(layout.STORE_ID))), address)
    owner = Owner(request.describe(client.job), store_id, address, formulas.digest(question.needed))
    return await target.open(shape, owner, take_over=request.take_over)


class Follower:
    """Keeps a target equal to the answer."""

    def __init__(self, job: Job, store: Store, request: Request, target: Target) -> None:
        if request.options.get("top") is not None:
            raise UsageError("--follow refuses --top, since any event may reorder all keys. Rank in the target instead")
        self.job, self.store, self.request, self.target = job, store, request, target
        self.totals, self.meter = Counter[str](), Meter(job.name, request.table)
        self._heartbeat = Heartbeat("the export")
        self._formulas = None if isinstance(job, StoredJob) else Formulas(job, request.table)
        """A job that is read by its name has none, since it is read again whenever it changes."""
        self._has_started = False
        self._polling, self._polled_at = asyncio.Lock(), 0.0
        self._away: dict[str, int] = {}
        """For each service that is away, how often in a row it has failed."""

    async def run(self, stop: asyncio.Event) -> Exported:
        """Follow until `stop` is set. A store or a target that is away is an error only at the start."""
        work, stopped = asyncio.create_task(self._follow_for_ever()), asyncio.create_task(stop.wait())
        try:
            await asyncio.wait([work, stopped], return_when=asyncio.FIRST_COMPLETED)
        finally:
            await _end(stopped)
            await _end(work)
        return Exported(self.totals["written"], self.totals["deleted"], [])

    async def _follow_for_ever(self) -> None:
        with self._heartbeat:
            while True:
                try:
                    if isinstance(self.job, StoredJob):
                        self.job = await read_job(self.store, self.job)
                    await self._follow()
                except JobChanged:
                    log.info("job %s has changed in the store", self.job.name)
                except (TargetUnavailable, *_STORE_AWAY) as error:
                    if not self._has_started:
                        raise
                    await self._wait("store" if isinstance(error, StoreError) else "target", error)

    async def _follow(self) -> None:
        """Open the target, and keep it up to date until it fails."""
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self.target.close)
            formulas = self._formulas or Formulas(self.job, self.request.table)
            target_id = await _open(Client(self.job, self.store), self.request, self.target, formulas, follows=True)
            self.request = replace(self.request, take_over=False)  # It was meant for the rows that were there then.
            feed = Feed(self.store, self.request.table, hash_text(target_id))
            client = Client(self.job, feed.store)
            stack.push_async_callback(_unregister, feed, client)
            await self._poll(feed, client)
            if not self._has_started:
                log.info("following table %s into %s", self.request.table, self.target.address)
            self._has_started = True
            draining = asyncio.create_task(self._keep_draining(feed, client))
            stack.push_async_callback(_end, draining)
            await self._keep_writing(feed, client, draining)

    async def _keep_writing(self, feed: Feed, client: Client, draining: asyncio.Task[None]) -> None:
        mirror, checked_at = Mirror(client.shards, self.request, self.target, self.totals), time.monotonic()
        while not draining.done():
            began = time.monotonic()
            try:
                await self._poll(feed, client)
                mirror.note(changes := feed.take())
                self._report_loss(changes.lost)
                if self._formulas:
                    mirror.doubt(await self._formulas.doubt(client.shards, mirror.line.question.needed))
                await mirror.step()
            except JobChanged:
                raise
            except _STORE_AWAY as error:
                await self._wait("store", error)
                continue
            finally:
                self.meter.count_rows(self.totals)
            if began > checked_at + _CHECK_SECONDS:
                await self.target.check()
                await mirror.renew_coverage()
                checked_at = began
            self._heartbeat.beat()
            self._are_back()
            if mirror.is_current:
                self.meter.current_at, took = began, time.monotonic() - began
                await asyncio.sleep(max(_POLL_SECONDS, min(took / _WORKING_SHARE, _MAX_PAUSE_SECONDS)) - took)

    async def _keep_draining(self, feed: Feed, client: Client) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if time.monotonic() > self._polled_at + _DRAIN_SECONDS and not self._polling.locked():
                with suppress(*_STORE_AWAY):  # The other loop reports that, and waits.
                    await self._poll(feed, client)

    async def _poll(self, feed: Feed, client: Client) -> None:
        async with self._polling:
            self._polled_at = time.monotonic()
            await feed.poll(client.shards)

    def _report_loss(self, reason: str | None) -> None:
        if reason:
            self.meter.reconciles(reason)
        if reason in _REASONS:
            log.warning("comparing all rows with %s, as %s", self.target.address, _REASONS[reason])

    async def _wait(self, service: str, error: Exception) -> None:
        if not (failures := self._away.get(service, 0)):
            log.warning("%s; waiting for it", str(error).rstrip("."))
        self._away[service] = failures + 1
        self.meter.retries(service)
        self._heartbeat.waiting(f"the {service}")
        await asyncio.sleep(min(0.1 * 2 ** min(failures, 10), _MAX_RETRY_SECONDS))

    def _are_back(self) -> None:
        for service in self._away:
            log.info("the %s is back", service)
        self._away.clear()


async def _unregister(feed: Feed, client: Client) -> None:
    with suppress(StoreError, TimeoutError):  # Otherwise the writers drop the queues once they are full.
        await asyncio.wait_for(feed.close(client.shards), _UNREGISTER_SECONDS)


async def _end(task: asyncio.Task[Any]) -> None:
    """Cancel a task and wait for it, and raise its error if it has failed."""
    while not task.done():  # A library may swallow a cancellation.
        task.cancel()
        await asyncio.wait([task], timeout=2 * _UNREGISTER_SECONDS)
    if not task.cancelled():
        task.result()
