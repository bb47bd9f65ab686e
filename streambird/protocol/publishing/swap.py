"""The swap: how a backfill replaces a batch's cells while the stream goes on writing and clients go on reading.

A batch can have millions of cells, which is far too many for one atomic write. But a reader must never see half of the
old cells and half of the new. So the slow part is done out of sight, and the visible part only renames maps.

1. *Open.* A run takes a random name, and enters it in every shard. Each of its later writes of cells is conditional on
   that entry.
2. *Stage.* The run's tasks write the new cells in small chunks, to maps under the run's name, where no reader looks.
   Each chunk is entered in a list, on the condition that it is not there yet, so a chunk that is sent twice is added
   once. The tasks return receipts for what they sent.
3. *Swap.* For each batch and shard, the run checks that every chunk on its receipts has arrived, and that the files do
   not lack events that the store has (see `seam.py`). Then one atomic change drops the batch's old maps, renames the
   staged ones into their place, and records the new seam. If a commit has changed the batch's ledger since the check,
   the change does nothing, and the run checks again.
4. *Close.* The run sets its entry to closed, which turns away any chunk that is still on its way. Then it deletes
   whatever it staged and did not swap in.

Shards swap independently. A key lives in one shard, so its cells for a batch are all old or all new. If a run dies
between two shards, each is still consistent by itself, a read of both says that they disagree, and the next backfill
finishes the work.

A run that dies earlier changes no answer, and leaves only staged maps behind. So each run writes a heartbeat, and
clears away the runs whose heartbeats have stopped. It is safe to take a live run for dead: that run finds its entry
gone, and fails before it can swap in a batch that lacks cells.
"""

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

DEAD_AFTER_MS = 120_000
"""After this long with no heartbeat, a run is taken for dead, and another run clears its stage."""

_HEARTBEAT_SECONDS = 10.0
_ABANDONED_AFTER_MS = 2 * periods.DAY_MS  # This applies to a run that has never written a heartbeat.
_CHUNK_BYTES = 96 * 1024  # This is about 5,000 small cells, which Redis writes in 10 ms.
_MAPS_AT_ONCE = 1000
_STAGED, _SWAPPED, _CLOSED = b"staged", b"swapped", b"closed"


class Ticket(NamedTuple):
    """The name and start time of an open run, which a task needs in order to stage cells for it."""

    run: str
    time: int

    @property
    def guard(self) -> dict[Place, bytes]:
        """The entry that a shard holds for as long as the run is open there."""
        return {(layout.RUNS, self.run.encode()): b"%d" % self.time}


@dataclass
class StageReceipt:
    """A list of what has been staged for one batch in one shard."""

    chunks: list[bytes] = field(default_factory=list)
    maps: dict[CellMap, str] = field(default_factory=dict)
    """The name under which each cell map is staged until the swap."""


Receipts = dict[tuple[int, int], StageReceipt]
"""A receipt for each pair of a shard and a batch."""


class Stage:
    """Stages cells for one attempt at one task of a run.

    Each attempt writes to maps of its own, so one that dies or is run twice cannot add to what another staged.
    """

    def __init__(self, store: Store, ticket: Ticket, attempt: str) -> None:
        self.store, self.ticket = store, ticket
        self.receipts: Receipts = defaultdict(StageReceipt)
        self._suffix, self._numbers = attempt and f":{attempt}", count()

    async def add(self, packets: Iterable[Packet]) -> None:
        """Send packets to their shards in chunks, and enter them in `receipts`."""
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
        # If this does nothing, either the chunk has arrived before, or the run is closed and the swap will notice.
        await self.store.apply(shard, change)


class Run:
    """One backfill, which is open inside `async with`. Every step is safe to send twice."""

    def __init__(self, shards: Shards, version: int, time: int, horizons: Horizons) -> None:
        self.shards, self.version = shards, version
        self.horizons = horizons
        """Buckets behind these horizons are not staged."""
        self.name, self.time = secrets.token_hex(8), time
        self.ticket = Ticket(self.name, time)
        self._receipts: Receipts = defaultdict(StageReceipt)

    async def __aenter__(self) -> "Run":
        await self._clear_dead()
        change = Change(dict.fromkeys(self.ticket.guard), put={**self.ticket.guard, **self._heartbeat()})
        await together(self.shards.store.apply(shard, change) for shard in range(self.shards.count))
        self._heartbeats = asyncio.create_task(self._send_heartbeats())
        return self

    async def __aexit__(self, *_: object) -> None:
        """Delete whatever was staged and not swapped in, and the stages of runs that have died meanwhile."""
        self._heartbeats.cancel()
        with contextlib.suppress(StoreError):  # A later run will clear what is left.
            await together(_clear(self.shards, shard, self.name) for shard in range(self.shards.count))
            await self._clear_dead()

    def accept(self, receipts: Iterable[Receipts]) -> None:
        """Take the receipts of the stages that are to be swapped in.

        No two of them may have a part of the same map in the same shard.
        """
        for some in receipts:
            for home, receipt in some.items():
                self._receipts[home].chunks += receipt.chunks
                self._receipts[home].maps |= receipt.maps

    async def publish(
        self, batch: int, files: Ledgers, inputs: str, archived: Sequence[str] = (), *, allow_shrink: bool
    ) -> str | None:
        """Swap a batch in. If some shard held it back, return the reason."""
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

    def _heartbeat(self) -> dict[Place, bytes]:
        return {(layout.ALIVE, self.name.encode()): b"%d" % periods.now()}

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            change = Change({**self.ticket.guard}, put={**self._heartbeat()})
            with contextlib.suppress(StoreError):
                await together(self.shards.store.apply(shard, change) for shard in range(self.shards.count))

    async def _clear_dead(self) -> None:
        async def clear_in(shard: int, snapshot: Snapshot) -> None:
            for run, began in snapshot[layout.RUNS].items():
                heartbeat = snapshot[layout.ALIVE].get(run)
                if began == _CLOSED or now > (
                    int(heartbeat) + DEAD_AFTER_MS if heartbeat else int(began) + _ABANDONED_AFTER_MS
                ):
                    await _clear(self.shards, shard, run.decode())

        now, snapshots = periods.now(), await self.shards.read_all({layout.RUNS: None, layout.ALIVE: None})
        await together(clear_in(*pair) for pair in enumerate(snapshots))


async def seams(shards: Shards, batch: int) -> list[Seam]:
    """Return a batch's seam in each shard."""
    return [Seam.load(snapshot, batch) for snapshot in await shards.read_all(_seam_of(batch))]


def objection(shards: Shards, found: Iterable[Seam], files: Ledgers) -> str | None:
    """Return the first reason that any of these seams gives to hold the files back, or None."""
    return next(filter(None, (seam.objection(files, shards.job.sources) for seam in found)), None)


def _seam_of(batch: int) -> dict[str, list[bytes]]:
    return {layout.SEAMS: [layout.batch_field(batch)], layout.LEDGERS: [layout.batch_field(batch)]}


async def _clear(shards: Shards, shard: int, run: str) -> None:
    """Close a run in one shard, and delete what it has staged there.

    Closing comes first, so that no late chunk can land after the stage is listed.
    """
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
