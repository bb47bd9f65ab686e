"""What the Python peers share: their settings, and a hash of counts for each hour in Redis, with the sum in `done`."""

import os
from collections import defaultdict

from redis import Redis

BROKER, TOPIC, GROUP, CORES = (os.environ[name] for name in ("BROKER", "TOPIC", "GROUP", "CORES"))
HOUR_MS = 3_600_000
CONSUMER = {
    "fetch.queue.backoff.ms": "10",  # By default librdkafka rests for a second whenever its queue is full.
    "fetch.wait.max.ms": "50",
    "max.partition.fetch.bytes": str(4 * 2**20),
    "queued.min.messages": "500000",
    "enable.metrics.push": "false",
}

_redis = Redis.from_url(os.environ["REDIS_URL"])


def store_totals(totals, added):
    """Overwrite counts from {(hour, url): total}, which hold `added` more events than before."""
    hours = defaultdict(dict)
    for (hour, url), total in totals.items():
        hours[hour][url] = total
    pipe = _redis.pipeline(transaction=False)
    for hour, counts in hours.items():
        pipe.hset(f"views:{hour}", mapping=counts)
    pipe.incrby("done", added).execute()


def add_counts(counts):
    """Add {(hour, url): events} to the counts."""
    pipe = _redis.pipeline(transaction=False)
    for (hour, url), events in counts.items():
        pipe.hincrby(f"views:{hour}", url, events)
    pipe.incrby("done", sum(counts.values())).execute()
