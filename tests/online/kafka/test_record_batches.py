"""Whole record batches give just what aiokafka's own getmany() gives."""

import asyncio

import pytest
from aiokafka import AIOKafkaProducer, TopicPartition

from streambird.online.kafka.record_batches import take_runs
from streambird.online.kafka.topic import Topic
from tests.online.kafka.topics import compacted_topic, transact


async def read(kafka, topic, start, *, as_runs):
    """Each (offset, timestamp, value) from `start`, and the position after them."""
    partition, records = TopicPartition(topic, 0), []
    async with Topic(kafka.address, topic).consumer(fetch_max_wait_ms=20) as consumer, asyncio.timeout(60):
        if as_runs:
            take_runs(consumer)
        consumer.assign([partition])
        consumer.seek(partition, start)
        end = (await consumer.end_offsets([partition]))[partition]
        while await consumer.position(partition) < end:
            for got in (await consumer.getmany(timeout_ms=50)).get(partition, []):
                for run in got.runs if as_runs else []:
                    assert run.start == start
                    start = run.end
                    records += zip(run.offsets.tolist(), run.timestamps.tolist(), run.values, strict=True)
                if not as_runs:
                    records.append((got.offset, got.timestamp, got.value))
        return records, await consumer.position(partition)


async def agreed(kafka, topic, start=0):
    """The value at each offset, once both ways of reading have given the same."""
    ours, theirs = await asyncio.gather(*(read(kafka, topic, start, as_runs=way) for way in (True, False)))
    assert ours == theirs
    return {offset: value for offset, _, value in ours[0]}


@pytest.mark.parametrize("codec", [None, "gzip", "snappy", "lz4", "zstd"])
async def test_every_codec_with_tombstones_and_empty_values(kafka, topic, codec):
    values = [None if n % 7 == 0 else b"%d\n\xff" % n * (n % 50) for n in range(1000)]
    kafka.produce(topic, values, compression=codec)
    assert await agreed(kafka, topic) == dict(enumerate(values))


@pytest.mark.parametrize("codec", [None, "lz4"])
async def test_a_seek_into_the_middle_of_a_batch(kafka, topic, codec):
    async with AIOKafkaProducer(bootstrap_servers=kafka.address, compression_type=codec) as producer:
        batch = producer.create_batch()
        for number in range(10):
            batch.append(key=None, value=b"%d" % number, timestamp=1_700_000_000_000 - number * 1000)
        await (await producer.send_batch(batch, topic, partition=0))
    assert await agreed(kafka, topic, start=7) == {7: b"7", 8: b"8", 9: b"9"}


async def test_the_brokers_own_timestamps(kafka):
    topic = kafka.create_topic(message_timestamp_type="LogAppendTime")
    async with AIOKafkaProducer(bootstrap_servers=kafka.address) as producer:
        await producer.send_and_wait(topic, b"a", b"key", timestamp_ms=1000, headers=[("name", b"value")])
    assert await agreed(kafka, topic) == {0: b"a"}


async def test_aborted_transactions_are_left_out(kafka, topic):
    await transact(kafka, topic, ([b"a", b"b"], True), ([b"x", b"y"], False), ([b"c"], True), ([b"z"], False))
    assert await agreed(kafka, topic) == {0: b"a", 1: b"b", 6: b"c"}
    assert await agreed(kafka, topic, start=4) == {6: b"c"}


async def test_compaction_leaves_gaps(kafka):
    topic = await compacted_topic(kafka, [b"%d" % n for n in range(7)])
    assert await agreed(kafka, topic) == {1: b"1", 2: b"2", 4: b"4", 5: b"5", 6: b"6"}
    assert list(await agreed(kafka, topic, start=3)) == [4, 5, 6]


async def test_a_fetch_that_unpacks_to_more_than_one_run_holds(kafka, topic):
    values = [b"%d" % n + b" " * 500_000 for n in range(50)]
    kafka.produce(topic, values, compression="zstd")
    assert await agreed(kafka, topic) == dict(enumerate(values))
