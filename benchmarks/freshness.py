"""From produced to readable, at a quarter of full speed. Polling adds up to 100 ms to the figure."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import streambird as sb
from benchmarks import jobs
from benchmarks.events import Events
from benchmarks.lab import PARTITIONS, Lab, send, streambird
from benchmarks.report import Row
from benchmarks.stream import consumer, stored_events

MICRO_BATCH_MS = 250
TICK_SECONDS = 0.01
TICKS = 1_000


def freshness(lab: Lab) -> Iterator[Row]:
    per_tick = round(consumer(lab, "count", lab.events(0.2)).streambird() / 4 * TICK_SECONDS)
    (p99,) = lab.alternate(lambda: _p99_delay_ms(lab, per_tick))
    note = f"the micro-batch interval; {per_tick / TICK_SECONDS:,.0f} events/s"
    yield Row("freshness, p99", p99, MICRO_BATCH_MS, "ms", goal=2, note=note)


def _p99_delay_ms(lab: Lab, per_tick: int) -> float:
    events = Events(1 + per_tick * TICKS)
    first, *messages = events.messages()
    topic, url = lab.kafka.create_topic(PARTITIONS), lab.redis.url
    lab.kafka.produce(topic, [first])
    lab.redis.client.flushall()
    with (
        sb.connect(jobs.count, url) as client,
        streambird("stream", "count", lab.kafka.url(topic), "--store", url) as daemon,
        ThreadPoolExecutor(1) as thread,
    ):
        next(_ for _ in daemon.polls() if stored_events(client))  # The first event shows that the daemon is up.
        sending = thread.submit(_send_evenly, lab, topic, messages, per_tick)
        readable_at: list[float] = []
        for _ in daemon.polls():
            ticks = (stored_events(client) - 1) // per_tick
            readable_at += [time.perf_counter()] * (ticks - len(readable_at))
            if ticks == TICKS:
                break
        daemon.stop()
    lab.check_store("count", events)
    return 1000 * np.percentile(np.subtract(readable_at, sending.result()), 99)


def _send_evenly(lab: Lab, topic: str, messages: list[bytes], per_tick: int) -> list[float]:
    """Return when each tick was due, so that a producer that falls behind cannot flatter the figure."""
    producer, started = lab.producer(), time.perf_counter()
    due = [started + (tick + 1) * TICK_SECONDS for tick in range(TICKS)]
    for tick, moment in enumerate(due):
        time.sleep(max(0, moment - time.perf_counter()))
        send(producer, topic, messages[tick * per_tick : (tick + 1) * per_tick])
    producer.flush(60)
    return due
