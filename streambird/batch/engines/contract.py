"""All that `run` and `backfill` ask of whatever does their MapReduce: this machine's cores, or Spark."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol, TypeVar

import polars as pl

from streambird.batch.contents import Findings, Sought
from streambird.batch.engines.mapreduce import File, MapReduce, Reducer, Settings, StoreReducer, Writer
from streambird.job.fold import Cut
from streambird.job.job import Job
from streambird.job.questions.question import Question
from streambird.protocol.shards import Shards

T = TypeVar("T")


class Work(Protocol):
    """Files are read into cells, which are summed and shared out among any number of reducers.

    A reducer may run in another process, and more than once. So it must pickle, and its result must be small. One
    result comes back for each share, and what an attempt did counts only if its result is among them.
    """

    cuts: Sequence[Cut]
    """Which cells to make. They may be narrowed between reads."""

    sought: Sought
    """The samples to look for in the files, if the work is for a store."""

    findings: dict[File, Findings]
    """What each file that was read holds. They are empty unless the work is for a store."""

    def read(self, files: Sequence[File]) -> None:
        """Each record counts once: in the cells, the findings and the settings' tally."""

    def reduce(self, reducer: Reducer[T]) -> list[T]: ...

    async def reduce_with(self, shards: Shards, reducer: StoreReducer[T]) -> list[T]:
        """All cells of one batch in one shard go to the same reducer."""

    def answer(self, questions: Sequence[Question]) -> dict[str, pl.DataFrame]:
        """Return the printable answer to each question, by its table's name. An engine may limit their size."""

    def check_output(self, question: Question, out: Path) -> None:
        """Raise a `UsageError` if `write` would refuse this path, so that it is known before any file is read."""

    def write(self, question: Question, out: Path, writer: Writer) -> int:
        """Write an answer to `out`, as one file or a folder of parts, and return the sum of the writer's results."""


class Engine(Protocol):
    def __call__(
        self, job: Job, cuts: Sequence[Cut], settings: Settings, *, shards: int | None = None
    ) -> AbstractContextManager[Work]:
        """`shards` is their number, if the work is for a store."""


def local(job: Job, cuts: Sequence[Cut], settings: Settings, *, shards: int | None = None) -> MapReduce:
    return MapReduce(job, cuts, settings, for_store=shards is not None)
