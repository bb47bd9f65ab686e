"""Peak memory of the count, which must not grow with the input."""

from collections.abc import Iterator
from functools import partial

from benchmarks.events import Events
from benchmarks.lab import Lab, streambird
from benchmarks.report import Row


def memory(lab: Lab) -> Iterator[Row]:
    for name, peak in {"stream": _stream_peak, "run": _run_peak}.items():
        full, tenth = lab.alternate(partial(peak, lab, lab.events()), partial(peak, lab, lab.events(0.1)))
        yield Row(f"memory, {name}", full, tenth, "MB", goal=1.25, first=1.5, note="a tenth of the events")
        if name == "stream":
            yield Row("memory, daemon", full, 500, "MB", goal=1, note="a fixed limit")


def _stream_peak(lab: Lab, events: Events) -> float:
    lab.redis.client.flushall()
    topic = lab.kafka.url(lab.topic(events))
    with streambird("stream", "count", topic, "--store", lab.redis.url, "--until-caught-up") as command:
        peak = command.peak_megabytes()
    lab.check_store("count", events)
    return peak


def _run_peak(lab: Lab, events: Events) -> float:
    with streambird("run", "count", lab.file(events, "jsonl"), "--by", "1h", "--out", lab.output) as command:
        peak = command.peak_megabytes()
    lab.check_output("count", events)
    return peak
