"""Kafka into Redis. A rate runs from the first stored result to the last, so start-up is reported apart."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import streambird as sb
from benchmarks import answers, jobs
from benchmarks.command import Command, python
from benchmarks.events import Events
from benchmarks.lab import Lab, streambird
from benchmarks.report import Row


def stored_events(client) -> int:
    """How many events streambird has committed."""
    return sum(sum(offsets.values()) for offsets in client.offsets().values())


@dataclass
class Consumer:
    """Trials of one job on one topic. Each starts from an empty Redis and returns events a second."""

    lab: Lab
    job: str
    events: Events
    topic: str
    start_ups: list[float] = field(default_factory=list)

    def streambird(self) -> float:
        lab, url = self.lab, self.lab.redis.url
        lab.redis.client.flushall()
        with (
            sb.connect(getattr(jobs, self.job), url) as client,
            streambird("stream", self.job, lab.kafka.url(self.topic), "--store", url, "--until-caught-up") as command,
        ):
            rate = self._watch(command, lambda: stored_events(client))
        lab.check_store(self.job, self.events)
        return rate

    def loop(self) -> float:
        redis = self.lab.redis
        redis.client.flushall()
        arguments = (self.job, self.lab.kafka.address, self.topic, redis.url, self.events.count)
        with python("benchmarks.baselines.loop", *arguments) as command:
            rate = self._watch(command, lambda: int(redis.client.get("done") or 0))
        answers.check_loop(self.job, self.events, redis.client)
        return rate

    def _watch(self, command: Command, progress: Callable[[], int]) -> float:
        first_seen: dict[int, float] = {}
        for _ in command.polls():
            if done := progress():
                first_seen.setdefault(done, command.seconds())
        if self.events.count not in first_seen:
            raise AssertionError(f"stored {max(first_seen, default=0):,} of {self.events.count:,} events")
        first, last = min(first_seen), self.events.count
        if first == last:
            raise SystemExit(f"{last:,} events were stored in one step, which gives no rate: raise --events")
        self.start_ups.append(first_seen[first])
        return (last - first) / (first_seen[last] - first_seen[first])


def consumer(lab: Lab, job: str, events: Events, **topic_options) -> Consumer:
    return Consumer(lab, job, events, lab.topic(events, **topic_options))


def against_loop(lab: Lab, job: str, fractions: tuple[float, float], first: float, goal: float) -> Iterator[Row]:
    """`fractions` are the parts of the input that give streambird and the loop 10 s of work or more."""
    ours, theirs = (consumer(lab, job, lab.events(fraction)) for fraction in fractions)
    rates = lab.alternate(ours.streambird, theirs.loop)
    start_ups = " and ".join(f"{statistics.median(side.start_ups):.1f} s" for side in (ours, theirs))
    yield Row(job, *rates, "events/s", goal, first, f"hand-written loop; first result after {start_ups}")


def awkward_topic(lab: Lab, name: str, **topic_options) -> Iterator[Row]:
    """The count on a topic that is harder to read, against the count on the usual one."""
    awkward, usual = consumer(lab, "count", lab.events(), **topic_options), consumer(lab, "count", lab.events())
    yield Row(name, *lab.alternate(awkward.streambird, usual.streambird), "events/s", goal=0.8, note="our own count")
