"""Finds signs that a field is declared under a name that the input does not use."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress

from streambird.batch.engines.mapreduce import File, Tally
from streambird.formats import read_blocks
from streambird.job.job import Job

_MAX_NAMES = 30


def names_instead(tally: Tally) -> list[str]:
    """Return the field names of the first record, if all records were rejected and it is JSON that lacks a field.

    That is what happens when a required field is misnamed.
    """
    if tally.rejected == tally.records > 0 and (first := tally.rejects[0]).kind == "missing":
        with suppress(ValueError, RecursionError):
            if isinstance(record := json.loads(first.payload), dict):
                return list(record)[:_MAX_NAMES]
    return []


def always_null(job: Job, files: Sequence[File]) -> Iterator[tuple[File, str]]:
    """Yield the fields that are null in all the first events of each source's first file.

    An optional field that is misnamed causes no reject, so this is the only sign of it.
    """
    for file in {file.source: file for file in reversed(files)}.values():
        decoder = job.sources[file.source].decoder
        if decoder.format.names() is not None:  # A format with fixed names has already refused a wrong one.
            continue
        for block in read_blocks(file.path, columns_of=decoder):
            if (events := block.decode(decoder).events).height:
                yield from ((file, name) for name in decoder.schema if events[name].null_count() == events.height)
                break
