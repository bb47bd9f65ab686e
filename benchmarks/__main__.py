"""Measure streambird beside its baselines, on servers that are started on loopback and stopped afterwards."""

import argparse
import os
import platform
import signal
from contextlib import ExitStack
from functools import partial

from benchmarks import batch, stream
from benchmarks.freshness import freshness
from benchmarks.lab import Lab
from benchmarks.memory import memory
from benchmarks.read import read
from benchmarks.report import HEADER

WORKLOADS = {
    "count": partial(stream.against_loop, job="count", fractions=(1, 0.1), first=4, goal=10),
    "dashboard": partial(stream.against_loop, job="dashboard", fractions=(1, 0.05), first=10, goal=25),
    "users": partial(stream.against_loop, job="users", fractions=(0.2, 0.05), first=2, goal=5),
    "function": partial(stream.against_loop, job="function", fractions=(0.2, 0.1), first=1.5, goal=3),
    "batch-count": partial(batch.against_sql, job="count"),
    "batch-dashboard": partial(batch.against_sql, job="dashboard"),
    "bad-records": batch.bad_records,
    "backfill": batch.backfill,
    "memory": memory,
    "read": read,
    "freshness": freshness,
    "iso-times": partial(stream.awkward_topic, name="ISO times", iso_times=True),
    "small-batches": partial(stream.awkward_topic, name="batches of 16 KB", batch_bytes=16_384),
    "growth": batch.growth,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="workload", help=f"{', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--events", type=int, default=20_000_000, metavar="N", help="the full size (default: 20M)")
    parser.add_argument("--repeat", type=int, default=3, metavar="N", help="take the median of N runs (default: 3)")
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"no such workload: {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")
    if options.events < 1_000 or options.repeat < 1:
        parser.error("--events must be at least 1000, and --repeat at least 1")

    for name in [name for name in os.environ if name.startswith("STREAMBIRD_")]:
        del os.environ[name]  # The figures are for the default options.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Stop the servers then, too.

    machine = f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
    print(f"{options.events:,} events, median of {options.repeat}; {machine}\n{HEADER}", flush=True)
    with ExitStack() as cleanup:
        lab = Lab(options.events, options.repeat, cleanup)
        for name in options.workloads or WORKLOADS:
            for row in WORKLOADS[name](lab):
                print(row, flush=True)


if __name__ == "__main__":
    main()
