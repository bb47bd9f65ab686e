"""What a consumer group can do to a worker."""

import asyncio
import shutil

import pytest
from aiokafka import TopicPartition

from streambird.online.kafka.log import KafkaLog
from streambird.online.kafka.topic import Topic
from streambird.protocol.opening import open_shards
from streambird.protocol.streaming.positions import Position
from tests.cli.support import clicks
from tests.online.support import Deployment
from tests.protocol.clicks import make_job


async def test_a_partition_that_is_revoked_during_a_seek_is_not_read(kafka, job_name):
    topic = kafka.create_topic(2)
    log = KafkaLog(Topic.parse(kafka.url(topic)), job_name)
    await log.open()
    log.join("store")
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


@pytest.mark.parametrize("copied", [False, True], ids=["a new store", "a copy"])
def test_each_store_of_a_group_gets_every_partition(kafka, tmp_path, job_name, copied):
    topic = kafka.create_topic(2)
    live, staging = (Deployment(tmp_path, job_name, f"sqlite:///{tmp_path / name}") for name in ("live", "staging"))
    if copied:
        live.catch_up(kafka.url(topic))
        shutil.copy(tmp_path / "live", tmp_path / "staging")
    with live.worker(kafka.url(topic)) as first, live.worker(kafka.url(topic)) as second:
        first.wait_for_partitions(topic, 1)
        with staging.worker(kafka.url(topic)) as stranger:
            for worker, count in [(stranger, 2), (first, 1), (second, 1)]:
                worker.wait_for_partitions(topic, count)
            kafka.produce(topic, clicks(10))
            live.wait_for(10)
            staging.wait_for(10)


async def test_a_store_is_known_by_more_than_its_address_and_stays_known_through_a_wipe(store_url, job_name):
    async with (
        open_shards(make_job(job_name), store_url) as first,
        open_shards(make_job(job_name), store_url) as second,
    ):
        await first.register()
        await first.store.clear()
        await second.register()
        assert first.identity != second.identity
        await second.store.clear()
        await first.register()
        before = first.identity
        await second.register()
        assert second.identity == before
