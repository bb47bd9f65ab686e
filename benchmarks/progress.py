"""Watches how far a stream has come, so cheaply that watching does not slow it."""

from collections.abc import Callable
from typing import NamedTuple

from redis import Redis

from benchmarks.command import Command, cpu_seconds
from benchmarks.lab import Lab
from benchmarks.trial import Trial
from streambird.protocol.definition import DEFAULT_SHARDS

POLL_SECONDS = 0.02
LOWEST_OFFSETS = """
local lowest = {}
for _, shard in ipairs(KEYS) do
  for n, position in ipairs(redis.call('HMGET', shard, unpack(ARGV))) do
    local offset = position and tonumber(string.match(position, '"offset":(%d+)')) or 0
    lowest[n] = math.min(lowest[n] or offset, offset)
  end
end
return lowest
"""


def stored_offsets(redis: Redis, job: str, topic: str, partitions: int) -> Callable[[], list[int]]:
    """Return a function that asks Redis, in one request, for each partition's lowest offset among the shards."""
    script = redis.register_script(LOWEST_OFFSETS)
    shards = [f"streambird:{{{job}:{shard}}}:positions" for shard in range(DEFAULT_SHARDS)]
    fields = [f"views/{topic}/{partition}" for partition in range(partitions)]
    return lambda: script(shards, fields)


class _Reading(NamedTuple):
    events: int
    seconds: float
    cpu: float
    redis_cpu: float
    broker_cpu: float


def watch(lab: Lab, command: Command, progress: Callable[[], int], until: int | None = None) -> Trial:
    """Measure from the first stored result to the last. Return when the command ends, or has stored `until` events."""
    readings: list[_Reading] = []
    for _ in command.polls(POLL_SECONDS):
        if (done := progress()) > (readings[-1].events if readings else 0):
            servers = (cpu_seconds(server.process.pid) for server in (lab.redis, lab.kafka))
            readings.append(_Reading(done, command.seconds(), command.cpu_seconds(), *servers))
        if until and done >= until:
            break
    if not readings:
        raise AssertionError(f"nothing was stored:\n{command.output()[-4000:]}")
    span = _Reading(*(last - first for first, last in zip(readings[0], readings[-1], strict=True)))
    return Trial(**span._asdict(), peak_megabytes=command.peak_megabytes, first_result=readings[0].seconds)
