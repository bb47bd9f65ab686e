"""Makes the outline of a job from its code. docs/storage.md describes the record."""

import json
from typing import Any

from streambird.job.identity import Identity, Inspector, hash_text
from streambird.job.job import Job
from streambird.job.outline import dtypes, expressions, values
from streambird.job.table import Table

Record = dict[str, Any]


def outline_of(job: Job) -> Record:
    """Return a job's outline. Whatever has an order in answers is a list, since stored objects have sorted keys."""
    tables = [outline_of_table(job, name) for name in job.tables]
    return {"week": job.batch.week, "sources": list(job.sources), "tables": tables}


def outline_of_table(job: Job, name: str) -> Record:
    table = job.tables[name]
    columns = {label: values.dump(value) for label, value in table.values.items()}
    columns |= {label: expressions.dump(expression) for label, expression in table.derive.items()}
    for label, record in columns.items():
        if "code" in record:
            record["digest"] = _digest(job, table, label)
    return {
        "name": name,
        "sources": sorted({route.source.name for route in job.routes[name]}),
        "key": [[column, dtypes.dump(dtype)] for column, dtype in table.key.items()],
        "values": [{"name": label} | columns[label] for label in table.values],
        "derive": [{"name": label} | columns[label] for label in table.derive],
    }


def reading_code(job: Job, table: Table, column: str) -> Identity:
    """Return the identity of the code that makes a value's or a derived column's answer on a read."""
    inspector = Inspector(job.file, job.modules)
    if column in table.values:
        return inspector.of_reading(table.values[column])
    return inspector.inspect(table.derive[column])


def _digest(job: Job, table: Table, column: str) -> str:
    """Return a digest of all that a column's code depends on. The job's version stands for what cannot be inspected."""
    code, decimals = reading_code(job, table, column), job.decimal_context
    settings = values.settings(table.values[column]) if column in table.values else None
    context = str(job.version), decimals.prec, decimals.rounding
    return hash_text(json.dumps([code.exact, dict(code.outside), settings, context], sort_keys=True))
