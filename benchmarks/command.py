"""Whole commands, with a time limit."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

ROOT = Path(__file__).resolve().parents[1]
TIME_LIMIT = 900
POLL_SECONDS = 0.1


class Command:
    """A running command, with its worker processes."""

    def __init__(self, process: subprocess.Popen[bytes], output: IO[bytes]) -> None:
        self._process = process
        self._output = output
        self._started = time.perf_counter()

    def seconds(self) -> float:
        """Time since the start."""
        return time.perf_counter() - self._started

    def polls(self, every: float = POLL_SECONDS) -> Iterator[float]:
        """Yield the time since the start, again and again, the last time after the command has ended well."""
        while self._process.poll() is None:
            if self.seconds() > TIME_LIMIT:
                raise TimeoutError(f"{self._process.args} ran for over {TIME_LIMIT} s")
            yield self.seconds()
            time.sleep(every)
        if self._process.returncode:
            self._output.seek(0)
            raise RuntimeError(f"{self._process.args} failed:\n{self._output.read().decode()}")
        yield self.seconds()

    def wait(self) -> float:
        """Wait for the end, and return the seconds taken."""
        return max(self.polls(every=0.005))

    def peak_megabytes(self) -> float:
        """Wait for the end, and return the most resident memory that all its processes held together."""
        return max(self._resident_kilobytes() for _ in self.polls()) / 1024

    def stop(self) -> None:
        """Ask a daemon to finish, and wait for it."""
        self._process.terminate()
        self.wait()

    def _resident_kilobytes(self) -> int:
        # The kernel's own peak (ru_maxrss) leaves out workers, and starts from this large process's size.
        rows = subprocess.check_output(["ps", "-A", "-o", "pgid=", "-o", "rss="], text=True).splitlines()
        return sum(int(size) for group, size in map(str.split, rows) if int(group) == self._process.pid)


@contextmanager
def python(module: str, *arguments: object) -> Iterator[Command]:
    """Start `python -m module`, and leave nothing of it running."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    with TemporaryFile() as output:
        process = subprocess.Popen(
            command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0
        )
        try:
            yield Command(process, output)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
