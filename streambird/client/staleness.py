"""Tells a reader up to what time its sources are known to be read, and marks what a stale source leaves in doubt.

A live stream is always a moment behind, and that is no cause for a mark: `caught_up_at` says how far. A source is
*stale* if a daemon should be following it, and has not been seen caught up for a while. One that no stream
has ever read is in doubt from its last backfill on.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from typing import Literal, NamedTuple, TypedDict
from weakref import WeakKeyDictionary

from streambird.client.answer import ReadRange
from streambird.client.coverage import CoverageSpan, empty_span
from streambird.errors import StoreError
from streambird.job import periods
from streambird.job.questions.question import Question
from streambird.protocol import layout
from streambird.protocol.seam import Seam
from streambird.protocol.shards import Shards
from streambird.protocol.snapshot import Snapshot
from streambird.protocol.streaming import caught_up, unstreamed
from streambird.protocol.streaming.caught_up import CaughtUp
from streambird.store.contract import Map, Store

SourceState = Literal[caught_up.State, "not streamed", "unknown"]

_CLOCK_SECONDS = 60.0
_TOLERANCE_MS = 2000

_clocks: WeakKeyDictionary[Store, tuple[float, int]] = WeakKeyDictionary()
"""For each store, when its clock was last asked, and how many milliseconds it was ahead of this machine's."""


class SourceStatus(TypedDict):
    """The state of the stream of one source."""

    source: str
    state: SourceState
    stale: bool
    caught_up_at: datetime | None
    """The store has all that the source's log held at this time."""
    seen_at: datetime | None
    """A worker was last heard from at this time."""


async def source_statuses(
    shards: Shards, snapshots: Sequence[Snapshot], streamed: Iterable[str] = ()
) -> list[SourceStatus]:
    """Return the state of each of the job's sources. `streamed` names those that have positions in the store."""
    records: dict[str, CaughtUp] = {}
    for snapshot in snapshots:
        _keep_least(records, snapshot, shards.job.sources)
    now, zone, streamed = await _now(shards.store, records.values(), periods.now()), shards.job.zone, set(streamed)

    def status(source: str) -> SourceStatus:
        if (record := records.get(source)) is None:
            state: SourceState = "unknown" if source in streamed else "not streamed"
            return SourceStatus(source=source, state=state, stale=False, caught_up_at=None, seen_at=None)
        return SourceStatus(
            source=source,
            state=record.state(now),
            stale=record.is_stale(now),
            caught_up_at=None if record.at is None else periods.to_datetime(record.at, zone),
            seen_at=periods.to_datetime(record.seen, zone),
        )

    return list(map(status, sorted(shards.job.sources)))


class _Doubt(NamedTuple):
    """A reason to mark all from a time on, or throughout if that is None, but for some batches that were backfilled."""

    reason: str
    since: int | None
    spared: set[int]


class Staleness:
    """What the shards of one read have said about the sources of its table."""

    def __init__(self, shards: Shards, question: Question) -> None:
        self._store, self._question, self._batch = shards.store, question, question.table.batch
        self._sources = sorted({route.source.name for route in shards.job.routes[question.table.name]})
        self._records: dict[str, CaughtUp] = {}
        self._unstreamed: dict[str, int] = {}
        """How far backfills have read each source that has never been streamed."""
        self._seams: list[Map] = []
        self._plain: tuple[ReadRange, ReadRange] | None = None

    def note(self, snapshot: Snapshot) -> None:
        """Take in a snapshot that has the seams of the batches that were read."""
        _keep_least(self._records, snapshot, self._sources)
        for source in self._sources:
            if (at := unstreamed.stored_in(snapshot, source)) is not None:
                self._unstreamed[source] = min(at, self._unstreamed.get(source, at))
        if (self._records or self._unstreamed) and snapshot[layout.SEAMS]:
            self._seams.append(snapshot[layout.SEAMS])

    async def apply(self, extent: ReadRange, now: int | None = None) -> ReadRange:
        """Return the extent with its `caught_up_at`, and with a mark on the spans that a stale source has not reached.

        `now` is when the read began, if that was not just now.
        """
        if not (self._records or self._unstreamed):
            return extent
        now = await _now(self._store, self._records.values(), now or periods.now())
        if self._plain is None or self._plain[0] is not extent:
            times = [record.at for record in self._records.values() if record.at is not None]
            at = self._moment(min(times)) if times and len(times) == len(self._records) else None
            self._plain = extent, extent._replace(caught_up_at=at, coverage=self._not_streamed(extent.coverage, now))
        plain = self._plain[1]
        if stale := sorted((source, record) for source, record in self._records.items() if record.is_stale(now)):
            grain, spared = self._question.table.grains[0], self._backfilled(after_their_end=True)
            doubts = [
                _Doubt(_reason(source, record, now), None if record.at is None else grain.floor(record.at), spared)
                for source, record in stale
            ]
            return plain._replace(coverage=self._marked(self._reaching(plain.coverage, doubts, now), doubts))
        return plain

    def _not_streamed(self, spans: list[CoverageSpan], now: int) -> list[CoverageSpan]:
        """Mark the time in which nothing has looked for the events of a source that has no stream.

        An open range asks for all that has been counted, so it is marked only if nothing has ever read the source.
        """
        doubts, end = [], self._question.end
        for source, at in sorted(self._unstreamed.items()):
            if at == unstreamed.NEVER or (end is not None and self._batch.floor(at) < end):
                since = None if at == unstreamed.NEVER else self._unread_since(at)
                spared = self._backfilled(after_their_end=True)
                doubts.append(_Doubt(f"no stream or backfill has read {source} for this time", since, spared))
        if not doubts:
            return spans
        never_read = [doubt for doubt in doubts if doubt.since is None]
        return self._marked(self._reaching(spans, never_read, now) if never_read else spans, doubts)

    def _unread_since(self, backfilled_at: int) -> int:
        """Return the start of the bucket that backfills have read up to, or of its batch if none has published that."""
        batch = self._batch.floor(backfilled_at)
        is_published = batch in self._backfilled(after_their_end=False)
        return self._question.table.grains[0].floor(backfilled_at) if is_published else batch

    def _marked(self, spans: Iterable[CoverageSpan], doubts: Sequence[_Doubt]) -> list[CoverageSpan]:
        cuts = {doubt.since for doubt in doubts if doubt.since is not None}
        cuts.update(edge for doubt in doubts for batch in doubt.spared for edge in self._batch.bucket(batch))
        marked: list[CoverageSpan] = []
        for span in spans:
            start, end = _instant(span["from"]), _instant(span["to"])
            if span["sealed"] or span["layer"] == "expired":
                marked.append(span)
                continue
            pieces: list[CoverageSpan] = []
            for low, high in pairwise([start, *sorted(cut for cut in cuts if start < cut < end), end]):
                batch = self._batch.floor(low)
                own = [why for why, since, spared in doubts if (since is None or since <= low) and batch not in spared]
                partial = "; ".join(filter(None, [span["partial"], *own])) or None
                if pieces and pieces[-1]["partial"] == partial:
                    pieces[-1]["to"] = self._moment(high)
                else:
                    piece = span.copy()
                    piece["from"], piece["to"], piece["partial"] = self._moment(low), self._moment(high), partial
                    piece["unmatched"] = 0 if pieces else span["unmatched"]
                    pieces.append(piece)
            marked += pieces
        return marked

    def _reaching(self, spans: list[CoverageSpan], doubts: Sequence[_Doubt], now: int) -> Iterator[CoverageSpan]:
        """Yield the spans, and one more if the range is open and they end too soon to show the doubt.

        An open range ends with the last batch that has events, but those that were not read may be of any time since.
        """
        yield from spans
        start, end, grain = self._question.start, self._question.end, self._question.table.grains[0]
        first = min(grain.floor(now) if doubt.since is None else doubt.since for doubt in doubts)
        end = self._batch.after(now) if end is None else end
        if spans:
            start = _instant(spans[-1]["to"])
        elif start is None:
            start = self._batch.floor(min(first, end - 1))
        if start < end and (first < end or any(doubt.since is None for doubt in doubts)):
            yield empty_span(self._moment(start), self._moment(end))

    def _backfilled(self, *, after_their_end: bool) -> set[int]:
        """Return the batches that a backfill has published. If it did so after their end, they need no stream."""
        found = set()
        for field, data in {entry for seams in self._seams for entry in seams.items()}:
            swap = Seam.load({layout.SEAMS: {field: data}, layout.LEDGERS: {}}, batch := int(field)).backfilled
            if swap and (swap.time >= self._batch.after(batch) or not after_their_end):
                found.add(batch)
        return found

    def _moment(self, instant: int) -> datetime:
        return periods.to_datetime(instant, self._batch.zone)


def _instant(moment: datetime) -> int:
    return round(1000 * moment.timestamp())


def _reason(source: str, record: CaughtUp, now: int) -> str:
    return f"the stream of {source} {'has stopped' if record.state(now) == 'stopped' else 'lags'}"


def _keep_least(records: dict[str, CaughtUp], snapshot: Snapshot, sources: Iterable[str]) -> None:
    for source in sources:
        if record := caught_up.stored_in(snapshot, source):
            records[source] = min(record, records.get(source, record), key=CaughtUp.rank)


async def _now(store: Store, records: Iterable[CaughtUp], here: int) -> int:
    """Return the store's time, given this machine's.

    The store is asked only if a source looks stale, or was seen in the future, and then at most once a minute. So a
    reader's wrong clock neither raises a false alarm nor hides a true one, and an ordinary read makes no more requests.
    """
    asked, ahead = _clocks.get(store, (None, 0))
    now = here + ahead
    for record in records:
        is_odd = record.stale_after is not None and (now > record.stale_after or record.seen > now + _TOLERANCE_MS)
        if is_odd and (asked is None or time.monotonic() - asked > _CLOCK_SECONDS):
            _clocks[store] = time.monotonic(), ahead  # Other reads go on meanwhile, and need not ask too.
            with suppress(StoreError):  # A reader's ACL need not allow it.
                ahead = await caught_up.store_time(store) - periods.now()
                _clocks[store] = time.monotonic(), ahead
            return here + ahead
    return now
