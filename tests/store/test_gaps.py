"""Stretches of the log that the stream never read."""

from streambird.store.commit import commit
from tests.store.clicks import at, clicks, instant, spans


async def coverage(site):
    return spans((await site.client.get("pages", "/", start=at(0), end=at(96))).coverage)


async def test_all_before_a_stream_that_began_later_is_partial(site):
    site.log += clicks(1, 25)
    await site.begin(offset=2, time=instant(26))
    await site.stream(clicks(27, 49))
    assert await coverage(site) == [
        (0, 24, "none", "the stream began later"),
        (24, 48, "stream", "the stream began later"),
        (48, 72, "stream", None),
        (72, 96, "none", None),
    ]


async def test_a_backfill_fills_the_gap(site):
    site.log += clicks(1)
    await site.begin(offset=1, time=instant(2))
    await site.backfill(clicks(1))
    await site.stream(clicks(3))
    assert await site.day() == (2, "batch+stream", 0, None)


async def test_files_of_the_present_batch_must_reach_past_the_gap(site, set_clock):
    set_clock(6)
    await site.begin(offset=3, time=instant(5))
    await site.backfill(clicks(1, 2))
    assert await site.day() == (2, "batch", 0, "the stream began later")
    await site.backfill(clicks(1, 2, 5))
    assert await site.day() == (3, "batch", 0, None)


async def test_the_origin_is_settled_on_the_first_start(site, open_site):
    await site.begin(offset=5, time=instant(1))
    assert (await (await open_site()).begin(offset=0)).offset == 5


async def test_skipped_offsets_make_their_span_partial(site):
    await site.stream(clicks(1))
    await site.stream(clicks(25))
    site.log += clicks(26, 49)
    await site.positions.skip("0", await site.begin(), 4, instant(50), replaced=False)
    await site.stream(clicks(51, 73))
    assert await coverage(site) == [
        (0, 24, "stream", None),
        (24, 72, "stream", "the stream skipped lost offsets"),
        (72, 96, "stream", None),
    ]


async def test_a_replaced_log_fences_what_was_read_from_the_old_one(site):
    await site.stream(clicks(1, 2))
    site.log += clicks(3)
    stale, stuck = site.cut(0, 3), await site.begin()
    site.log.clear()
    for _ in range(2):
        await site.positions.skip("0", stuck, 0, instant(4), replaced=True)
    assert (await commit(site.shards, stale)).behind == {"0"}
    await site.stream(clicks(5))
    assert await site.day() == (3, "stream", 0, "the log was replaced")
