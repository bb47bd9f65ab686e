"""Real `streambird` processes, and threads that repeat a step."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.services.process import kill


class Broken(AssertionError):
    """A promise was not kept."""


def require(condition, problem):
    if not condition:
        raise Broken(problem)


class Command:
    """A command that can be started again and again. All that it prints goes to one file."""

    def __init__(self, log, *arguments):
        self.log, self.arguments = log, [sys.executable, "-m", "streambird", *map(str, arguments)]
        self.process, self.killed, self._from = None, False, 0

    def start(self):
        with self.log.open("ab") as output:
            self._from = output.tell()
            self.process = subprocess.Popen(self.arguments, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        self.killed = False

    def kill(self):
        self.killed = True
        if self.process:
            kill(self.process)

    def said(self):
        """Since its last start."""
        return self.log.read_bytes()[self._from :].decode(errors="replace")

    def has_joined(self):
        return "reading partitions" in self.said()

    def check_alive(self):
        if not self.killed and self.process.poll() is not None:
            raise Broken(f"{self.log.stem} exited by itself:\n{self.said()[-3000:]}")


@contextmanager
def repeating(step, pause):
    """Call `step` in a thread until the block ends. Gives a function that raises what the step has raised."""
    stop = threading.Event()

    def repeat():
        while not stop.wait(pause):
            step()

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(repeat)
        try:
            yield lambda: running.done() and running.result()
        finally:
            stop.set()
    running.result()
