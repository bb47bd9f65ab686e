"""Signs that a field is declared under a name that the input does not use."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress

from streambird.batch.engines.mapreduce import File, Tally
from streambird.formats import read_blocks
from streambird.job.job import Job

_MOST_NAMES = 30


def names_instead(tally: Tally) -> list[str]:
    """A required field makes every record a reject. Then these are the names in the first, if it is JSON."""
    if tally.rejected == tally.records > 0 and (first := tally.rejects[0]).kind == "missing":
        with suppress(ValueError, RecursionError):
            if isinstance(record := json.loads(first.payload), dict):
                return list(record)[:_MOST_NAMES]
    return []


def always_null(job: Job, files: Sequence[File]) -> Iterator[tuple[File, str]]:
    """An optional field is null without a word. These are such fields at the start of each source's first file."""
    for file in {file.source: file for file in reversed(files)}.values():
        decoder = job.sources[file.source].decoder
        if decoder.format.names() is not None:  # Then a wrong name was refused when the job was defined.
            continue
        for block in read_blocks(file.path, columns_of=decoder):
            if (events := block.decode(decoder).events).height:
                yield from ((file, name) for name in decoder.schema if events[name].null_count() == events.height)
                break
