"""Benchmarks of `run` and `backfill` on files. Whole commands are timed, start-up included."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks import answers
from benchmarks.command import Command, cpu_seconds, python, streambird
from benchmarks.files import Files
from benchmarks.lab import Lab, Setup
from benchmarks.report import Row
from benchmarks.trial import Trial


def run(lab: Lab, job: str, files: Files) -> Trial:
    options = ["--max-bad", "2%"] if files.bad else []
    with streambird("run", job, lab.path(files), *lab.to_output(job), *options) as command:
        trial = _whole(command, files)
    lab.check_output(job, files.events)
    return trial


def backfill(lab: Lab, job: str, files: Files) -> Trial:
    path, empty = lab.path(files), lab.empty_redis()
    before = cpu_seconds(lab.redis.process.pid)
    with streambird("backfill", job, path, "--store", lab.redis.url) as command:
        trial = _whole(command, files)
    redis_cpu, used = cpu_seconds(lab.redis.process.pid) - before, lab.redis_bytes() - empty
    lab.check_store(job, files.events)
    cells = answers.cells(job, answers.expected(job, files.events).height)
    return replace(trial, redis_cpu=redis_cpu, cell_bytes=used / cells)


def sql(lab: Lab, job: str, files: Files) -> Trial:
    with python("benchmarks.baselines.sql", job, lab.path(files), lab.output) as command:
        trial = _whole(command, files)
    answers.check_sql(job, files.events, lab.output)
    lab.output.unlink()
    return trial


def _whole(command: Command, files: Files) -> Trial:
    return Trial(files.events.count, command.wait(), command.cpu_seconds(), command.peak_megabytes)


def against_sql(lab: Lab, job: str) -> Iterator[Row]:
    for files in (Files(lab.events(), "jsonl"), Files(lab.events(), "parquet")):
        trials = lab.alternate(Setup(run, job, files), Setup(sql, job, files))
        yield Row.of_rates(f"batch {job}, {files.format}", *trials, goal=1, first=0.3, note="DuckDB")


def bad_records(lab: Lab) -> Iterator[Row]:
    trials = lab.alternate(*(Setup(run, "count", Files(lab.events(), "jsonl", bad=bad)) for bad in (True, False)))
    yield Row.of_rates("1 bad record in 100", *trials, goal=0.5, note="our own run, with none")


def against_run(lab: Lab) -> Iterator[Row]:
    files = Files(lab.events(), "parquet")
    trials = lab.alternate(Setup(backfill, "dashboard", files), Setup(run, "dashboard", files))
    yield Row.of_rates("backfill", *trials, goal=0.8, note="our own run, on Parquet")
