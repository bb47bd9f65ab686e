"""A store counts each id once, through the stream and through backfills."""

import asyncio
from dataclasses import dataclass
from datetime import datetime

import polars as pl
import pytest

import streambird as sb
from streambird.batch.backfill.backfill import backfill
from streambird.batch.backfill.plan import Policy
from streambird.batch.backfill.up_to_now import backfill_up_to_now
from streambird.batch.engines.mapreduce import File, Settings
from streambird.client.coverage import CHANGED
from streambird.protocol import layout, seals
from streambird.protocol.cells.keys import by_shard, encode_keys
from streambird.protocol.expiry import Expiry
from streambird.protocol.ids import retiring
from streambird.protocol.publishing.swap import Publisher
from streambird.protocol.streaming.commit import commit
from streambird.protocol.streaming.positions import Position, Positions
from tests.protocol.archiving import TOPIC_ID, ListFeed
from tests.protocol.clicks import at, instant
from tests.protocol.feeding import micro_batch, write_lines
from tests.protocol.recording import maps_touched, restoring

LACKS = "the files have events that the store lacks"
TWICE = "some events may be counted twice"
PEOPLE = ["ann", "bob", "cyd", "dee", "eve", "fay"]


@dataclass
class Call:
    ts: datetime
    id: str
    who: str
    units: int


def call(hour, id, who="ann", units=1):
    return {"ts": at(hour), "id": id, "who": who, "units": units}


def make_job(name, id="id", **table):
    job = sb.Job(name)
    calls = job.source("calls", Call, time="ts", id=id)
    calls.sum_by_key("usage", key="who", every="1h", values={"units": sb.Sum("units")}, **table)
    return job


def home_of(meter, who):
    (shard,) = by_shard(encode_keys(meter.client.job.table("usage"), pl.DataFrame({"who": [who]})).to_list(), 8)
    return shard


class Meter:
    """A job with ids in a store, and a topic of two partitions."""

    def __init__(self, site):
        self.site, self.client, self.shards = site, site.client, site.shards
        self.log, self.written, apply = {"t/0": [], "t/1": []}, set(), site.store.apply

        async def noting(shard, change):
            self.written |= maps_touched(change)
            return await apply(shard, change)

        site.store.apply = noting

    async def save(self, shard):
        return await self.site.store.read(shard, dict.fromkeys(self.written))

    async def roll_back(self, shard, saved):
        await self.site.store.apply(shard, restoring(self.written, saved))

    async def begin(self):
        await self.shards.register()
        return await Positions(self.shards, "calls").begin(dict.fromkeys(self.log, Position(0, 0, topic_id=TOPIC_ID)))

    async def stream(self, *events, partition="t/0"):
        self.log[partition] += events
        lacking = range((await self.begin())[partition].offset, len(self.log[partition]))
        return await commit(self.shards, micro_batch(self.shards, "calls", self.log, {partition: lacking}, 0, TOPIC_ID))

    async def backfill(self, *events, **policy):
        """Each day has a file of its own, which changes only if its events do."""
        files = []
        for day in sorted({event["ts"].day for event in events}):
            ours = [event for event in events if event["ts"].day == day]
            path = self.site.folder / f"{day}-{abs(hash(repr(ours)))}.jsonl"
            files.append(File("calls", path if path.exists() else write_lines(path, ours)))
        return [result.outcome for result in await backfill(self.shards, files, Settings(), Policy(**policy))]

    async def days(self, count=2):
        """Each day's units by person, or why the day is marked."""
        scans = [await self.client.scan("usage", start=at(24 * n), end=at(24 * n + 24)) for n in range(count)]
        return [dict(rows.rows()) if rows.complete else rows.coverage[0]["partial"] for rows in scans]

    async def seal(self, hour):
        await seals.extend(self.shards, instant(hour))
        await seals.record(self.shards)
        await retiring.retire(self.shards)

    async def batches_with_ids(self):
        states = await self.site.stored(layout.IDS)
        return sorted((int(at) - instant(0)) // 86_400_000 for at, state in states.items() if state != retiring.GONE)


@pytest.fixture
async def meter(open_site, job_name):
    return Meter(await open_site(make_job(job_name)))


async def test_the_stream_keeps_the_first_copy_that_it_sees(meter):
    outcome = await meter.stream(call(2, "a"), call(2, "a"), call(3, "b", units=4))
    assert (outcome.events, outcome.copies) == (2, 1)
    outcome = await meter.stream(*(call(1, "a", who, 9) for who in PEOPLE), call(25, "b"), partition="t/1")
    assert (outcome.events, outcome.copies) == (0, 7)
    assert await meter.days() == [{"ann": 5}, {}]


async def test_a_copy_counts_again_only_after_a_whole_batch_without_one(meter):
    for hour, id in [(1, "chain"), (25, "chain"), (49, "chain"), (1, "apart"), (49, "apart")]:
        await meter.stream(call(hour, id))
    assert await meter.days(3) == [{"ann": 2}, {}, {"ann": 1}]


async def test_two_workers_that_race_with_copies_count_each_id_once(meter):
    await meter.begin()
    await asyncio.gather(
        meter.stream(*(call(23, str(n), PEOPLE[n % 2]) for n in range(300))),
        meter.stream(*(call(23 + n % 2, str(n), PEOPLE[n % 3]) for n in range(300)), partition="t/1"),
    )
    assert sum(sum(day.values()) for day in await meter.days()) == 300


async def test_a_copy_that_is_committed_between_a_claim_and_its_commit_counts_alone(meter):
    await meter.begin()
    store, apply, rivals = meter.site.store, meter.site.store.apply, [call(2, "a", units=5)]

    async def overtaken(shard, change):
        if rivals and any(probe.into.endswith("counted") for probe in change.probe if probe.into):
            await meter.stream(rivals.pop(), partition="t/1")
        return await apply(shard, change)

    store.apply = overtaken
    await meter.stream(call(1, "a"))
    assert await meter.days(1) == [{"ann": 5}]


@pytest.mark.parametrize("shard", range(3))
async def test_a_shard_that_is_rolled_back_counts_no_other_copy_as_well(meter, shard):
    await meter.begin()
    before = await meter.save(shard)
    await meter.stream(*(call(23, str(n), PEOPLE[n % 6]) for n in range(60)))
    await meter.stream(*(call(23 + n % 2, str(n), PEOPLE[n % 5]) for n in range(60)), partition="t/1")
    await meter.roll_back(shard, before)
    await meter.stream(partition="t/1")
    await meter.stream()
    assert sum(sum(day.values()) for day in await meter.days()) == 60


async def test_a_new_copy_that_takes_a_forgotten_claim_is_marked_until_a_backfill(meter):
    await meter.begin()
    saved = {shard: await meter.save(shard) for shard in range(8)}
    first, second = ([call(hour, str(n), who) for n in range(40)] for hour, who in [(1, "ann"), (2, "bob")])
    await meter.stream(*first)
    shard, *_ = [n for n in saved if not (await meter.site.store.scan(n, [layout.index(str(instant(0)))]))[0]]
    await meter.roll_back(shard, saved[shard])
    await meter.stream(*second, partition="t/1")
    await meter.stream()
    assert await meter.days(1) == [TWICE]
    assert await meter.backfill(*first, *second) == ["published"]
    assert await meter.days(1) == [{"ann": 40}]


async def test_a_backfill_settles_on_the_earliest_copy(meter):
    events = [call(25, "a", "bob", 2), call(23, "a", "ann", 3), call(26, "b")]
    for event in events:
        await meter.stream(event)
    assert await meter.days() == [{}, {"ann": 1, "bob": 2}]
    assert await meter.backfill(*events) == ["published", "published"]
    assert await meter.days() == [{"ann": 3}, {"ann": 1}]
    assert await meter.backfill(*events) == ["unchanged", "unchanged"]


async def test_an_earlier_copy_in_a_new_file_republishes_the_next_batch(meter):
    assert await meter.backfill(call(25, "a"), call(26, "b")) == ["published"]
    assert await meter.backfill(call(23, "a"), call(25, "a"), call(26, "b")) == ["published", "published"]
    assert await meter.days() == [{"ann": 1}, {"ann": 1}]


async def test_a_later_copy_in_a_new_file_leaves_the_batch_before_alone(meter):
    await meter.backfill(call(23, "a"))
    assert await meter.backfill(call(25, "a"), call(26, "b")) == ["published"]
    assert await meter.days() == [{"ann": 1}, {"ann": 1}]


async def test_a_copy_in_a_batch_that_is_held_back_stays_until_that_is_replaced(meter):
    events = [call(25, "a"), call(23, "a"), call(26, "b")]
    for event in events:
        await meter.stream(event)
    assert await meter.backfill(*events[:2]) == ["published", "held back"]
    assert await meter.days() == [{}, {"ann": 2}]
    assert await meter.backfill(*events) == ["published", "published"]
    assert await meter.days() == [{"ann": 1}, {"ann": 1}]


async def test_a_backfill_fails_if_another_has_moved_the_copy_that_it_yields_to(meter, monkeypatch):
    events, publish = [call(25, "a"), call(23, "a")], Publisher.publish
    for event in events:
        await meter.stream(event)

    async def overtaken(*arguments, **options):
        monkeypatch.setattr(Publisher, "publish", publish)
        await meter.backfill(*events)
        return await publish(*arguments, **options)

    monkeypatch.setattr(Publisher, "publish", overtaken)
    with pytest.raises(sb.StoreError, match="another backfill"):
        await meter.backfill(*events, end=instant(24), allow_shrink=True)
    assert await meter.days() == [{"ann": 1}, {}]


async def test_a_range_is_backfilled_as_run_would_count_it(meter):
    await meter.backfill(*(events := [call(23, "a"), call(25, "a"), call(26, "b")]), start=instant(24))
    await meter.stream(call(25, "a"), call(23, "a"))
    assert await meter.days() == [LACKS, {"ann": 1}]
    await meter.backfill(*events, start=instant(24))
    assert await meter.days() == [{"ann": 1}, {"ann": 1}]


async def test_ids_make_the_seam_exact_for_plain_files(meter):
    await meter.backfill(*(call(hour, str(hour)) for hour in range(24)))
    outcome = await meter.stream(call(5, "5"), call(5, "late"), call(5, "5"), call(6, "6", "bob"))
    assert (outcome.events, outcome.withheld) == (1, 3)
    assert await meter.days(1) == [{"ann": 25}]


async def test_files_that_lack_an_id_are_held_back_however_many_events_they_have(meter):
    await meter.stream(call(2, "a"), call(2, "b"))
    assert await meter.backfill(call(1, "c"), call(2, "a"), call(3, "d")) == ["held back"]
    assert await meter.backfill(call(1, "c"), call(2, "a"), call(3, "d"), allow_shrink=True) == ["published"]
    await meter.stream(call(2, "e"))
    assert await meter.days(1) == [{"ann": 4}]


async def test_dropping_a_copy_is_no_shrink(meter):
    events = [call(1, "a"), call(2, "b"), call(3, "a"), call(4, "a")]
    await meter.stream(*events)
    for some in (events, events[:2]):
        assert await meter.backfill(*some) == ["published"]
        assert await meter.days(1) == [{"ann": 2}]


async def test_giving_a_job_ids_removes_the_copies_at_the_next_backfill(open_site, job_name):
    events = [call(1, "a"), call(1, "a"), call(2, "b")]
    await (old := Meter(await open_site(make_job(job_name, id=None)))).stream(*events)
    new = Meter(await open_site(make_job(job_name)))
    new.log = old.log
    assert await new.backfill(*events) == ["published"]
    await new.stream(call(1, "a"), call(1.5, "c"))
    assert await new.days(1) == [{"ann": 3}]


@pytest.fixture(params=[None, ["id", "who"]], ids=["no id", "other id"])
async def upgraded(open_site, job_name, request):
    """The first day was counted and sealed by a job with other ids or none."""
    await (old := Meter(await open_site(make_job(job_name, id=request.param)))).stream(call(23, "a"))
    await old.seal(24)
    new = Meter(await open_site(make_job(job_name)))
    new.log = old.log
    return new


async def test_the_stream_marks_the_batch_after_one_that_predates_the_ids(upgraded):
    await upgraded.stream(*(events := [call(25, "a"), call(26, "b"), call(49, "c")]))
    assert await upgraded.days(3) == [{"ann": 1}, TWICE, {"ann": 1}]
    await upgraded.backfill(call(23, "a"), *events)
    assert await upgraded.days(3) == [{"ann": 1}] * 3


async def test_a_backfill_needs_the_files_of_a_batch_that_predates_the_ids(upgraded):
    await upgraded.backfill(call(25, "b"))
    assert await upgraded.days() == [{"ann": 1}, TWICE]
    await upgraded.backfill(call(25, "b"), accept_files=True)
    assert await upgraded.days() == [{"ann": 1}, {"ann": 1}]


async def test_a_copy_counts_once_the_batch_before_has_given_up_the_earlier_one(meter):
    rest = [call(1, "b"), call(25, "a"), call(49, "c")]
    await meter.backfill(call(23, "a"), *rest)
    assert await meter.backfill(*rest, start=instant(0), end=instant(24), allow_shrink=True) == ["published"]
    assert await meter.days(3) == [{"ann": 1}, LACKS, {"ann": 1}]
    assert await meter.backfill(*rest) == ["unchanged", "published", "unchanged"]
    assert await meter.days(3) == [{"ann": 1}] * 3


async def test_a_sealed_copy_wins(meter):
    await meter.stream(call(23, "a"))
    await meter.seal(24)
    await meter.stream(call(23, "late"), call(25, "a"), call(25, "late"))
    events = [call(23, "a"), call(23, "late"), call(25, "a"), call(25, "late")]
    assert await meter.backfill(*events) == ["sealed", "published"]
    assert await meter.days() == [{"ann": 1}, {"ann": 1}]


async def test_a_shard_that_counts_other_copies_after_their_ids_have_gone_is_not_taken_for_sealed(meter):
    await meter.begin()
    saved = await meter.save(shard := home_of(meter, "bob"))
    await meter.stream(*(call(1, str(n)) for n in range(40)))
    await meter.stream(*(call(2, str(n), "bob") for n in range(40)), partition="t/1")
    await meter.seal(48)
    await meter.roll_back(shard, saved)
    for partition in ("t/1", "t/0"):
        await meter.stream(partition=partition)
    assert await meter.days(1) == [CHANGED]


async def test_a_shard_that_reads_sealed_records_again_keeps_their_ids_until_it_has_them_all(meter):
    await meter.begin()
    saved = await meter.save(shard := home_of(meter, "ann"))
    for partition in meter.log:
        await meter.stream(*(call(1, str(n)) for n in range(40)), partition=partition)
    await meter.seal(48)
    await meter.roll_back(shard, saved)
    for partition in meter.log:
        await meter.stream(partition=partition)
        await retiring.retire(meter.shards)
    assert (await meter.days(1), await meter.batches_with_ids()) == ([{"ann": 40}], [])


async def test_a_backfill_up_to_now_waits_for_a_stream_that_is_on_its_way_to_the_cut(meter, monkeypatch):
    monkeypatch.setattr("streambird.batch.backfill.ids._STILL_SECONDS", 60)
    await meter.stream(call(1, "a"))
    meter.log["t/0"].append(call(2, "b"))
    feeds = {"calls": ListFeed(meter.log, instant(4))}
    running = asyncio.create_task(backfill_up_to_now(meter.shards, [], feeds, Settings(), Policy()))
    assert not (await asyncio.wait([running], timeout=1))[0]
    await meter.stream(call(3, "b", "bob"), partition="t/1")
    await meter.stream()
    await running
    assert sum((await meter.days(1))[0].values()) == 2


async def test_ids_go_once_their_batch_and_its_neighbours_are_sealed(meter):
    await meter.stream(*(events := [call(24 * day + 1, str(day)) for day in range(3)]))
    await meter.seal(48)
    assert await meter.batches_with_ids() == [1, 2]
    for name in layout.id_sets(str(instant(0))):
        assert name.endswith("copies") or name in meter.written
        assert await meter.site.stored(name) == {}
    await seals.withdraw(meter.shards, instant(0))
    assert await meter.days(1) == [{"ann": 1}]
    await meter.stream(call(1, "0"))
    assert await meter.days(1) == [TWICE]
    await meter.backfill(*events, call(1, "0"))
    await meter.stream(call(1, "0"))
    assert await meter.days(1) == [{"ann": 1}]


@pytest.mark.usefixtures("events_keep_coming")
async def test_ids_go_once_their_batch_and_its_neighbours_have_expired(open_site, job_name):
    meter = Meter(await open_site(make_job(job_name, keep="1d")))
    await meter.stream(*(call(24 * day, str(day)) for day in range(3)))
    await Expiry(meter.shards).advance(instant(74))
    await retiring.retire(meter.shards)
    assert await meter.batches_with_ids() == [1, 2]


async def test_a_copy_past_the_cut_that_the_stream_met_first_counts_once(meter):
    await meter.stream(call(1, "a"))
    meter.log["t/0"].append(call(2, "b"))

    async def overtake():
        await meter.stream(call(3, "b", "bob"), call(3, "a"), call(3, "c"), partition="t/1")

    feeds = {"calls": ListFeed(meter.log, instant(4), overtake)}
    assert [one.outcome for one in await backfill_up_to_now(meter.shards, [], feeds, Settings(), Policy())] == [
        "published"
    ]
    await meter.stream(call(4, "c", "cyd"), call(4, "b"))
    assert await meter.days(1) == [{"ann": 2, "bob": 1}]


@pytest.mark.parametrize(("id", "expected"), [("a", TWICE), ("other", {"ann": 1})])
async def test_a_copy_that_the_stream_counts_just_before_a_swap_is_marked(meter, monkeypatch, id, expected):
    publish = Publisher.publish

    async def overtaken(*arguments, **options):
        await meter.stream(*(call(25, str(n)) for n in range(50)), call(25, id))
        return await publish(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Publisher, "publish", overtaken)
        await meter.backfill(call(23, "a"))
    assert await meter.days(1) == [expected]
    await meter.backfill(call(23, "a"))
    assert await meter.days(1) == [{} if id == "a" else expected]


async def test_a_dry_run_keeps_the_copy_that_a_sealed_batch_cannot_take(meter):
    await meter.backfill(call(1, "a"), call(25, "b"))
    await meter.seal(24)
    events = [call(1, "a"), call(23, "b"), call(24, "a"), call(25, "b"), call(26, "c")]
    files = [meter.site.file("all", events)._replace(source="calls")]
    results = await backfill(meter.shards, files, Settings(), Policy(dry_run=True))
    found = [(result.outcome, one.added, one.removed) for result in results for one in result.differences]
    assert found == [("sealed", 1, 0), ("published", 1, 0)]
