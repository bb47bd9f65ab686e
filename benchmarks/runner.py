"""The command line that the benchmarks and the peers share."""

import argparse
import os
import platform
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

from benchmarks.lab import Lab
from benchmarks.report import HEADER, Row


def main(module: str, description: str, workloads: Mapping[str, Callable[[Lab], Iterator[Row]]]) -> None:
    """Run the named workloads. One that fails is reported and the rest go on; the exit status is then 1."""
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(workloads)} (default: all)")
    parser.add_argument("--events", type=int, default=20_000_000, metavar="N", help="the full size (default: 20M)")
    parser.add_argument("--repeat", type=int, default=3, metavar="N", help="take the median of N runs (default: 3)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows here, keeping its other rows")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in workloads]:
        parser.error(f"no such name: {', '.join(unknown)}; choose from {', '.join(workloads)}")
    if options.events < 10_000 or options.repeat < 1:
        parser.error("--events must be at least 10000, and --repeat at least 1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Stop the servers then, too.

    machine = f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
    run = {"events": options.events, "repeat": options.repeat, "machine": machine}
    print(f"{options.events:,} events, median of {options.repeat}; {machine}\n{HEADER}", flush=True)
    failed, seconds = [], {}
    with ExitStack() as cleanup:
        lab = Lab(options.events, options.repeat, cleanup)
        for name in options.names or workloads:
            began = time.monotonic()
            try:
                for row in workloads[name](lab):
                    print(row, flush=True)
                    if options.json:
                        row.save(options.json, run)
            except (AssertionError, OSError, RuntimeError, ValueError) as error:
                print(f"{name} FAILED: {error}", flush=True)
                failed.append(name)
            seconds[name] = time.monotonic() - began
    print(f"\n{sum(seconds.values()):.0f} s in all:", ", ".join(f"{name} {s:.0f}" for name, s in seconds.items()))
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")
