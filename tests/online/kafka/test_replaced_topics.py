"""A topic that is deleted, created again or cut back is never taken for the one that was read."""

import asyncio
import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from aiokafka.protocol.metadata import MetadataRequest_v4

from streambird.online.kafka import log as kafka_log
from streambird.online.kafka import replay, requests
from streambird.online.kafka import topic as topic_module
from streambird.online.kafka.buffered import PartitionBuffer
from streambird.online.kafka.messages import KafkaBookmark, Messages
from streambird.online.kafka.record_batches import RecordRun
from streambird.online.kafka.topic import Topic
from streambird.online.monitoring.monitor import monitoring
from streambird.protocol.opening import open_shards
from streambird.protocol.streaming import positions
from streambird.protocol.streaming.commit import commit
from streambird.protocol.streaming.microbatch import MicroBatch
from streambird.protocol.streaming.positions import Position, Positions
from streambird.store.contract import Change
from tests.cli.support import click, clicks, streambird, write_lines
from tests.online.archive.archives import HOUR, TEN, archived, extents_in, send
from tests.online.support import PATIENCE, archiving, frozen
from tests.services.kafka_server import joining_broker, kafka_server
from tests.services.process import wait_until


def events(count, start=TEN, url="/"):
    """Messages whose Kafka timestamps are their event times, a millisecond apart."""
    return [(0, start + number, None, click(start + number, url)) for number in range(count)]


def doubts(app, *options):
    return {span["partial"] for span in app.query(*options)["coverage"]} - {None}


def archive(kafka, topic, root, *options, status=0):
    return streambird("archive", kafka.url(topic), root, "--until-caught-up", *options, status=status)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "archive"


@pytest.fixture
def no_silence(monkeypatch):
    """However slow the machine, no pause counts as long enough to make a reader check for that reason."""
    monkeypatch.setattr(kafka_log, "_SILENCE_MS", 10**9)


@pytest.mark.usefixtures("no_silence")
@pytest.mark.parametrize("count", [100, 1000])
def test_a_topic_that_is_created_again_during_a_short_pause(app, kafka, topic, root, count):
    old = send(kafka, topic, events(100))
    with app.worker(kafka.url(topic)) as worker, archiving(kafka.url(topic), root) as (loop, archiver):
        app.wait_for(100)
        wait_until(lambda: archived(root) == old, "the archive", PATIENCE)
        with frozen(worker.loop), frozen(loop):
            kafka.recreate(topic)
            new = send(kafka, topic, events(count, TEN + 24 * HOUR))
        assert "created again" in str(worker.failure())
        assert "created again" in str(archiver.exception(PATIENCE))
    assert (app.count(), archived(root)) == (100, old)
    app.catch_up(kafka.url(topic), "--accept-loss")
    archive(kafka, topic, root, "--accept-loss")
    assert (app.count(), archived(root)) == (100 + count, sorted(old + new))
    assert (doubts(app), doubts(app, "--from", "2026-01-03")) == ({"the log was replaced"}, set())
    holes = sorted(extent.holes for extent in extents_in(root))
    assert holes == [[], [(100, None, TEN + 24 * HOUR, True)]]


def test_a_new_topic_is_read_from_its_start_whatever_its_timestamps(app, kafka, topic, root):
    old = send(kafka, topic, events(5, TEN + HOUR))
    app.catch_up(kafka.url(topic))
    archive(kafka, topic, root)
    kafka.recreate(topic)
    new = send(kafka, topic, events(8))
    shutil.rmtree(root / ".archive")
    assert "created again" in archive(kafka, topic, root, status=1).error
    app.catch_up(kafka.url(topic), "--accept-loss")
    archive(kafka, topic, root, "--accept-loss")
    assert (app.count(), doubts(app), archived(root)) == (13, {"the log was replaced"}, sorted(old + new))


def test_a_copy_of_the_topic_is_refused_and_once_accepted_doubles_nothing(app, kafka, topic, root):
    send(kafka, topic, events(5))
    app.catch_up(kafka.url(topic))
    archive(kafka, topic, root)
    kafka.recreate(topic)
    copy = send(kafka, topic, events(8))
    assert "created again" in app.catch_up(kafka.url(topic), status=1).error
    app.catch_up(kafka.url(topic), "--accept-loss")
    archive(kafka, topic, root, "--accept-loss")
    assert (app.count(), doubts(app), archived(root)) == (8, {"the log was replaced"}, copy)
    assert [] in [extent.holes for extent in extents_in(root)]


def test_a_position_of_0_3_0_gets_the_id_though_no_record_comes(app, kafka, topic):
    async def strip():
        async with open_shards(app.job, app.store) as shards:
            await shards.register()
            (position,) = (await Positions(shards, "clicks").read()).values()
            old = replace(position, topic_id=None, bookmark=position.bookmark.rpartition(":")[0])
            for shard in range(shards.count):
                await shards.store.apply(shard, Change({}, put={positions.place("clicks", f"{topic}/0"): old.dump()}))

    send(kafka, topic, events(5))
    app.catch_up(kafka.url(topic))
    asyncio.run(strip())
    app.catch_up(kafka.url(topic))
    assert (app.count(), doubts(app)) == (5, set())
    kafka.recreate(topic)
    send(kafka, topic, events(8))  # Its last record would pass for the old topic's.
    assert "its id was" in app.catch_up(kafka.url(topic), status=1).error


def test_with_no_ids_a_topic_is_known_by_its_last_record(app, kafka, topic, monkeypatch):
    monkeypatch.setattr(requests._TopicIdRequest, "_CLASSES", (MetadataRequest_v4,))  # As before Kafka 2.8.
    send(kafka, topic, events(5))
    for _ in range(2):
        app.catch_up(kafka.url(topic))
    kafka.recreate(topic)
    send(kafka, topic, events(8, TEN + HOUR))
    assert "created again, or cut back" in app.catch_up(kafka.url(topic), status=1).error
    app.catch_up(kafka.url(topic), "--accept-loss")
    assert app.count() == 13


def test_a_topic_that_is_deleted_under_its_readers_stays_deleted(app, kafka, topic, root):
    kafka.produce(topic, clicks(3))
    with (
        monitoring(app.job, app.store, {"clicks": Topic.parse(kafka.url(topic))}),
        app.worker(kafka.url(topic)) as worker,
        archiving(kafka.url(topic), root) as (_, archiver),
    ):
        app.wait_for(3)
        wait_until(lambda: archived(root), "the archive", PATIENCE)
        kafka.delete_topic(topic)
        assert f"topic {topic} was deleted" in str(worker.failure())
        assert f"topic {topic} was deleted" in str(archiver.exception(PATIENCE))
    assert topic not in kafka.topics()


def test_a_topic_that_is_deleted_under_a_replay_stays_deleted(kafka, topic, tmp_path, monkeypatch):
    messages = replay._messages
    monkeypatch.setattr(replay, "_messages", lambda *block: kafka.delete_topic(topic) or messages(*block))
    for module in (replay, topic_module):
        monkeypatch.setattr(module, "TIMEOUT_SECONDS", 5)
    result = streambird("replay", write_lines(tmp_path / "events.jsonl", clicks(3)), kafka.url(topic), status=1)
    assert f"topic {topic} was deleted" in result.error
    assert topic not in kafka.topics()


def test_no_command_creates_a_topic_whose_name_is_mistyped(app, kafka, root, tmp_path):
    app.catch_up(kafka.url("mistyped"), status=1)
    archive(kafka, "mistyped", root, status=1)
    streambird("replay", write_lines(tmp_path / "events.jsonl", clicks(3)), kafka.url("mistyped"), status=1)
    assert "mistyped" not in kafka.topics()


def test_other_clients_in_the_same_process_still_create_topics(kafka, topic):
    kafka.produce(f"{topic}-new", clicks(1))
    assert f"{topic}-new" in kafka.topics()


@pytest.mark.slow
@pytest.mark.usefixtures("no_silence")
def test_an_unclean_election_is_noticed_even_if_the_last_record_is_the_same_again(app, root):
    with kafka_server() as kafka:
        app.catch_up(kafka.url(kafka.create_topic()))  # This puts the group's coordinator on the first broker.
        with joining_broker(kafka, 2) as leader, joining_broker(kafka, 3) as follower:
            topic = kafka.create_topic(brokers=[3, 2], unclean_leader_election_enable="true")
            with app.worker(kafka.url(topic)) as worker, archiving(kafka.url(topic), root) as (loop, archiver):
                old = send(kafka, topic, events(10))
                app.wait_for(10)
                follower.shut_down()  # It led until now, so this is a clean election, which is no break.
                old += send(kafka, topic, events(10, TEN + 10))
                app.wait_for(20)
                wait_until(lambda: archived(root) == old, "the archive", PATIENCE)
                with frozen(worker.loop), frozen(loop):
                    leader.shut_down()
                    follower.start()
                    new = send(kafka, topic, events(9, TEN + 10, "/new") + events(6, TEN + 19))
                assert new[9] == old[19]
                assert "a new leader cut it back to offset 10" in str(worker.failure())
                assert "a new leader cut it back to offset 10" in str(archiver.exception(PATIENCE))
            assert (app.count(), archived(root)) == (20, old)
            assert "cut it back" in app.catch_up(kafka.url(topic), status=1).error
            app.catch_up(kafka.url(topic), "--accept-loss")
            archive(kafka, topic, root, "--accept-loss")
    assert (app.count(), doubts(app)) == (35, {"the log was replaced"})
    assert sorted(archived(root)) == sorted({*old, *new})
    ((*_, end, holes),) = extents_in(root)
    assert (end, [hole[:2] for hole in holes]) == (25, [(20, None)])


@pytest.mark.parametrize(("topic_id", "leader_epoch", "count"), [("A", 0, 8), ("A", 1, 5), ("B", 0, 5)])
async def test_a_shard_that_has_records_of_another_log_takes_no_more(app, topic_id, leader_epoch, count):
    """A worker may read from an older position while a commit of the old log's records is still on its way."""

    def micro(shards, topic_id, leader_epoch, count):
        values = pl.Series(clicks(count))
        run = RecordRun(0, count, 0, np.arange(count), np.full(count, TEN), values, values, leader_epoch)
        span, runs = PartitionBuffer(0, topic_id, 0, KafkaBookmark(), 0, [run]).take("t/0", count, 0)
        return MicroBatch(app.job, shards.count, "clicks", Messages([span], [runs]), [span])

    async with open_shards(app.job, app.store) as shards:
        await shards.register()
        await Positions(shards, "clicks").begin({"t/0": Position(0, 0)})
        await commit(shards, micro(shards, "A", 0, 5))
        outcome = await commit(shards, micro(shards, topic_id, leader_epoch, 8))
        stored = await Positions(shards, "clicks").read()
    assert (stored["t/0"].offset, bool(outcome.behind)) == (count, count == 5)
