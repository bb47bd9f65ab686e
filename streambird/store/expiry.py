"""`keep`. Nothing has a TTL: a horizon moves forward, and then what lies behind it is deleted.

Every write is conditional on the horizons, so a replay cannot revive a bucket.
"""

from collections import defaultdict
from contextlib import suppress
from functools import partial

from streambird.errors import JobError, StoreUnavailable
from streambird.job import periods
from streambird.job.periods import Period
from streambird.store import layout
from streambird.store.contract import Change
from streambird.store.definition import Definition
from streambird.store.layout import CellMap
from streambird.store.shards import Shards, together

_CHECK_EVERY = 60_000


class Expiry:
    def __init__(self, shards: Shards) -> None:
        self.shards = shards
        self._swept: dict[int, dict[str, int]] = {}  # By shard. A new process sweeps everything once.
        self._checked = 0

    async def advance(self, now: int) -> None:
        if now >= self._checked + _CHECK_EVERY:  # Nothing else may delete, and a failover can bring other settings.
            self._checked = now
            with suppress(StoreUnavailable):  # It asks every node, even one that has none of our shards.
                await self.shards.store.check_durable()
        await together(self._advance(shard, now) for shard in range(self.shards.count))

    async def _advance(self, shard: int, now: int) -> None:
        while True:
            snapshot, definition = await self.shards.read_to_write(shard, {})
            horizons = stored = snapshot.horizons
            if due := {name: at for name, at in self._due(definition, now).items() if at > stored.get(name, at - 1)}:
                horizons = stored | due
                change = Change(snapshot.guard(layout.HORIZONS), put={layout.HORIZONS: layout.dump(horizons)})
                if await self.shards.store.apply(shard, change) is None:
                    continue
            swept = self._swept.get(shard, {})
            if any(at < swept.get(name, at) for name, at in stored.items()) or swept.keys() - stored.keys():
                swept = {}  # The shard was rolled back, and may hold old buckets again.
            if horizons == swept or await self._sweep(shard, swept, horizons):
                self._swept[shard] = horizons
                return

    def _due(self, definition: Definition, now: int) -> dict[str, int]:
        """From the stored definition, so that a table which the job has dropped still expires."""
        period = partial(Period.parse, zone=self.shards.job.zone, local=self.shards.job.batch.local)
        return {
            layout.horizon_name(name, grain): period(grain).horizon(period(keep), now)
            for name, table in definition.record["tables"].items()
            for grain, keep in table["keep"].items()
        }

    async def _sweep(self, shard: int, swept: dict[str, int], horizons: dict[str, int]) -> bool:
        """Returns False if the horizons changed meanwhile."""
        store, batch = self.shards.store, self.shards.job.batch
        if horizons.keys() <= swept.keys():
            batches = {start for name, at in horizons.items() for start in batch.starts(swept[name], at)}
        else:
            (ledgers,) = await store.scan(shard, [layout.LEDGERS])
            batches = {start for start in map(int, ledgers) if start < max(horizons.values())}
        indexes = [layout.index(start) for start in sorted(batches)]
        for index, names in zip(indexes, await store.scan(shard, indexes), strict=True):
            expired = [name for name in names if CellMap.parse(name).expired(horizons)]
            for at in range(0, len(expired), 1000):
                some = expired[at : at + 1000]
                change = Change({layout.HORIZONS: layout.dump(horizons)}, drop=[name.decode() for name in some])
                change.put = {(index, name): None for name in some}
                if await store.apply(shard, change) is None:
                    return False
        return True


async def check_keep(shards: Shards) -> None:
    """Refuse a job whose `keep` would delete buckets that the stored job keeps."""
    stored, _ = await shards.survey()
    if stored is None:
        return
    now, job = periods.now(), shards.job
    before = Expiry(shards)._due(stored, now)
    after = Expiry(shards)._due(stored.evolve(shards.description), now)
    shorter = {name: at for name, at in after.items() if at > before.get(name, at - 1)}
    doomed: dict[str, set[int]] = defaultdict(set)
    for shard in range(shards.count if shorter else 0):
        (ledgers,) = await shards.store.scan(shard, [layout.LEDGERS])
        indexes = [layout.index(start) for start in map(int, ledgers) if start < max(shorter.values())]
        for index in await shards.store.scan(shard, indexes):
            for cells in map(CellMap.parse, index):
                if cells.expired(shorter) and not cells.expired(before):
                    doomed[f"of {cells.grain} in table {cells.table}"].add(cells.start)
    if doomed:
        counts = " and ".join(f"{len(starts):,} {what}" for what, starts in sorted(doomed.items()))
        raise JobError(
            f"the keep of job {job.name} would delete stored buckets: {counts}. "
            "Check its unit (m is minutes, and mo is months), or pass --allow-shrink to delete them"
        )
