"""`run` on any engine. Only the way back differs: reducers here hand over their rows, and others send or write them."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

import polars as pl

from streambird.batch.copies import without_copies
from streambird.batch.engines import scattered
from streambird.batch.engines.contract import Engine, local
from streambird.batch.engines.mapreduce import File, Parts, Settings
from streambird.job.job import Job
from streambird.job.questions.question import Question


def run_files(
    job: Job,
    files: Sequence[File],
    questions: Sequence[Question],
    settings: Settings,
    engine: Engine = local,
    out: tuple[Path, scattered.Writer] | None = None,
) -> tuple[dict[str, pl.DataFrame], int]:
    """The printable answers by table, and how many cells the writer changed.

    With `out`, there is one question, and its answer is written there instead.
    """
    here = engine is local
    in_parts = None if here or questions[0].top else out
    if in_parts:
        scattered.check_folder(in_parts[0], questions[0])
    with engine(job, [question.cut for question in questions], settings) as work:
        work.read(without_copies(job, files))
        settings.tally.check(settings.max_bad)
        if in_parts:
            return {}, scattered.write(work, questions[0], *in_parts)
        tables = work.reduce(partial(_answers, questions))[0] if here else scattered.gather(work, questions)
    if out:
        path, write = out
        return {}, write(tables.popitem()[1], path)
    return tables, 0


def _answers(questions: Sequence[Question], job: Job, parts: Parts) -> dict[str, pl.DataFrame]:
    asked = {question.table.name: question for question in questions}
    found = {
        name: asked[name].answer((cells for _, cells in some), printable=True)
        for name, some in groupby(parts, lambda part: part[0])
    }
    return {name: found[name] if name in found else asked[name].answer([], printable=True) for name in asked}
