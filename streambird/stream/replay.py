"""`replay`: files to a topic, one message for each record."""

import asyncio
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import TopicAlreadyExistsError, for_code

from streambird.errors import InputError
from streambird.formats import read_blocks
from streambird.stream.topic import PATIENCE, Probe, Topic


async def replay(paths: Sequence[Path], topic: Topic, partitions: int | None = None) -> int:
    """Returns the number of messages. With `partitions`, a topic that does not exist is created."""
    probe = Probe(topic)
    producer = AIOKafkaProducer(
        **topic.client_settings(), enable_idempotence=True, compression_type="lz4", max_batch_size=256 * 1024
    )
    try:
        with topic.errors():
            if partitions:
                await _create(topic, partitions)
            else:
                await probe.open()
            await asyncio.wait_for(producer.start(), PATIENCE)
            return await _send(producer, topic.name, paths)
    finally:
        await probe.close()
        await producer.stop()


async def _create(topic: Topic, partitions: int) -> None:
    admin = AIOKafkaAdminClient(**topic.client_settings())
    try:
        await asyncio.wait_for(admin.start(), PATIENCE)
        response = await admin.create_topics([NewTopic(topic.name, partitions, -1, replica_assignments=None)])
    finally:
        await admin.close()
    for _, code, *message in response.topic_errors:
        if code and for_code(code) is not TopicAlreadyExistsError:
            raise InputError(
                f"cannot create topic {topic.name}: {for_code(code).__name__} {' '.join(filter(None, message))}"
            )


async def _send(producer: Any, topic: str, paths: Sequence[Path]) -> int:
    partitions, sent = cycle(sorted(await producer.partitions_for(topic))), 0
    for path in paths:
        for block in read_blocks(path):
            batches = [producer.create_batch()]
            for value in block.records()["value"]:
                if batches[-1].append(key=None, value=value, timestamp=None) is None:
                    batches.append(producer.create_batch())
                    batches[-1].append(key=None, value=value, timestamp=None)
                sent += 1
            full = [batch for batch in batches if batch.record_count()]
            await asyncio.gather(
                *[await producer.send_batch(batch, topic, partition=next(partitions)) for batch in full]
            )
    return sent
