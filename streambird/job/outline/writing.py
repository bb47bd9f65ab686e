"""Makes the outline of a job from its code. docs/storage.md describes the record."""

from functools import cache, partial
from typing import Any

import polars as pl

from streambird.algebra.value import Value
from streambird.job.identity import Identity, Inspector, hash_text
from streambird.job.job import Job
from streambird.job.outline import dtypes, expressions, values

Record = dict[str, Any]


def outline_of(job: Job) -> Record:
    """Return a job's outline. Whatever has an order in answers is a list, since stored objects have sorted keys."""
    tables = [outline_of_table(job, name) for name in job.tables]
    return {"week": job.batch.week, "sources": list(job.sources), "tables": tables}


def outline_of_table(job: Job, name: str) -> Record:
    table, inspector = job.tables[name], cache(partial(Inspector, job.file, job.modules))

    def of_value(value: Value) -> Record:
        if "code" in (record := values.dump(value)):
            record["digest"] = _digest(inspector().of_reading(value), values.settings(value))
        return record

    def of_derived(expression: pl.Expr) -> Record:
        if "code" in (record := expressions.dump(expression)):
            record["digest"] = _digest(inspector().inspect(expression))
        return record

    return {
        "name": name,
        "sources": sorted({route.source.name for route in job.routes[name]}),
        "key": [[column, dtypes.dump(dtype)] for column, dtype in table.key.items()],
        "values": [{"name": label} | of_value(value) for label, value in table.values.items()],
        "derive": [{"name": label} | of_derived(column) for label, column in table.derive.items()],
    }


def _digest(code: Identity, settings: Record | None = None) -> str:
    """Return a digest of code that runs on a read, and of the files and variables that it uses."""
    return hash_text(repr((code.exact, sorted(code.outside.items()), settings)))
