"""A backfill's writes: stage a batch in chunks under the run's own name, then swap it in, shard by shard."""

import asyncio
import contextlib
import secrets
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

from streambird.errors import StoreError
from streambird.job import periods
from streambird.protocol import layout
from streambird.protocol.cells import Packet
from streambird.protocol.layout import CellMap, Horizons
from streambird.protocol.seam import Backfilled, Ledgers, Seam
from streambird.protocol.shards import Shards, Snapshot, together
from streambird.store.contract import Change, Place, Store

DEAD_AFTER = 120_000
"""Milliseconds with no sign of life, after which another run clears a run's stage. A mistake only makes it fail."""

_SIGN_EVERY = 10.0
_ABANDONED_AFTER = 2 * periods.DAY_MS  # For a run that has never given a sign.
_CHUNK_BYTES = 96 * 1024  # About 5,000 small cells, over which Redis takes 10 ms.
_MAPS_AT_ONCE = 1000
_STAGED, _SWAPPED, _CLOSED = b"staged", b"swapped", b"closed"


class Ticket(NamedTuple):
    """Names an open run."""

    run: str
    time: int

    @property
    def guard(self) -> dict[Place, bytes]:
        """What a shard holds for as long as the run is open there."""
        return {(layout.RUNS, self.run.encode()): b"%d" % self.time}


@dataclass
class Receipt:
    """What has been staged for one batch in one shard."""

    chunks: list[bytes] = field(default_factory=list)
    maps: dict[CellMap, str] = field(default_factory=dict)
    """Where each is until the swap."""


Receipts = dict[tuple[int, int], Receipt]
"""By shard and batch."""


class Stage:
    """Each attempt writes to maps of its own, so one that dies or is run twice cannot add to what another staged."""

    def __init__(self, store: Store, ticket: Ticket, attempt: str) -> None:
        self.store, self.ticket = store, ticket
        self.receipts: Receipts = defaultdict(Receipt)
        self._suffix, self._numbers = attempt and f":{attempt}", count()

    async def add(self, packets: Iterable[Packet]) -> None:
        chunks: dict[int, dict[int, list[list[Packet]]]] = defaultdict(lambda: defaultdict(lambda: [[]]))
        sizes: dict[tuple[int, int], int] = defaultdict(int)
        for packet in packets:
            home, planned = (packet.shard, packet.batch), chunks[packet.shard][packet.batch]
            if sizes[home] >= _CHUNK_BYTES:
                planned.append([])
                sizes[home] = 0
            planned[-1].append(packet)
            sizes[home] += len(packet.data) + 256  # A map of its own costs about as much time as that many bytes.

        async def add_in(shard: int) -> None:
            for batch, planned in chunks[shard].items():
                for chunk in planned:
                    await self._send(shard, batch, chunk)

        await together(map(add_in, list(chunks)))

    async def _send(self, shard: int, batch: int, packets: list[Packet]) -> None:
        stage, chunk = layout.stage(self.ticket.run), f"chunk:{next(self._numbers)}{self._suffix}".encode()
        receipt = self.receipts[shard, batch]
        receipt.chunks.append(chunk)
        change = Change({**self.ticket.guard, (stage, chunk): None}, put={(stage, chunk): _STAGED})
        for packet in packets:
            name = f"{packet.map}{self._suffix}"
            receipt.maps[packet.map] = layout.stage(self.ticket.run, name)
            change.append.append((receipt.maps[packet.map], packet.data))
            change.put[stage, name.encode()] = b""
        await self.store.apply(shard, change)  # If it did nothing, it was resent; or else the swap will notice.


class Run:
    """One backfill. Every step is safe to send twice, and a run that dies leaves the answers as they were."""

    def __init__(self, shards: Shards, version: int, time: int, horizons: Horizons) -> None:
        self.shards, self.version = shards, version
        self.horizons = horizons
        """Buckets behind these are not staged."""
        self.name, self.time = secrets.token_hex(8), time
        self.ticket = Ticket(self.name, time)
        self._receipts: Receipts = defaultdict(Receipt)

    async def __aenter__(self) -> "Run":
        await self._clear_dead()
        change = Change(dict.fromkeys(self.ticket.guard), put={**self.ticket.guard, **self._sign()})
        await together(self.shards.store.apply(shard, change) for shard in range(self.shards.count))
        self._signing = asyncio.create_task(self._keep_signing())
        return self

    async def __aexit__(self, *_: object) -> None:
        """Delete whatever was staged and not swapped in, and the stages of runs that have died meanwhile."""
        self._signing.cancel()
        with contextlib.suppress(StoreError):  # A later run will.
            await together(_clear(self.shards, shard, self.name) for shard in range(self.shards.count))
            await self._clear_dead()

    def accept(self, receipts: Iterable[Receipts]) -> None:
        """Only what these stages hold is swapped in. No two may have a part of the same map in the same shard."""
        for some in receipts:
            for home, receipt in some.items():
                self._receipts[home].chunks += receipt.chunks
                self._receipts[home].maps |= receipt.maps

    async def publish(
        self, batch: int, files: Ledgers, inputs: str, archived: Sequence[str] = (), *, allow_shrink: bool
    ) -> str | None:
        """Swap a batch in. Returns why it was held back, if it was in any shard."""
        new = Backfilled(files, self.version, inputs, self.name, self.time, archived)
        objections = await together(self._swap(shard, batch, new, allow_shrink) for shard in range(self.shards.count))
        return next(filter(None, objections), None)

    async def _swap(self, shard: int, batch: int, new: Backfilled, allow_shrink: bool) -> str | None:
        receipt, stage, name = self._receipts[shard, batch], layout.stage(self.name), layout.batch_field(batch)
        done, seam_at, ledger_at = (stage, b"batch:" + name), (layout.SEAMS, name), (layout.LEDGERS, name)
        wanted = {**_seam_of(batch), layout.index(batch): None, layout.RUNS: None, stage: [done[1], *receipt.chunks]}
        for _ in range(1000):
            snapshot, definition = await self.shards.read_to_write(shard, wanted)
            if snapshot.at(done):
                return None
            chunks = [(stage, chunk) for chunk in receipt.chunks]
            is_open = all(snapshot.at(place) == began for place, began in self.ticket.guard.items())
            if not is_open or definition.version != self.version or not all(map(snapshot.at, chunks)):
                raise StoreError(f"shard {shard} lost what this backfill had staged there: run it again")
            seam = Seam.load(snapshot, batch)
            if not allow_shrink and (reason := objection(self.shards, [seam], new.files)):
                return reason
            horizons = snapshot.horizons
            kept = [cells for cells in receipt.maps if not cells.expired(horizons)]
            new = replace(new, missed=seam.backfilled.missed if seam.backfilled else {})
            # The horizons may have moved back since the batch was staged.
            erased = {table: at for table, at in self.horizons.items() if max(horizons.get(table, batch), batch) < at}
            change = Change(
                expect=snapshot.guard(layout.HORIZONS, *self.ticket.guard, done, seam_at, ledger_at, *chunks),
                drop=[layout.index(batch), *(old.decode() for old in snapshot[layout.index(batch)])],
                rename={receipt.maps[cells]: str(cells) for cells in kept},
                put={done: _SWAPPED, seam_at: new.dump(), ledger_at: seam.swapped().dump()},
            )
            change.put[layout.ERASED, name] = layout.dump(erased) if erased else None
            change.put[layout.LAST_SWAP] = self.name.encode() + b":" + name
            change.put[layout.SHORTFALLS, name] = None
            change.put |= {(layout.index(batch), str(cells).encode()): b"" for cells in kept}
            if await self.shards.store.apply(shard, change) is not None:
                return None
        raise StoreError(f"shard {shard} kept changing under the swap: run the backfill again")

    def _sign(self) -> dict[Place, bytes]:
        return {(layout.ALIVE, self.name.encode()): b"%d" % periods.now()}

    async def _keep_signing(self) -> None:
        while True:
            await asyncio.sleep(_SIGN_EVERY)
            change = Change({**self.ticket.guard}, put={**self._sign()})
            with contextlib.suppress(StoreError):
                await together(self.shards.store.apply(shard, change) for shard in range(self.shards.count))

    async def _clear_dead(self) -> None:
        async def clear_in(shard: int, snapshot: Snapshot) -> None:
            for run, began in snapshot[layout.RUNS].items():
                sign = snapshot[layout.ALIVE].get(run)
                if began == _CLOSED or now > (int(sign) + DEAD_AFTER if sign else int(began) + _ABANDONED_AFTER):
                    await _clear(self.shards, shard, run.decode())

        now, snapshots = periods.now(), await self.shards.read_all({layout.RUNS: None, layout.ALIVE: None})
        await together(clear_in(*pair) for pair in enumerate(snapshots))


async def seams(shards: Shards, batch: int) -> list[Seam]:
    """A batch's seam in each shard."""
    return [Seam.load(snapshot, batch) for snapshot in await shards.read_all(_seam_of(batch))]


def objection(shards: Shards, found: Iterable[Seam], files: Ledgers) -> str | None:
    return next(filter(None, (seam.objection(files, shards.job.sources) for seam in found)), None)


def _seam_of(batch: int) -> dict[str, list[bytes]]:
    return {layout.SEAMS: [layout.batch_field(batch)], layout.LEDGERS: [layout.batch_field(batch)]}


async def _clear(shards: Shards, shard: int, run: str) -> None:
    """Closing comes first, so that no late chunk can land after the stage is listed."""
    store, place = shards.store, (layout.RUNS, run.encode())
    await store.apply(shard, Change(put={place: _CLOSED}))
    (staged,) = await store.scan(shard, [layout.stage(run)])
    names = [layout.stage(run, name.decode()) for name in staged if name.startswith(b"cells:")]
    while len(names) > _MAPS_AT_ONCE:
        await store.apply(shard, Change(drop=names[-_MAPS_AT_ONCE:]))
        del names[-_MAPS_AT_ONCE:]
    # The last maps go with their list, or a shard that is rolled back in between would keep them for ever.
    records = dict.fromkeys([place, (layout.ALIVE, run.encode())])
    await store.apply(shard, Change({place: _CLOSED}, drop=[*names, layout.stage(run)], put=records))
