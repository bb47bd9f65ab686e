"""What a consumer group can do to a worker."""

import asyncio

from aiokafka import TopicPartition

from streambird.store.positions import Position
from streambird.stream import strangers
from streambird.stream.kafka import KafkaLog
from streambird.stream.topic import Topic
from tests.cli.support import clicks
from tests.services.process import wait_until
from tests.stream.support import PATIENCE, Deployment


async def test_a_partition_that_is_revoked_during_a_seek_is_not_read(kafka, job_name):
    topic = kafka.create_topic(2)
    log = KafkaLog(Topic.parse(kafka.url(topic)), job_name)
    await log.open()
    try:
        while not log.unsettled:
            await log.idle()
            await asyncio.sleep(0.02)
        seeking = asyncio.create_task(log.seek(dict.fromkeys(log.unsettled, Position(0, 0))))
        await asyncio.sleep(0)
        log.on_partitions_revoked(log.consumer.assignment())  # The steps of a rebalance, with the seek between them.
        await seeking
        log.consumer._subscription.assign_from_subscribed(kept := [TopicPartition(topic, 0)])
        log.on_partitions_assigned(kept)
        assert await log.read(0.05) is None
        assert log.unsettled == {f"{topic}/0"}
    finally:
        await log.close()


def test_a_worker_says_when_its_group_feeds_another_store(app, kafka, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(strangers, "STILL_SECONDS", 0)
    topic, staging = kafka.create_topic(2), Deployment(tmp_path, app.name, f"sqlite:///{tmp_path / 'staging.db'}")
    with app.worker(kafka.url(topic)) as first, staging.worker(kafka.url(topic)) as second:
        for worker in (first, second):
            worker.wait_for_partitions(topic, 1)
        kafka.produce(topic, clicks(10))
        wait_until(lambda: "--group of its own" in caplog.text, "the warning", PATIENCE)
    assert f"stays at offset 0 in this store, but group {app.name} has reached 5" in caplog.text


async def test_a_commit_between_the_two_looks_is_no_stranger(monkeypatch, caplog):
    async def committed(partition):
        return 5

    monkeypatch.setattr(strangers, "STILL_SECONDS", 0)
    watch = strangers.Strangers("clicks", committed)
    for offset in (0, 5, 5, 5):
        await watch.look({"topic/0": offset})
    assert not caplog.records
