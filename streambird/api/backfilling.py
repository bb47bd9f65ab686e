"""`sb.backfill` computes batches from files, publishes them, and returns what became of each."""

import asyncio
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from streambird.api.arguments import Inputs, PathLike, inputs_of, job_from, optional_path, store_url
from streambird.api.outcomes import Outcomes
from streambird.batch.backfill import backfill as from_files
from streambird.batch.backfill.plan import Policy
from streambird.batch.backfill.up_to_now import Feed, backfill_up_to_now
from streambird.batch.engines.choice import choose_engine
from streambird.batch.engines.contract import Engine, local
from streambird.batch.engines.mapreduce import File, Settings, Tally
from streambird.errors import UsageError
from streambird.formats import find_files
from streambird.job import periods
from streambird.job.inputs import by_source, open_registry
from streambird.job.job import Job
from streambird.job.questions.ranges import edges
from streambird.online.lookups.inputs import read_lookups
from streambird.protocol.opening import open_shards
from streambird.protocol.streaming import unstreamed

T = TypeVar("T")


def backfill(
    job: Job | PathLike,
    inputs: Inputs,
    *,
    store: str | None = None,
    start: str | datetime | date | None = None,
    end: str | datetime | date | None = None,
    dry_run: bool = False,
    allow_shrink: bool = False,
    keep_stored: bool = False,
    accept_files: bool = False,
    force: bool = False,
    max_bad: float | int = 0.01,
    workers: int | None = None,
    engine: Literal["local", "spark"] = "local",
    master: str | None = None,
    conf: Mapping[str, str] | None = None,
    shards: int | None = None,
    revert: bool = False,
    kafka_config: PathLike | None = None,
    schema_registry: str | None = None,
    schema_registry_ca: PathLike | None = None,
) -> Outcomes:
    """Compute batches from files and publish them, as `streambird backfill` does, and return what became of each.

    `inputs` is a path, a folder, a glob or a URL, or a list of those. For a job with several sources or a lookup, it is
    a dict that has those of each under its name. The options are the command's, and `max_bad` is as in `sb.run`.

    A batch that is held back is an outcome, and not an error. The call blocks, and also works in a notebook.

    >>> import dataclasses, datetime, pathlib, tempfile
    >>> Visit = dataclasses.make_dataclass("Visit", [("ts", datetime.datetime)])
    >>> job = sb.Job("site")
    >>> _ = job.source("visits", Visit, time="ts").sum_by_key("total", values={"n": sb.Count()})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = pathlib.Path(folder, "a.jsonl").write_text('{"ts": "2026-01-05T09:30:00Z"}')
    ...     sb.backfill(job, f"{folder}/a.jsonl", store=f"sqlite:///{folder}/store.sqlite").counts
    {'published': 1}
    """
    if not isinstance(max_bad, int | float) or (isinstance(max_bad, float) and not 0 <= max_bad <= 1):
        raise UsageError(f"max_bad is a count such as 10, or a share such as 0.01, not {max_bad!r}")
    if workers is not None and not (isinstance(workers, int) and workers >= 1):
        raise UsageError(f"workers= takes a whole number from 1 up, not {workers!r}")
    loaded = job_from(job).using(open_registry(schema_registry, optional_path(schema_registry_ca)))
    if engine == "spark" and loaded.address is None:
        raise UsageError(f"Spark's executors must load job {loaded.name}: give sb.backfill the path of its file")
    if engine == "local" and workers is None and isinstance(job, Job):
        loaded.address = None  # This keeps the work in threads, since the caller may have changed what the job uses.
    url, (low, high) = store_url(store), edges(start, end, loaded.batch, "batches")
    request = Backfill(
        loaded,
        inputs_of(loaded, inputs),
        url,
        Policy(low, high, allow_shrink, shards, revert, keep_stored, dry_run, force, accept_files),
        choose_engine(engine, master, conf or {}, workers, url),
        optional_path(kafka_config),
    )
    return _block_on(request.run(Settings(max_bad, workers)))


class Backfill(NamedTuple):
    """All that one backfill is asked to do, by `sb.backfill` or by the command."""

    job: Job
    inputs: Sequence[str]
    store: str | None
    policy: Policy
    engine: Engine
    kafka_config: Path | None

    async def run(self, settings: Settings) -> Outcomes:
        """Read the lookups, find the files, and backfill from those and from any topics among the inputs."""
        policy, began = self.policy, periods.now()
        if policy.allow_shrink and policy.keep_stored:
            raise UsageError(
                "give --allow-shrink to take the files' word, or --keep-stored to take the store's, not both"
            )
        async with AsyncExitStack() as stack:
            async with (
                open_shards(self.job, self.store) as opened,
                from_files.failure_recorded(opened, Tally(), policy),
            ):
                bound, rest = await read_lookups(self.job, self.inputs, self.kafka_config)
                files, topics = _files_and_topics(bound, rest)
                if topics and self.engine is not local:
                    raise UsageError("--engine spark reads no topic: give it the archive, and then run without it")
                feeds = await _open_feeds(stack, topics, self.kafka_config) if topics else {}
            opened = await stack.enter_async_context(open_shards(bound, self.store))
            if feeds:
                results = await backfill_up_to_now(opened, files, feeds, settings, policy)
            else:
                results = await from_files.backfill(opened, files, settings, policy, self.engine)
            if not policy.dry_run:
                until = began if policy.end is None else min(began, policy.end)
                for_good = policy.accept_files and policy.end is None
                await unstreamed.note_backfill(opened, policy.start, until, accept_files=for_good)
        return Outcomes.of(bound, results, settings.tally, len(files), up_to_now=len(topics) == len(bound.sources))


def _files_and_topics(job: Job, inputs: Sequence[str]) -> tuple[list[File], dict[str, str]]:
    """Return the files that the inputs name, and the URL of the topic of each source that is given one."""
    found, topics = [], {}
    for source, some in by_source(job, inputs).items():
        urls = [given for given in some if given.startswith("kafka://")]
        if urls[1:]:
            raise UsageError(f"source {source} takes one topic; for two topics, declare two sources and merge them")
        if urls:
            topics[source] = urls[0]
        found += [File(source, path) for path in find_files([given for given in some if given not in urls])]
    return found, topics


async def _open_feeds(stack: AsyncExitStack, urls: Mapping[str, str], config: Path | None) -> dict[str, Feed]:
    from streambird.online.archive.feed import KafkaFeed
    from streambird.online.kafka.topic import Topic

    topics = {source: Topic.parse(url, config) for source, url in urls.items()}
    return {source: await stack.enter_async_context(KafkaFeed(topic)) for source, topic in topics.items()}


def _block_on(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine in a thread of its own, since a notebook's thread already has an event loop.

    If the caller is interrupted, the coroutine is cancelled, and has cleaned up by the time that this raises.
    """
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    def finish() -> T:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.get_loop().run_until_complete(task)

    with ThreadPoolExecutor(1, "backfill") as thread:
        try:
            return thread.submit(finish).result()
        finally:
            with suppress(RuntimeError):  # The loop is closed if the work has ended.
                loop.call_soon_threadsafe(task.cancel)
