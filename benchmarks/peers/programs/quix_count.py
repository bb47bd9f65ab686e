"""The count in Quix Streams. The sink counts between checkpoints, which is several times faster than its windows.

Each core gets a process, and they share the partitions as one consumer group.
"""

import os
from collections import defaultdict
from multiprocessing import Process

from quixstreams import Application
from quixstreams.sinks import BaseSink
from shared import BROKER, CONSUMER, CORES, GROUP, HOUR_MS, TOPIC, add_counts


class Counts(BaseSink):
    def __init__(self):
        super().__init__()
        self._counts = defaultdict(int)

    def add(self, value, key, timestamp, headers, topic, partition, offset):
        self._counts[value["ts"] - value["ts"] % HOUR_MS, value["url"]] += 1

    def flush(self):
        add_counts(self._counts)
        self._counts.clear()


def work():
    app = Application(
        broker_address=BROKER,
        consumer_group=GROUP,
        auto_offset_reset="earliest",
        commit_interval=1,
        consumer_extra_config=CONSUMER | {"heartbeat.interval.ms": "100"},  # So that a second member joins at once.
        loglevel="WARNING",
        state_dir=f"state-{os.getpid()}",  # Processes that share one race to create it.
    )
    app.dataframe(app.topic(TOPIC)).sink(Counts())
    app.run()


if __name__ == "__main__":
    for _ in range(1, int(CORES)):
        Process(target=work, daemon=True).start()
    work()
