"""Splits a write that may be too long for one atomic step."""

from collections.abc import Mapping

from streambird.store.contract import Change, Place, Store

_ENTRIES_AT_ONCE = 1000


async def put_many(
    store: Store, shard: int, puts: Mapping[Place, bytes | None], expect: Mapping[Place, bytes | None] | None = None
) -> bool:
    """Write the entries in order, a bounded number in each step. Return False as soon as `expect` does not hold."""
    entries = list(puts.items())
    for at in range(0, len(entries), _ENTRIES_AT_ONCE):
        if await store.apply(shard, Change(dict(expect or {}), put=dict(entries[at : at + _ENTRIES_AT_ONCE]))) is None:
            return False
    return True
