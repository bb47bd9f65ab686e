"""The checks that `streambird check` runs on a job."""

from collections.abc import Iterator, Sequence

import polars as pl

from streambird.algebra.fold import Fold
from streambird.batch.engines.mapreduce import File
from streambird.formats import read_blocks
from streambird.job.job import Job
from streambird.testing import laws, splits
from streambird.testing.examples import generate_examples
from streambird.testing.search import Counterexample

_SAMPLE_EVENTS = 200  # This many are taken from each source.


def check_job(job: Job, files: Sequence[File]) -> Iterator[str]:
    """Check the job's own monoids and, if there are files, its splits. Yield a line about each check."""
    events = _sample(job, files)
    inputs = [splits.prepare(job, source, some) for source, some in events.items()]
    for table in job.tables.values():
        for name, value in table.values.items():
            if isinstance(value, Fold):
                columns = [table.inputs_of(name, some[table.name])[0][0] for some in inputs if table.name in some]
                yield _check_fold(f"{table.name}.{name}", value, [s for column in columns for s in column.drop_nulls()])
    if count := sum(some.height for some in events.values()):
        splits.check_decoded(job, events)
        yield f"{count:,} events give one answer however they are split"


def _check_fold(name: str, value: Fold, sampled: list[bytes]) -> str:
    states = list(map(value.inspect, sampled)) or laws.prepare_all(value.monoid, generate_examples(value.item_type, 0))
    if not states:
        return f"{name} was not checked, since its prepare() refuses made-up inputs: give a sample file"
    source = "the sample" if sampled else "made-up inputs"
    try:
        laws.check_states(value.monoid, states)
    except Counterexample as found:
        raise Counterexample(f"{name}, on {source}: {found}") from None
    return f"{name} keeps the laws on {source}"


def _sample(job: Job, files: Sequence[File]) -> dict[str, pl.DataFrame]:
    events: dict[str, pl.DataFrame] = {}
    for source, path in files:
        decoder = job.sources[source].decoder
        for block in read_blocks(path, columns_of=decoder):
            if source in events and events[source].height == _SAMPLE_EVENTS:
                break
            earlier = [events[source]] if source in events else []
            events[source] = pl.concat([*earlier, block.decode(decoder).events]).head(_SAMPLE_EVENTS)
    return events
