"""Topics whose offsets have gaps, and what the broker knows of a group."""

import asyncio
import time

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient


async def transact(kafka, topic, *transactions):
    """Write each (values, committed), and wait until the broker has written its marker."""
    partition = TopicPartition(topic, 0)
    async with AIOKafkaProducer(bootstrap_servers=kafka.address, transactional_id=topic) as producer:
        for values, committed in transactions:
            await producer.begin_transaction()
            for value in values:
                last = await producer.send_and_wait(topic, value, partition=0)
            await (producer.commit_transaction() if committed else producer.abort_transaction())
    async with AIOKafkaConsumer(bootstrap_servers=kafka.address, isolation_level="read_committed") as consumer:
        while (await consumer.end_offsets([partition]))[partition] < last.offset + 2:
            await asyncio.sleep(0.02)


async def compacted_topic(kafka, values):
    """A topic of seven values, of which the broker has removed those at offsets 0 and 3."""
    topic = kafka.create_topic(cleanup_policy="compact", segment_ms=1000, min_cleanable_dirty_ratio=0)
    earlier = int(time.time() * 1000) - 60_000
    async with AIOKafkaProducer(bootstrap_servers=kafka.address, enable_idempotence=True) as producer:
        batch = producer.create_batch()
        for key, value in zip("aabccd", values[:6], strict=True):
            batch.append(key=key.encode(), value=value, timestamp=earlier)
        await (await producer.send_batch(batch, topic, partition=0))
        await producer.send_and_wait(topic, values[6], b"e")  # Its later time closes the first segment.
    await compacted(kafka, topic, 0)
    return topic


async def compacted(kafka, topic, offset):
    """Wait until the broker has removed the record at this offset."""
    partition = TopicPartition(topic, 0)
    async with (
        AIOKafkaConsumer(bootstrap_servers=kafka.address, fetch_max_wait_ms=20) as consumer,
        asyncio.timeout(120),
    ):
        consumer.assign([partition])
        while True:
            consumer.seek(partition, offset)
            if (await consumer.getone()).offset > offset:
                return
            await asyncio.sleep(0.1)


async def group_offsets(kafka, group):
    admin = AIOKafkaAdminClient(bootstrap_servers=kafka.address)
    try:
        await admin.start()
        return {p.partition: at.offset for p, at in (await admin.list_consumer_group_offsets(group)).items()}
    finally:
        await admin.close()
