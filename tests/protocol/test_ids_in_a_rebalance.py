"""Workers that hold the same records of a source with ids do not keep each other from committing them."""

import asyncio
from itertools import count

from tests.protocol.test_ids import Meter, call, make_job

WORKERS, DAYS, EVENTS = 6, 8, 1000
MOST_WRITES = 6000
"""One worker alone makes about 70 writes, and all six together about 800."""


async def test_workers_that_claim_the_same_records_all_finish_and_count_them_once(open_site, job_name):
    meters, writes = [Meter(await open_site(make_job(job_name))) for _ in range(WORKERS)], count()

    def limited(apply):
        async def write(shard, change):
            assert next(writes) < MOST_WRITES, "the workers go on ending each other's claims"
            return await apply(shard, change)

        return write

    for meter in meters:
        await meter.begin()
        meter.log["t/0"] += [call(n % (24 * DAYS), str(n), f"user {n % 50}") for n in range(EVENTS)]
        meter.site.store.apply = limited(meter.site.store.apply)
    await asyncio.gather(*(meter.stream() for meter in meters))
    assert sum(sum(day.values()) for day in await meters[0].days(DAYS)) == EVENTS
