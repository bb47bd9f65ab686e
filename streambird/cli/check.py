"""`streambird check` checks a job in itself, against the store, and on sample files."""

import asyncio
from typing import Annotated

from typer import Argument

from streambird.batch import misnamed
from streambird.batch.answers import run_files
from streambird.batch.engines.mapreduce import File
from streambird.batch.run import ask
from streambird.cli import options as o
from streambird.cli import reports
from streambird.cli.messages import say
from streambird.errors import JobError
from streambird.job.inputs import open_registry, with_lookups
from streambird.job.job import Job
from streambird.job.loading import load
from streambird.protocol.expiry import check_keep
from streambird.protocol.opening import open_shards
from streambird.testing import Counterexample
from streambird.testing.jobs import check_job


def check(
    address: o.JobAddress,
    inputs: Annotated[list[str] | None, Argument(metavar="INPUT", help="Sample files to try it on.")] = None,
    store: o.StoreUrl = None,
    registry: o.RegistryUrl = None,
    registry_ca: o.RegistryCa = None,
) -> None:
    """The job's own monoids are checked against the laws. Nothing is written."""
    job = load(address).using(open_registry(registry, registry_ca))
    tables = [
        {
            "table": name,
            "key": ", ".join(t.key),
            "every": ", ".join(map(str, t.grains)),
            "values": ", ".join([*t.values, *t.derive]),
        }
        for name, t in job.tables.items()
    ]
    stored = asyncio.run(_against_store(job, store))
    files: list[File] = []
    if inputs:
        job, inputs = with_lookups(job, inputs)
        files = o.files(job, inputs)
        with reports.reading(files, o.max_bad("1%"), None) as settings:
            run_files(job, files, ask(job, None, {}), settings)
        for file, field in misnamed.always_null(job, files):
            say(f"field {field!r} is null in all the first events of {file.path}: check its name")
    try:
        for finding in check_job(job, files):
            say(finding)
    except Counterexample as found:
        for line in str(found).splitlines():
            say(line)
        raise JobError(f"job {job.name} would give different answers from one run to the next") from None
    reports.show(tables)
    say(stored)


async def _against_store(job: Job, url: str | None) -> str:
    """Return a sentence that says how the job compares with the stored one."""
    async with open_shards(job, url) as shards:
        shards.description.check_seen()
        await shards.store.check_durable()
        stored, _ = await shards.survey()
        if stored is None:
            return f"job {job.name} is sound, and not in the store yet"
        await check_keep(shards)
        evolved = stored.taken_over_by(shards.description)
        if evolved.version == stored.version:
            return f"job {job.name} is sound, and is the stored one"
        changed = [
            f"{t}.{v}"
            for t, table in job.tables.items()
            for v in table.values
            if evolved.outdated(t, v, stored.version)
        ]
        partial = (
            f", and earlier spans of {', '.join(changed)} will be partial until they are backfilled" if changed else ""
        )
        older = " with --revert" if stored.has_retired(shards.description) else ""
        return f"job {job.name} is sound. Running it{older} will stop the workers of the stored version{partial}"
