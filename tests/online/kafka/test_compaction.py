"""Records that compaction removed before they were read are a gap. Other unused offsets are not."""

import asyncio

import pytest

from streambird.online import daemon
from streambird.online.kafka import record_batches
from streambird.protocol import layout
from streambird.protocol.gaps import Gap
from streambird.protocol.opening import open_shards
from tests.cli.support import click, clicks, streambird
from tests.online.archive.archives import HOUR, TEN, extents_in, send
from tests.online.kafka.topics import compacted, transact

REASON = "compaction removed unread records"


def gaps(app):
    """The gaps of each shard, which must all be the same."""

    async def read():
        async with open_shards(app.job, app.store) as shards:
            return await shards.read_all({layout.GAPS: None})

    (found,) = {tuple(Gap.load(*entry) for entry in shard[layout.GAPS].items()) for shard in asyncio.run(read())}
    return found


def doubts(app, *options):
    return {span["partial"] for span in app.query(*options)["coverage"]} - {None}


def keyed(keys, start):
    return [(0, start + number, b"%d" % key, click(start + number)) for number, key in enumerate(keys)]


@pytest.fixture
def topic(kafka):
    """A record whose timestamp is over an hour after a segment's first closes that segment."""
    return kafka.create_topic(cleanup_policy="compact", segment_ms=HOUR, min_cleanable_dirty_ratio=0)


def test_the_stream_goes_on_and_marks_the_span_and_the_archive_has_a_hole(app, kafka, topic, tmp_path):
    send(kafka, topic, keyed([100], TEN))
    app.catch_up(kafka.url(topic))
    send(kafka, topic, keyed([number % 10 for number in range(1000)], TEN + 1))
    send(kafka, topic, keyed([101], TEN + 48 * HOUR))
    asyncio.run(compacted(kafka, topic, 1))
    app.catch_up(kafka.url(topic))
    assert (app.count(), doubts(app), doubts(app, "--from", "2026-01-02")) == (12, {REASON}, set())
    streambird("archive", kafka.url(topic), tmp_path / "archive", "--until-caught-up")
    (extent,) = extents_in(tmp_path / "archive")
    assert extent.holes == [(1, 991, TEN + 991, True)]
    assert gaps(app) == (Gap(REASON, "clicks", f"{topic}/0", TEN, TEN + 991, extent.topic_id, 1, 991, 990),)


def test_one_gap_takes_in_all_that_was_removed_wherever_batches_are_cut(app, kafka, topic, monkeypatch):
    monkeypatch.setattr(daemon, "MAX_RECORDS", 1)
    monkeypatch.setattr(record_batches, "_RUN_BYTES", 1)
    send(kafka, topic, keyed([1, 0, 2, 0, 0], TEN))  # The last offsets of this batch are removed.
    send(kafka, topic, keyed([0, 3], TEN + 10))
    send(kafka, topic, keyed([4], TEN + 48 * HOUR))
    asyncio.run(compacted(kafka, topic, 1))
    app.catch_up(kafka.url(topic))
    (gap,) = gaps(app)
    assert (app.count(), gap.first, gap.end, gap.records, gap.until) == (5, 1, 5, 3, TEN + 10)


def test_records_that_were_read_before_they_were_removed_are_no_gap(app, kafka, topic):
    send(kafka, topic, keyed([0, 0, 1, 0], TEN))
    app.catch_up(kafka.url(topic))
    send(kafka, topic, keyed([2], TEN + 48 * HOUR))
    asyncio.run(compacted(kafka, topic, 0))
    app.catch_up(kafka.url(topic))
    assert (app.count(), gaps(app)) == (5, ())


def test_markers_and_aborted_transactions_are_no_gap(app, kafka):
    topic = kafka.create_topic()
    asyncio.run(transact(kafka, topic, (clicks(2), False), (clicks(3), True), (clicks(4), False)))
    app.catch_up(kafka.url(topic))
    assert (app.count(), gaps(app)) == (3, ())
