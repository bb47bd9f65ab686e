"""Reads the small tables that a job looks rows up in."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import polars as pl

from streambird.errors import InputError
from streambird.formats import Decoder, find_files, read_blocks
from streambird.job.job import Job
from streambird.job.records import Records

MAX_ROWS = 5_000_000


def bind_files(job: Job, inputs: Mapping[str, Sequence[str]]) -> Job:
    """Read each lookup's table from its files, and return the job bound to those tables."""

    def blocks(name: str) -> Iterator[Records]:
        for path in find_files(inputs[name]):
            yield from read_blocks(path, columns_of=job.lookups[name])

    return job.bind({name: read(name, job.lookups[name], blocks(name)) for name in inputs})


def read(name: str, decoder: Decoder, blocks: Iterable[Records]) -> pl.DataFrame:
    """Decode a lookup's table.

    A bad row is an error here, and not a reject: leaving it out would change the answer for every event with its key.
    """
    parts = [pl.DataFrame(schema=decoder.schema)]
    for block in blocks:
        decoded = block.decode(decoder)
        if decoded.rejects.height:
            row, _, reason = decoded.rejects.row(0)
            raise InputError(f"lookup {name} has a bad row. {block.place(row)}: {reason}")
        parts.append(decoded.events.select(decoder.schema.names()))
        if sum(part.height for part in parts) > MAX_ROWS:
            raise InputError(f"lookup {name} has over {MAX_ROWS:,} rows, the most that every worker will hold")
    return pl.concat(parts, rechunk=True)
