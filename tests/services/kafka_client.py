"""What tests do to a broker: make topics, fill them and damage them."""

import asyncio
import functools
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, ParamSpec, TypeVar

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic, RecordsToDelete
from aiokafka.errors import for_code

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """Run a coroutine on a thread of its own, so that the caller may be inside an event loop or not."""

    @functools.wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, asyncio.wait_for(method(*args, **kwargs), 120)).result()

    return call


class Kafka:
    """A running broker. Each method blocks until its effect is visible to a new client."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._topics: dict[str, NewTopic] = {}

    def url(self, topic: str) -> str:
        """Return the topic's URL, as `streambird` takes it."""
        return f"kafka://{self.address}/{topic}"

    @_blocking
    async def create_topic(self, partitions: int = 1, brokers: Sequence[int] = (), **config: object) -> str:
        """Make a topic with a fresh name. In `config`, `cleanup_policy` stands for `cleanup.policy`.

        `brokers` are the ids of those that hold each partition, with the leader first.
        """
        topic = f"test-{uuid.uuid4().hex[:12]}"
        settings = {name.replace("_", "."): str(value) for name, value in config.items()}
        self._topics[topic] = NewTopic(topic, partitions, replication_factor=1, topic_configs=settings)
        if brokers:
            assignments = {number: list(brokers) for number in range(partitions)}
            self._topics[topic] = NewTopic(topic, -1, -1, assignments, settings)
        await self._create(topic)
        return topic

    @_blocking
    async def produce(
        self, topic: str, values: Sequence[bytes | None], partition: int | None = None, compression: str | None = None
    ) -> None:
        """Append to one partition, or else deal the values to partitions 0, 1, ... in turn. `None` is a tombstone."""
        async with AIOKafkaProducer(
            bootstrap_servers=self.address, compression_type=compression, enable_idempotence=True
        ) as producer:
            targets = sorted(await producer.partitions_for(topic)) if partition is None else [partition]
            sent = []
            for index, value in enumerate(values):
                key = b"tombstone" if value is None else None  # aiokafka refuses a record with neither.
                sent.append(await producer.send(topic, value, key, partition=targets[index % len(targets)]))
            await asyncio.gather(*sent)

    @_blocking
    async def add_partitions(self, topic: str, total: int) -> None:
        """Grow the topic to `total` partitions."""
        async with self._admin() as admin:
            await admin.create_partitions({topic: NewPartitions(total)})
        self._topics[topic].num_partitions = total
        await self._wait_for_leaders(topic)

    @_blocking
    async def delete_records(self, topic: str, partition: int, before: int) -> None:
        """Drop the records below an offset, as retention would."""
        async with self._admin() as admin:
            await admin.delete_records({TopicPartition(topic, partition): RecordsToDelete(before)})

    def recreate(self, topic: str) -> None:
        """Delete the topic and make it again, empty, with the same partitions and settings."""
        self.delete_topic(topic)
        _blocking(self._create)(topic)

    @_blocking
    async def delete_topic(self, topic: str) -> None:
        async with self._admin() as admin:
            response = await admin.delete_topics([topic])
            _raise_errors(response.topic_error_codes)
            while topic in await admin.list_topics():
                await asyncio.sleep(0.02)

    @_blocking
    async def topics(self) -> list[str]:
        async with self._admin() as admin:
            return await admin.list_topics()

    async def _create(self, topic: str) -> None:
        async with self._admin() as admin:
            response = await admin.create_topics([self._topics[topic]])
        _raise_errors(response.topic_errors)
        await self._wait_for_leaders(topic)

    async def _wait_for_leaders(self, topic: str) -> None:
        """The controller answers before the broker serves the new partitions."""
        count = len(self._topics[topic].replica_assignments) or self._topics[topic].num_partitions
        async with self._admin() as admin:
            while topic not in await admin.list_topics():  # Asking by name could make the broker create it.
                await asyncio.sleep(0.02)
            while len((await admin.describe_topics([topic]))[0]["partitions"]) < count:
                await asyncio.sleep(0.02)
        async with AIOKafkaConsumer(bootstrap_servers=self.address, retry_backoff_ms=20) as consumer:
            await consumer.end_offsets([TopicPartition(topic, partition) for partition in range(count)])

    @asynccontextmanager
    async def _admin(self) -> AsyncIterator[AIOKafkaAdminClient]:
        admin = AIOKafkaAdminClient(bootstrap_servers=self.address)
        try:
            await admin.start()
            yield admin
        finally:
            await admin.close()


def _raise_errors(results: list[tuple[Any, ...]]) -> None:
    """The admin client returns the broker's errors instead of raising them."""
    for topic, code, *message in results:
        if code:
            raise for_code(code)(topic, *message)
