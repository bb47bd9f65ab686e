"""`streambird status`."""

from typing import Literal

from streambird.cli import options as o
from streambird.cli import reports
from streambird.cli.printing import to_json
from streambird.job.loading import load
from streambird.serve.connect import connect


def status(address: o.JobAddress, store: o.StoreUrl = None, format: Literal["table", "json"] = "table") -> None:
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
