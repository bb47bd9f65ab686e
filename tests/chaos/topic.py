"""A topic that is filled by a client which the product does not use, once for each record whatever fails."""

from confluent_kafka import Producer

PARTITIONS = 6


class Topic:
    def __init__(self, broker, compression="lz4"):
        self.name = broker.create_topic(PARTITIONS, segment_bytes=2**24)  # A crashed broker checks its last segments.
        self.url = broker.url(self.name)
        self.ends = [0] * PARTITIONS
        """How many records each partition has been sent."""
        settings = {
            "bootstrap.servers": broker.address,
            "enable.idempotence": True,
            "compression.type": compression,
            "linger.ms": 20,
            "message.timeout.ms": 0,
            "queue.buffering.max.messages": 0,
            "reconnect.backoff.max.ms": 500,
            "log_level": 0,
        }
        self._producer = Producer(settings)

    def send(self, records):
        first = sum(self.ends)
        for turn in range(PARTITIONS):
            partition, share = (first + turn) % PARTITIONS, records[turn::PARTITIONS]
            for record in share:
                self._producer.produce(self.name, record, partition=partition)
            self.ends[partition] += len(share)
        self._producer.poll(0)

    def reached(self, offsets):
        """From a client's `offsets()`, those of this topic's partitions in order."""
        return [offsets.get("views", {}).get(f"{self.name}/{partition}", 0) for partition in range(PARTITIONS)]

    def close(self):
        self._producer.purge()
        self._producer.close()
