"""While a slot moves, a cluster turns away commands on keys that a node lacks, even in the middle of a script."""

from contextlib import suppress

import pytest
from redis.crc import key_slot

from streambird.errors import StoreUnavailable
from streambird.store.contract import Change
from streambird.store.redis import RedisStore
from tests.services import redis_cluster
from tests.services.process import HOST

pytestmark = pytest.mark.services

BEFORE = {"old": {b"f": b"1"}, "new": {b"f": b"2"}}
CHANGES = {
    "a swap": (Change(drop=["old"], rename={"new": "old"}), {"old": {b"f": b"2"}, "new": {}}),
    "a map filled again": (Change(drop=["old"], put={("old", b"g"): b"3"}), BEFORE | {"old": {b"g": b"3"}}),
    "a map emptied first": (Change(put={("old", b"f"): None, ("old", b"g"): b"3"}), BEFORE | {"old": {b"g": b"3"}}),
}


@pytest.fixture(scope="module")
def nodes():
    with redis_cluster(2) as nodes:
        yield nodes


@pytest.mark.parametrize("keys_moved", [False, True])
@pytest.mark.parametrize("name", CHANGES)
async def test_a_change_is_never_half_done(nodes, job_name, name, keys_moved):
    change, after = CHANGES[name]
    slot = key_slot(f"{job_name}:0".encode())
    store = RedisStore(nodes[0].url.replace("redis://", "redis+cluster://"), job_name, 30)
    try:
        await store.apply(0, Change(put={(name, b"f"): entries[b"f"] for name, entries in BEFORE.items()}))
        source, target = sorted(nodes, key=lambda node: -node.client.execute_command("CLUSTER COUNTKEYSINSLOT", slot))
        keys = source.client.keys(f"*{job_name}*")
        set_slot(target, slot, "IMPORTING", source)
        set_slot(source, slot, "MIGRATING", target)
        if keys_moved:
            source.client.migrate(HOST, target.port, keys, 0, 30_000)
        with suppress(StoreUnavailable):
            await store.apply(0, change)
        if not keys_moved:
            source.client.migrate(HOST, target.port, keys, 0, 30_000)
        for node in (target, source):
            set_slot(node, slot, "NODE", target)
        found = await store.read(0, dict.fromkeys(BEFORE))
        assert found in (BEFORE, after)
        if found == BEFORE:
            await store.apply(0, change)
            assert await store.read(0, dict.fromkeys(BEFORE)) == after
    finally:
        await store.close()
        for node in nodes:
            node.client.flushall()


def set_slot(node, slot, state, other):
    node.client.execute_command("CLUSTER", "SETSLOT", slot, state, other.client.execute_command("CLUSTER", "MYID"))
