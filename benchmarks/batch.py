"""Files in, an answer out. Whole commands are timed, start-up included."""

from collections.abc import Iterator
from functools import partial

from benchmarks import answers
from benchmarks.command import python
from benchmarks.events import Events
from benchmarks.lab import Lab, streambird
from benchmarks.report import Row


def time_run(lab: Lab, job: str, events: Events, extension: str) -> float:
    with streambird("run", job, lab.file(events, extension), "--by", "1h", "--out", lab.output) as command:
        seconds = command.wait()
    lab.check_output(job, events)
    return seconds


def time_run_with_bad_records(lab: Lab, job: str, events: Events, extension: str) -> float:
    file = lab.file_with_bad_records(events)
    with streambird("run", job, file, "--by", "1h", "--max-bad", "2%", "--out", lab.output) as command:
        seconds = command.wait()
    lab.check_output(job, events)
    return seconds


def time_backfill(lab: Lab, job: str, events: Events, extension: str) -> float:
    lab.redis.client.flushall()
    with streambird("backfill", job, lab.file(events, extension), "--store", lab.redis.url) as command:
        seconds = command.wait()
    lab.check_store(job, events)
    return seconds


def time_sql(lab: Lab, job: str, events: Events, extension: str) -> float:
    with python("benchmarks.baselines.sql", job, lab.file(events, extension), lab.output) as command:
        seconds = command.wait()
    answers.check_sql(job, events, lab.output)
    lab.output.unlink()
    return seconds


def against_sql(lab: Lab, job: str) -> Iterator[Row]:
    for extension in ("jsonl", "parquet"):
        rates = _rates(lab, job, extension, time_run, time_sql)
        yield Row(f"batch {job}, {extension}", *rates, "events/s", goal=1, first=0.3, note="DuckDB")


def bad_records(lab: Lab) -> Iterator[Row]:
    rates = _rates(lab, "count", "jsonl", time_run_with_bad_records, time_run)
    yield Row("1 bad record in 100", *rates, "events/s", goal=0.5, note="our own run, with none")


def backfill(lab: Lab) -> Iterator[Row]:
    rates = _rates(lab, "dashboard", "parquet", time_backfill, time_run)
    yield Row("backfill", *rates, "events/s", goal=0.8, note="our own run, on Parquet")


def growth(lab: Lab) -> Iterator[Row]:
    for name, timer in {"run": time_run, "backfill": time_backfill}.items():
        trials = (partial(timer, lab, "count", lab.events(fraction), "parquet") for fraction in (1, 0.1))
        yield Row(f"growth, {name}", *lab.alternate(*trials), "s", goal=11, note="a tenth of the events")


def _rates(lab: Lab, job: str, extension: str, *timers) -> list[float]:
    trials = (partial(timer, lab, job, lab.events(), extension) for timer in timers)
    return [lab.size / seconds for seconds in lab.alternate(*trials)]
