"""`status`, `rejects`, `check` and `reset`."""

import asyncio
import sys
from typing import Annotated, Literal

import polars as pl
import typer
from typer import Argument, Option

from streambird.batch.mapreduce import File
from streambird.batch.run import ask, run_files
from streambird.cli import options as o
from streambird.cli import reports
from streambird.cli.printing import choose_format, emit, say, to_json
from streambird.errors import JobError, UsageError
from streambird.job.job import Job
from streambird.job.loading import load
from streambird.job.records import Reject
from streambird.serve.connect import connect
from streambird.testing import Counterexample
from streambird.testing.jobs import check_job


def status(address: o.JobAddress, store: o.StoreUrl = None, format: Literal["table", "json"] = "table") -> None:
    """Show offsets, lag and each table's coverage."""
    job = load(address)
    with connect(job, store, timeout=10) as client:
        found = client.status()
    if format == "json":
        print(to_json(found))
    elif found["version"] is None:
        print(f"job {job.name} is not in this store yet")
    else:
        print(f"job {job.name}: version {found['version']}, {found['shards']} shards, {found['rejects']:,} rejects")
        if not found["current"]:
            print("the stored job differs from this one")
        reports.show(found["partitions"], title="\npartitions, as of their last commit")
        reports.show(
            [{"table": name, **span} for name, spans in found["coverage"].items() for span in spans], title="\ncoverage"
        )


def rejects(
    address: o.JobAddress,
    store: o.StoreUrl = None,
    limit: Annotated[int, Option(min=1, metavar="N", help="The latest N, of the 10,000 that are kept.")] = 100,
    format: o.OutputFormat = None,
    out: o.Out = None,
) -> None:
    """List the records that the stream rejected, and why."""
    job, chosen = load(address), choose_format(format, out)
    with connect(job, store, timeout=10) as client:
        rows = [(*reject[:-1], reject.payload.decode(errors="backslashreplace")) for reject in client.rejects(limit)]
    emit(pl.DataFrame(rows, dict.fromkeys(Reject._fields, pl.String), orient="row"), chosen, out)
    if not rows:
        say(f"the store holds no rejects of job {job.name}")


def check(
    address: o.JobAddress,
    inputs: Annotated[list[str] | None, Argument(metavar="INPUT", help="Sample files to try it on.")] = None,
    store: o.StoreUrl = None,
    registry: o.RegistryUrl = None,
    registry_ca: o.RegistryCa = None,
) -> None:
    """Check a job: in itself, against the store, and on samples.

    Its own monoids are checked against the laws. Nothing is written.
    """
    job = load(address).using(o.registry(registry, registry_ca))
    tables = [
        {
            "table": name,
            "key": ", ".join(t.key),
            "every": ", ".join(map(str, t.grains)),
            "values": ", ".join([*t.values, *t.derive]),
        }
        for name, t in job.tables.items()
    ]
    reports.show(tables)
    stored = asyncio.run(_against_store(job, store))
    files: list[File] = []
    if inputs:
        job, inputs = o.with_lookups(job, inputs)
        files = o.files(job, inputs)
        with reports.reading(files, o.max_bad("1%"), None) as settings:
            run_files(job, files, ask(job, None, {}), settings)
    try:
        for verdict in check_job(job, files):
            say(verdict)
    except Counterexample as found:
        for line in str(found).splitlines():
            say(line)
        raise JobError(f"job {job.name} would give different answers from one run to the next") from None
    say(stored)


async def _against_store(job: Job, url: str | None) -> str:
    async with o.opened(job, url) as shards:
        await shards.store.check_durable()
        stored, _ = await shards.survey()
        if stored is None:
            return f"job {job.name} is sound, and not in the store yet"
        evolved = stored.evolve(shards.description)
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


def reset(
    address: o.JobAddress,
    store: o.StoreUrl = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Delete all that the store holds of a job.

    Stop its workers first, or they will count everything again.
    """
    job = load(address)
    if not yes and not sys.stdin.isatty():
        raise UsageError(f"this deletes all data of job {job.name}: pass --yes")
    if not yes:
        typer.confirm(f"Delete all data of job {job.name}?", abort=True, err=True)

    async def clear() -> None:
        async with o.opened(job, store) as shards:
            await shards.store.clear()

    asyncio.run(clear())
    say(f"job {job.name} was reset")
