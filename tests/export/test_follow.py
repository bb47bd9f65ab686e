"""A follower keeps its target equal to `query`, whatever happens to the store, the target and itself."""

import asyncio
from random import Random

import polars as pl
import pytest
from prometheus_client import REGISTRY

import streambird as sb
from streambird.client import scanning
from streambird.client.coverage import UNMATCHED
from streambird.client.sealing import seal
from streambird.export import mirror
from streambird.export.target import TargetError
from streambird.metrics import health
from streambird.protocol import changes, layout
from streambird.protocol.expiry import Expiry
from tests.export.support import assert_holds, export, until
from tests.protocol.clicks import at, clicks, instant
from tests.protocol.offloading import Place, offload

QUESTIONS = [
    {},
    {"by": "1h"},
    {"by": "1w", "start": at(3), "end": at(70), "having": "n < 4"},
    {"by": "1d", "group": "page", "where": "page is not null"},
    {"by": "6h", "last": "24h", "having": "n > 1"},
    {"last": "12h", "values": ["n"], "having": "n > 1"},
    {"last": "12h"},
    {"this": "1d", "group": "none"},
    {"by": "6h", "window": "1d"},
    {"by": "1d", "window": "2d", "last": "2d", "having": "n < 3"},
]


@pytest.mark.parametrize("options", QUESTIONS, ids=lambda options: "-".join(options) or "all")
async def test_it_equals_query_through_late_events_backfills_and_time(open_site, table, follow, set_clock, options):
    random, now = Random(str(options)), 40.5
    set_clock(now)
    site = await open_site(key=["page", "user"], values={"n": sb.Count(), "heat": sb.Decayed(half_life="1h")})

    def some(count, first, last):
        pages = ["/", "/a", None]
        hours = (random.randrange(int(first), int(last)) for _ in range(count))
        return [one for hour in hours for one in clicks(hour, page=random.choice(pages), user=random.randrange(3))]

    running, rows = await follow(site, table, **options), 0
    for step in range(8):
        if step % 4 == 3:
            await site.backfill(some(5, now - 24, now), allow_shrink=True)
        elif step % 4 == 2:
            set_clock(now := now + 7)
        else:
            await site.stream(some(12, now - 12, now + 1) + some(3, 0, now + 40))
        rows += (await running.assert_equals_query()).height
    assert rows


async def test_its_cost_follows_what_changed(site, table, follow, monkeypatch):
    await site.stream([event for page in range(300) for event in clicks(1, 25, 49, page=f"/{page}")])
    running, read = await follow(site, table, by="1h"), []

    async def recording(shards, question, **options):
        read.append((question.start, question.end, len(options["keys"])))
        return await scanning.scan(shards, question, **options)

    with monkeypatch.context() as patch:
        patch.setattr(mirror, "scan", recording)
        await site.stream(clicks(25, page="/7"))
        await running.settle()
    assert read == [(instant(25), instant(26), 1)]
    assert running.follower.totals["written"] == 901
    for _ in range(2):  # So many keys are read once by a scan, and once by their names.
        await site.stream([event for page in range(250) for event in clicks(49, page=f"/{page}")])
        await running.assert_equals_query()


async def test_a_row_stays_as_it_was_once_it_begins_to_expire(open_site, place, follow, set_clock, events_keep_coming):
    set_clock(30)
    site = await open_site(keep="2d")
    await site.stream(clicks(1, 20, 25))
    running = await follow(site, place, by="1d")
    for hour, events in ((60, clicks(21, 26)), (200, clicks(199))):  # The first day is then half gone, and later whole.
        set_clock(hour)
        await Expiry(site.shards).advance(instant(hour))
        await site.stream(events)
        await running.settle()
    running.stop.set()
    await running.task
    await export(site, place, by="1d")
    await assert_holds(place, {("/", 0): 2, ("/", 24): 2, ("/", 192): 1})


async def test_offloading_changes_no_row_and_late_events_still_arrive(site, table, follow, tmp_path):
    await site.stream(clicks(1, 2, 25))
    running = await follow(site, table, by="1d")
    await offload(site.shards, Place(str(tmp_path / "offloaded")))
    assert any(span["offloaded"] for span in (await running.assert_equals_query()).coverage)
    assert running.follower.totals == {"written": 2, "deleted": 0}
    await site.stream(clicks(3))
    await running.settle()
    await assert_holds(table, {("/", 0): 3, ("/", 24): 1})


async def test_it_waits_for_an_offloaded_file_that_is_missing(site, table, follow, tmp_path):
    async def is_waiting():
        return running.task.done() or health.check() == ([], ["the export waits for the store"])

    await site.stream(clicks(1, 2))
    running, place = await follow(site, table, by="1d"), Place(str(tmp_path / "offloaded"))
    await offload(site.shards, place)
    await running.settle()  # No read is then under way that could put a file back into the cache.
    for name in (files := place.files()):
        place.put(name, None)
    await site.stream(clicks(3))
    await until(is_waiting)
    await assert_holds(table, {("/", 0): 2})
    for name, data in files.items():
        place.put(name, data)
    await running.settle()
    await assert_holds(table, {("/", 0): 3})


async def test_a_derived_column_is_marked_while_the_store_has_a_later_one(open_site, place, follow):
    async def doubts_are(*expected):
        return await place.doubts() == set(expected)

    site = await open_site(derive={"price": pl.col("n") * 2, "same": pl.col("n") + 1})
    await site.stream(clicks(1))
    await follow(site, place)
    await open_site(derive={"price": pl.col("n") * 3, "same": pl.col("n") + 1, "new": pl.col("n")})
    await until(lambda: doubts_are("the job now computes price otherwise: restart the export"))
    await site.shards.register()
    await until(doubts_are)


async def test_a_column_is_marked_while_the_store_has_a_later_function_behind_it(open_site, table, follow):
    async def doubts_are(*expected):
        return await table.doubts() == set(expected)

    def priced(cents):
        return open_site(values={"n": sb.Count(), "price": sb.Count().then(lambda n: n * cents)})

    site = await priced(2)
    await site.stream(clicks(1))
    await follow(site, table)
    await priced(3)
    await until(lambda: doubts_are("the job now computes price otherwise: restart the export"))
    await priced(2)
    await until(doubts_are)


async def test_an_event_too_late_for_the_finest_buckets_arrives_and_so_does_a_seal(
    open_site, table, follow, set_clock, events_keep_coming
):
    set_clock(100)
    site = await open_site(every=["1h", "1d"], keep={"1h": "1d"})
    await site.stream(clicks(1, 99))
    running = await follow(site, table, by="1d")
    await Expiry(site.shards).advance(instant(100))
    await site.stream(clicks(2))
    await seal(site.client, instant(24), force=True)
    await running.settle()
    await assert_holds(table, {("/", 0): 2, ("/", 96): 1})
    assert table.server.run(f'SELECT "from", "to" FROM {table.name}_coverage WHERE sealed') == [(at(0), at(24))]


async def test_a_total_falls_as_its_buckets_expire(open_site, table, follow, set_clock):
    set_clock(30)
    site = await open_site(keep="2d")
    await site.stream(clicks(1, 25) + clicks(1, page="/old"))
    running = await follow(site, table)
    set_clock(60)
    await running.settle()
    await assert_holds(table, {"/": 1})
    assert await table.doubts() == {"the buckets have expired"}


async def test_doubts_reach_the_target_and_leave_it(site, place, follow):
    await site.stream(clicks(1))
    running = await follow(site, place, by="1h")
    await site.backfill(clicks(1, 2, 3))
    for events, doubts in (([], {UNMATCHED}), (clicks(2, 3), set())):
        await site.stream(events)
        await running.assert_equals_query()

        async def has_them(doubts=doubts):
            return await place.doubts() == doubts

        await until(has_them)


async def test_the_coverage_shows_that_the_follower_of_a_quiet_table_is_alive(site, table, follow):
    await site.stream(clicks(1))
    await follow(site, table)
    first = table.server.run(query := f"SELECT exported_at FROM {table.name}_coverage")

    async def has_moved():
        return table.server.run(query) > first

    await until(has_moved)


async def test_the_queues_are_emptied_during_a_long_step(site, table, follow):
    running, is_writing, goes_on = await follow(site, table), asyncio.Event(), asyncio.Event()
    put = running.follower.target.put

    async def slowly(*arguments, **options):
        is_writing.set()
        await goes_on.wait()
        return await put(*arguments, **options)

    async def are_empty():
        snapshots = await site.shards.read_all(changes.WANTED)
        return not any(changes.Queue.load(queue).tickets for one in snapshots for queue in one[layout.QUEUES].values())

    running.follower.target.put = slowly
    await site.stream(clicks(1))
    await is_writing.wait()
    await site.stream(clicks(2, page="/a"))
    await until(are_empty)
    goes_on.set()
    await running.assert_equals_query()


async def test_an_export_that_is_cut_short_says_so_in_its_coverage(site, table, monkeypatch):
    await site.stream(clicks(25))
    await site.backfill(clicks(1))
    step = mirror.Mirror.step

    async def one_step(self):
        await step(self)
        raise InterruptedError

    with monkeypatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(mirror.Mirror, "step", one_step)
        await export(site, table, by="1d")
    await assert_holds(table, {("/", 24): 1})
    assert table.server.run(f'SELECT "from" FROM {table.name}_coverage WHERE partial = %s', mirror.BEHIND) == [(at(0),)]


async def test_a_stalled_follower_cannot_overwrite_a_later_read(site, place, follow):
    await site.stream(clicks(1))
    stalled, has_read, wakes = await follow(site, place), asyncio.Event(), asyncio.Event()
    put = stalled.follower.target.put

    async def stall(*arguments, **options):
        has_read.set()
        await wakes.wait()
        return await put(*arguments, **options)

    stalled.follower.target.put = stall
    await site.stream(clicks(2, 3))
    await has_read.wait()
    await site.backfill(clicks(1, 2), allow_shrink=True)
    successor = await follow(site, place)
    wakes.set()
    with pytest.raises(TargetError, match="a later export has taken over"):
        await stalled.task
    await assert_holds(place, {"/": 2})
    await site.stream(clicks(30))
    await successor.assert_equals_query()


async def test_it_waits_for_a_target_that_is_away(site, table, follow, job_name):
    running = await follow(site, table)
    table.server.stop()
    try:
        await site.stream(clicks(1))

        async def is_waiting():
            return health.check() == ([], ["the export waits for the target"])

        await until(is_waiting)
        assert b"followers" not in await site.stored("job")
    finally:
        table.server.start()
    await running.settle()
    await assert_holds(table, {"/": 1})
    labels = {"job_name": job_name, "table": "pages"}
    assert REGISTRY.get_sample_value("streambird_export_retries_total", labels | {"service": "target"})
    assert REGISTRY.get_sample_value("streambird_export_rows_total", labels | {"action": "written"}) == 1
    assert health.check() == ([], [])


class TestWithItsOwnRedis:
    @pytest.fixture
    def store_url(self, own_redis):
        return own_redis.url

    async def test_a_lower_read_wins_after_redis_has_lost_writes(self, site, table, follow, own_redis):
        await site.stream(clicks(1))
        running = await follow(site, table)
        own_redis.client.save()
        await site.stream(clicks(2) + clicks(2, page="/lost"))
        await running.assert_equals_query()
        own_redis.restart()
        await running.settle()
        await assert_holds(table, {"/": 1})

    async def test_it_outlasts_a_reset(self, site, table, follow):
        await site.stream(clicks(1))
        running = await follow(site, table)
        await site.store.clear()
        site.log.clear()
        await site.stream(clicks(1, page="/new"))
        await running.settle()
        await assert_holds(table, {"/new": 1})
