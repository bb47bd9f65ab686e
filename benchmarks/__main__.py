"""Measure streambird beside its baselines, on servers that are started on loopback and stopped afterwards."""

from functools import partial

from benchmarks import batch, cards, fine_buckets, growth, history, top_keys
from benchmarks.export import with_follower
from benchmarks.features import features
from benchmarks.freshness import freshness
from benchmarks.ids import ids
from benchmarks.large_cell import large_cell
from benchmarks.memory import memory
from benchmarks.read import read
from benchmarks.runner import main
from benchmarks.start_up import start_up
from benchmarks.stream import against_count, against_loop, other_data
from benchmarks.ten_jobs import ten_jobs
from benchmarks.training import training_set

# A fraction is the part of the full size that a workload reads. Those that share trials stand close together.
WORKLOADS = {
    "count": partial(against_loop, job="count", fraction=1, first=4, goal=15),
    "export": with_follower,
    "iso-times": partial(against_count, name="ISO times", shape="iso-times"),
    "small-batches": partial(against_count, name="batches of 16 KB", batch_bytes=16_384),
    "dashboard": partial(against_loop, job="dashboard", fraction=1, first=10, goal=35),
    "users": partial(against_loop, job="users", fraction=0.2, first=5, goal=10),
    "ids": ids,
    "cards": cards.rate,
    "cards-store": cards.store,
    "features": features,
    "year-of-minutes": fine_buckets.year_of_minutes,
    "day-of-seconds": fine_buckets.day_of_seconds,
    "large-cell": large_cell,
    "function": partial(against_loop, job="function", fraction=0.2, first=1.5, goal=3),
    "batch-count": partial(batch.against_sql, job="count"),
    "small-files": batch.many_files,
    "bad-records": batch.bad_records,
    "access-log": batch.access_log,
    "batch-dashboard": partial(batch.against_sql, job="dashboard"),
    "training-set": training_set,
    "backfill": batch.against_run,
    "read": read,
    "top-keys": top_keys.from_redis,
    "history-memory": history.memory,
    "history-year": history.year,
    "history-top": history.top,
    "freshness": freshness,
    "memory": memory,
    "ten-jobs": ten_jobs,
    "growth-events": growth.in_events,
    "growth-keys": growth.in_keys,
    "growth-files": growth.in_files,
    "growth-get": growth.of_get,
    "start-up": start_up,
    "long-keys": partial(other_data, name="long, non-ASCII keys", goals={"count": 10}, fraction=0.4, shape="long-keys"),
    "nested": partial(other_data, name="nested JSON", goals={"nested": 10}, fraction=0.4, shape="nested"),
    "uniform-keys": partial(
        other_data, name="uniform keys", goals={"count": 10, "dashboard": 25}, fraction=0.4, shape="uniform-keys"
    ),
    "single-records": partial(other_data, name="one record a batch", goals={"count": 7}, fraction=0.05, batch_bytes=1),
    "partitions": partial(other_data, name="32 partitions", goals={"count": 10}, fraction=0.5, partitions=32),
}

if __name__ == "__main__":
    main("benchmarks", __doc__, WORKLOADS)
