"""Benchmarks from Kafka into Redis. A rate runs from the first stored result to the last, and leaves out start-up."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from benchmarks import answers
from benchmarks.command import Command, python, streambird
from benchmarks.events import Shape
from benchmarks.lab import Lab, Setup
from benchmarks.progress import stored_offsets, watch
from benchmarks.report import Row
from benchmarks.topics import Topic
from benchmarks.trial import Trial

LOOP_SECONDS = 5


def catch_up(lab: Lab, job: str, topic: Topic, *options: object) -> AbstractContextManager[Command]:
    return streambird("stream", job, lab.url(topic), "--store", lab.redis.url, "--until-caught-up", *options)


def stream(lab: Lab, job: str, topic: Topic, *options: object) -> Trial:
    lab.filled(topic)
    empty, before = lab.empty_redis(), lab.redis_cpu_seconds()
    with stored_offsets(lab, job, topic.partitions) as offsets, catch_up(lab, job, topic, *options) as command:
        trial = watch(lab, command, lambda: sum(offsets()))
    redis_cpu, used = lab.redis_cpu_seconds() - before, lab.redis_bytes() - empty
    lab.check_store(job, topic.events)
    return replace(trial, whole_redis_cpu=redis_cpu, cell_bytes=used / answers.cells(job, topic.events))


def loop(lab: Lab, job: str, topic: Topic) -> Trial:
    """Run the hand-written consumer for a few seconds, and check it on the part of the topic that it has read."""
    redis, filled, empty = lab.redis.client, lab.filled(topic), lab.empty_redis()
    arguments = (job, lab.kafka.address, filled.name, lab.redis.url, topic.events.count, LOOP_SECONDS)
    with python("benchmarks.baselines.loop", *arguments) as command:
        trial = watch(lab, command, lambda: int(redis.get("done") or 0))
    used = lab.redis_bytes() - empty
    read = filled.before({int(partition): int(offset) for partition, offset in redis.hgetall("offsets").items()})
    if len(read) != int(redis.get("done")):
        raise AssertionError("the loop's offsets differ from the number of events that it claims")
    return replace(trial, cell_bytes=used / answers.check_hashes(job, topic.events, redis, read))


def against_loop(lab: Lab, job: str, fraction: float, first: float, goal: float) -> Iterator[Row]:
    topic = Topic(lab.events(fraction))
    trials = lab.alternate(Setup(stream, job, topic), Setup(loop, job, topic))
    yield Row.of_rates(job, *trials, goal=goal, first=first, note="hand-written consumer")


def against_count(lab: Lab, name: str, shape: Shape = "usual", **layout: Any) -> Iterator[Row]:
    """Compare the count on a topic that is harder to read with the count on the usual one."""
    topics = Topic(lab.events(shape=shape), **layout), Topic(lab.events())
    trials = lab.alternate(*(Setup(stream, "count", topic) for topic in topics))
    yield Row.of_rates(name, *trials, goal=0.8, note="our own count")


def other_data(
    lab: Lab, name: str, goals: dict[str, float], fraction: float, shape: Shape = "usual", **layout: Any
) -> Iterator[Row]:
    """Compare the stream with the hand-written consumer on other data, where the gain must hold too."""
    topic = Topic(lab.events(fraction, shape=shape), **layout)
    for job, goal in goals.items():
        trials = lab.alternate(Setup(stream, job, topic), Setup(loop, job, topic))
        label = f"{name}, dashboard" if job == "dashboard" else name
        yield Row.of_rates(label, *trials, goal=goal, note="hand-written consumer")
