"""Starts one helper process, and has it run calls."""

import logging
import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import streambird
from streambird.errors import StreambirdError
from streambird.job.helpers import channel
from streambird.job.job import Job

SIGNALS = signal.SIGTERM, signal.SIGINT
INSTALLED = Path(streambird.__file__).stat().st_mtime_ns
"""This differs between two processes if streambird was installed anew between their starts."""
_HASH_SEED = str(1 + secrets.randbelow(2**32 - 1))
"""All helpers of a process share this, so that `hash` of a text gives one number throughout a run."""


class HelperEnded(Exception):
    """A helper process ended before it had replied."""


class OtherJob(StreambirdError):
    """A helper process has loaded another job than its parent runs, or another streambird."""


class Helper:
    """One helper process. It ends when its standard input is closed, so it cannot outlive this process.

    It is not started by `multiprocessing`, which would run the caller's script again.
    """

    def __init__(self) -> None:
        self._lookups: object = None
        self._connection, theirs = socket.socketpair()
        self._connection.settimeout(None)  # The program may have set a default.
        options = ["-P", *["-O"] * sys.flags.optimize, "-X", f"utf8={sys.flags.utf8_mode}"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "POLARS_MAX_THREADS": "1"}
        if environment.get("PYTHONHASHSEED", "") in ("", "random"):
            environment["PYTHONHASHSEED"] = _HASH_SEED
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # It unblocks them once it ignores them.
        try:
            self.process = subprocess.Popen(
                [sys.executable, *options, "-m", "streambird.job.helpers", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=None if sys.stdout is sys.__stdout__ else 2,  # What the job prints must not land among data.
                env=environment,
                pass_fds=[theirs.fileno()],
            )
        except OSError:
            self._connection.close()
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
            theirs.close()

    def load(self, job: Job, fingerprint: Callable[[Job], str], expected: str, imports: Sequence[object] = ()) -> None:
        """Have the helper load the job, and the modules of `imports`. Raise OtherJob unless it is the expected one."""
        loggers = [logging.root, *list(logging.root.manager.loggerDict.values())]
        levels = {one.name: one.level for one in loggers if isinstance(one, logging.Logger)}
        request = job.address, job.registry, job.decimal_context, levels, fingerprint, imports
        if self._ask(request, []) != (expected, INSTALLED):
            raise OtherJob("it loaded a job that differs, as after an edit or an upgrade")

    def call(self, function: Callable[..., Any], job: Job, arguments: Sequence[object]) -> Any:
        """Return `function(job, *arguments)`. The rows of the job's lookups are sent only when they have changed."""
        lookups, self._lookups = None if job.bound is self._lookups else job.bound, job.bound
        return self._ask((function, lookups, arguments), [job, *arguments])

    def close(self) -> None:
        """End the process at once, and wait for that."""
        self.process.kill()
        self.process.communicate()
        self._connection.close()

    def _ask(self, request: object, shared: Sequence[object]) -> Any:
        try:
            channel.send(self._connection, request)
            result, records = channel.receive(self._connection, shared)
        except (EOFError, OSError):
            raise HelperEnded from None
        for record in records:
            logging.getLogger(record.name).handle(record)
        if isinstance(result, Exception):
            raise result
        return result
