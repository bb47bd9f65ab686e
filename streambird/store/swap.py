"""A backfill's writes: stage a batch in chunks under the run's own name, then swap it in, shard by shard."""

import contextlib
import secrets
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count

from streambird.errors import StoreError
from streambird.job import periods
from streambird.store import layout
from streambird.store.cells import Packet
from streambird.store.contract import Change, Place
from streambird.store.layout import CellMap
from streambird.store.seam import Backfilled, Ledgers, Seam
from streambird.store.shards import Shards, Snapshot, together

ABANDONED_AFTER = 2 * periods.DAY
"""A run that began this long ago is taken to be dead, and the next one clears its stage."""

_CHUNK_BYTES = 512 * 1024
_MAPS_AT_ONCE = 1000
_STAGED, _SWAPPED, _CLOSED = b"staged", b"swapped", b"closed"


@dataclass
class _Receipt:
    """What has been staged for one batch in one shard."""

    chunks: list[bytes] = field(default_factory=list)
    maps: set[CellMap] = field(default_factory=set)


class Run:
    """One backfill. Every step is safe to send twice, and a run that dies leaves the answers as they were."""

    def __init__(self, shards: Shards, version: int, time: int) -> None:
        self.shards, self.version = shards, version
        self.name, self.time = secrets.token_hex(8), time
        self._open: Place = layout.RUNS, self.name.encode()
        self._began = b"%d" % self.time
        self._receipts: dict[tuple[int, int], _Receipt] = defaultdict(_Receipt)
        self._numbers = count()

    async def __aenter__(self) -> "Run":
        async def open_in(shard: int, snapshot: Snapshot) -> None:
            for run, began in snapshot[layout.RUNS].items():
                if began == _CLOSED or int(began) < self.time - ABANDONED_AFTER:
                    await _clear(self.shards, shard, run.decode())
            await self.shards.store.apply(shard, Change({self._open: None}, put={self._open: self._began}))

        await together(map(open_in, count(), await self.shards.read_all({layout.RUNS: None})))
        return self

    async def __aexit__(self, *_: object) -> None:
        """Delete whatever was staged and not swapped in."""
        with contextlib.suppress(StoreError):  # A later run will.
            await together(_clear(self.shards, shard, self.name) for shard in range(self.shards.count))

    async def stage(self, packets: Iterable[Packet]) -> None:
        chunks: dict[int, dict[int, list[list[Packet]]]] = defaultdict(lambda: defaultdict(lambda: [[]]))
        sizes: dict[tuple[int, int], int] = defaultdict(int)
        for packet in packets:
            home, planned = (packet.shard, packet.batch), chunks[packet.shard][packet.batch]
            if sizes[home] >= _CHUNK_BYTES:
                planned.append([])
                sizes[home] = 0
            planned[-1].append(packet)
            sizes[home] += len(packet.data) + 256  # A map of its own costs about as much time as that many bytes.

        async def stage_in(shard: int) -> None:
            for batch, planned in chunks[shard].items():
                for chunk in planned:
                    await self._stage(shard, batch, chunk)

        await together(map(stage_in, list(chunks)))

    async def publish(self, batch: int, files: Ledgers, inputs: str, *, allow_shrink: bool) -> str | None:
        """Swap a batch in. Returns why it was held back, if it was in any shard."""
        new = Backfilled(files, self.version, inputs, self.name, self.time)
        if not allow_shrink:  # Asking all first means that only a race can leave some shards swapped and some not.
            for snapshot in await self.shards.read_all(_seam_of(batch)):
                if objection := Seam.load(snapshot, batch).objection(files, self.shards.job.sources):
                    return objection
        objections = await together(self._swap(shard, batch, new, allow_shrink) for shard in range(self.shards.count))
        return next(filter(None, objections), None)

    async def _stage(self, shard: int, batch: int, packets: list[Packet]) -> None:
        stage, chunk = layout.stage(self.name), b"chunk:%d" % next(self._numbers)
        receipt = self._receipts[shard, batch]
        receipt.chunks.append(chunk)
        receipt.maps.update(packet.map for packet in packets)
        change = Change({self._open: self._began, (stage, chunk): None}, put={(stage, chunk): _STAGED})
        for packet in packets:
            change.append.append((layout.stage(self.name, packet.map), packet.data))
            change.put[stage, str(packet.map).encode()] = b""
        await self.shards.store.apply(shard, change)  # If it did nothing, it was resent; or else the swap will notice.

    async def _swap(self, shard: int, batch: int, new: Backfilled, allow_shrink: bool) -> str | None:
        receipt, stage, name = self._receipts[shard, batch], layout.stage(self.name), layout.batch_field(batch)
        done, seam_at, ledger_at = (stage, b"batch:" + name), (layout.SEAMS, name), (layout.LEDGERS, name)
        wanted = {**_seam_of(batch), layout.index(batch): None, layout.RUNS: None, stage: [done[1], *receipt.chunks]}
        for _ in range(1000):
            snapshot, definition = await self.shards.read_to_write(shard, wanted)
            if snapshot.at(done):
                return None
            chunks = [(stage, chunk) for chunk in receipt.chunks]
            if (
                snapshot.at(self._open) != self._began
                or definition.version != self.version
                or not all(map(snapshot.at, chunks))
            ):
                raise StoreError(f"shard {shard} lost what this backfill had staged there: run it again")
            seam = Seam.load(snapshot, batch)
            if not allow_shrink and (objection := seam.objection(new.files, self.shards.job.sources)):
                return objection
            horizons = snapshot.horizons
            kept = [cells for cells in receipt.maps if not cells.expired(horizons)]
            change = Change(
                expect=snapshot.guard(layout.HORIZONS, self._open, done, seam_at, ledger_at, *chunks),
                drop=[layout.index(batch), *(old.decode() for old in snapshot[layout.index(batch)])],
                rename={layout.stage(self.name, cells): str(cells) for cells in kept},
                put={done: _SWAPPED, seam_at: new.dump(), ledger_at: seam.swapped().dump()},
            )
            change.put |= {(layout.index(batch), str(cells).encode()): b"" for cells in kept}
            if await self.shards.store.apply(shard, change) is not None:
                return None
        raise StoreError(f"shard {shard} kept changing under the swap: run the backfill again")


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
    await store.apply(shard, Change({place: _CLOSED}, drop=[*names, layout.stage(run)], put={place: None}))
