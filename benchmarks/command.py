"""Runs whole commands with a time limit, and measures their CPU time and memory through Linux's /proc."""

import os
import re
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

ROOT = Path(__file__).resolve().parents[1]
TIMEOUT_SECONDS = 900
MEMORY_POLL_SECONDS = 0.05


def cpu_seconds(pid: int) -> float:
    """Return the CPU time of a process, and of the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def _peak_megabytes(pid: int) -> float:
    # ru_maxrss would leave out workers, and start from the size of this large process.
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0


class Command:
    """A running command, with its worker processes."""

    def __init__(self, process: subprocess.Popen[bytes], output: IO[bytes]) -> None:
        self._process, self._output, self._started = process, output, time.perf_counter()
        self.peak_megabytes = 0.0
        """The most resident memory that its processes have held together, as far as `polls` has seen."""

    def seconds(self) -> float:
        """Return the seconds since the command started."""
        return time.perf_counter() - self._started

    def cpu_seconds(self) -> float:
        return self._total(cpu_seconds)

    def output(self) -> str:
        self._output.seek(0)
        return self._output.read().decode(errors="replace")

    def polls(self, every: float) -> Iterator[float]:
        """Yield the seconds since the start at each poll, and once more as soon as the command has succeeded."""
        measured_at = 0.0
        with os.fdopen(os.pidfd_open(self._process.pid)) as end:
            while not select.select([end], [], [], every)[0]:
                if self.seconds() > TIMEOUT_SECONDS:
                    raise TimeoutError(f"{self._process.args} ran for over {TIMEOUT_SECONDS} s")
                yield self.seconds()
                if self.seconds() - measured_at >= MEMORY_POLL_SECONDS:
                    self.peak_megabytes = max(self.peak_megabytes, self._total(_peak_megabytes))
                    measured_at = self.seconds()
        if os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOWAIT).si_status:  # Its CPU time stays readable.
            raise RuntimeError(f"{self._process.args} failed:\n{self.output()[-4000:]}")
        yield self.seconds()

    def wait(self) -> float:
        """Wait for the end, and return the seconds taken."""
        return max(self.polls(MEMORY_POLL_SECONDS))

    def stop(self) -> None:
        """Ask a daemon to finish, and wait for it."""
        os.kill(self._process.pid, signal.SIGTERM)
        self.wait()

    def _total(self, measure) -> float:
        total = 0.0
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):  # noqa: PTH208
            with suppress(ProcessLookupError, FileNotFoundError):
                if os.getpgid(pid) == self._process.pid:
                    total += measure(pid)
        return total


@contextmanager
def start(arguments: Sequence[object], folder: Path = ROOT, settings: Mapping[str, str] = {}) -> Iterator[Command]:
    """Start a command, and leave nothing of it running. It has default options, and may keep its bytecode."""
    unset = ("STREAMBIRD_", "PYTHONDONTWRITEBYTECODE")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(unset)}
    with TemporaryFile("a+b") as output:
        process = subprocess.Popen(
            list(map(str, arguments)),
            cwd=folder,
            env={**environment, **settings},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
        )
        try:
            yield Command(process, output)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def python(module: str, *arguments: object) -> AbstractContextManager[Command]:
    return start([sys.executable, "-m", module, *arguments])


def streambird(command: str, job: str, *arguments: object) -> AbstractContextManager[Command]:
    """Start a streambird command on one of the jobs in jobs.py."""
    return python("streambird", command, f"benchmarks/jobs.py:{job}", *arguments)
