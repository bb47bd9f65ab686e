"""Records the sources that no stream has ever read, so that a reader can tell their zeros from those of a quiet log.

Only backfills count such a source, so the store knows nothing of what has happened since the last one began, or since
the end of its range. That time lies in each shard's map `job`. It means nothing once the source has a record of being
caught up.

A reader cannot go by the lack of that record alone, since the streams of version 0.3.0 wrote none.
"""

from collections.abc import Callable, Collection, Mapping

from streambird.protocol import layout
from streambird.protocol.shards import Shards, together
from streambird.protocol.streaming import caught_up, positions
from streambird.store.contract import Change, Map, Place

NEVER = 0
"""This stands for the time of the last backfill, if there has been none."""

_ACCEPTED = b"accepted"


def place(source: str) -> Place:
    return layout.JOB, f"unstreamed:{source}".encode()


def stored_in(maps: Mapping[str, Map], source: str) -> int | None:
    """Return how far backfills have read a source, or None if a stream has read it or its files were accepted."""
    data = maps[layout.JOB].get(place(source)[1])
    return None if not data or data == _ACCEPTED or caught_up.stored_in(maps, source) else int(data)


async def note_stream(shards: Shards, streamed: Collection[str]) -> None:
    """Record that a stream of some sources has started, and that nothing has read the others, if that is so."""
    for source in shards.job.sources.keys() - streamed:
        await _update(shards, source, lambda old: old or b"%d" % NEVER)


async def note_backfill(shards: Shards, start: int | None, until: int, *, accept_files: bool) -> None:
    """Record a backfill that has read from `start` up to `until`, and has ended well.

    It moves the time only if it goes on from there. With `accept_files`, the operator vouches for all that came after.
    """

    def updated(old: bytes | None) -> bytes:
        at = NEVER if not old or old == _ACCEPTED else int(old)
        goes_on = at == NEVER or ((start is None or start <= at) and at < until)
        return _ACCEPTED if accept_files else b"%d" % (until if goes_on else at)

    for source in shards.job.sources:
        await _update(shards, source, updated)


async def _update(shards: Shards, source: str, updated: Callable[[bytes | None], bytes]) -> None:
    where, snapshots = place(source), await shards.read_all({})
    if any(caught_up.stored_in(snapshot, source) for snapshot in snapshots):
        return
    if any(name == source for snapshot in await positions.scan(shards) for name, _ in positions.stored_in(snapshot)):
        return
    await together(
        shards.store.apply(shard, Change(snapshot.guard(where), put={where: new}))
        for shard, snapshot in enumerate(snapshots)
        if snapshot.definition and (new := updated(snapshot.at(where))) != snapshot.at(where)
    )
