"""Keeps the stream's latest rejects in a ring in the first shard. They are written in the same step as the offsets."""

import base64
from collections.abc import Sequence

from streambird.job.records import Reject
from streambird.protocol import layout
from streambird.protocol.shards import Shards, Snapshot
from streambird.store.contract import Change

KEPT = 10_000


def count_in(snapshot: Snapshot) -> int:
    """Return how many records the stream has ever rejected, given a snapshot of the first shard."""
    return int(snapshot.at(layout.REJECT_COUNT) or 0)


def record(change: Change, snapshot: Snapshot, count: int, latest: Sequence[Reject]) -> None:
    """Add to a change that `count` more records were rejected, the last of which are `latest`."""
    total = count_in(snapshot) + count
    change.expect |= snapshot.guard(layout.REJECT_COUNT)
    change.put[layout.REJECT_COUNT] = b"%d" % total
    for number, reject in enumerate(latest, total - len(latest)):
        payload = base64.b64encode(reject.payload).decode()
        change.put[layout.REJECTS, b"%d" % (number % KEPT)] = layout.dump([*reject[:-1], payload])


async def read(shards: Shards, limit: int) -> list[Reject]:
    """Return the latest rejects, oldest first."""
    _, (first, *_) = await shards.survey()
    total, entries = count_in(first), list[tuple[bytes, bytes]]()
    fields = [b"%d" % (number % KEPT) for number in range(max(0, total - min(limit, KEPT)), total)]
    for at in range(0, len(fields), 500):
        entries += (await shards.read(0, {layout.REJECTS: fields[at : at + 500]}))[layout.REJECTS].items()
    found = {field: layout.load(entry) for field, entry in entries}
    records = (found[field] for field in fields if field in found)
    return [Reject(source, place, kind, why, base64.b64decode(data)) for source, place, kind, why, data in records]
