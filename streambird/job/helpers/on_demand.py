"""Gives a daemon helper processes while it is behind. Any call can be made in its own process instead."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import ClassVar, Self, TypeVar

from streambird import pools
from streambird.errors import StreambirdError
from streambird.job.helpers.process import Helper, HelperEnded
from streambird.job.job import Job

log = logging.getLogger(__name__)
R = TypeVar("R")

BUSY_SECONDS = 0.25
"""A helper is started once calls have competed for this much CPU time."""
_CALM_SECONDS = 1.0  # The count begins anew if no calls have competed for this long.
IDLE_SECONDS = 60.0
"""A helper is ended once it has had no call for this long."""


class Helpers:
    """Runs the calls of several threads: one in this process, and the others in helpers, as far as there are any.

    Helpers are started one at a time, while calls compete for the GIL. So a job that keeps up has none, and no call
    waits for one to start. `fingerprint` tells whether a helper has loaded the same job. Use it in a `with`.
    """

    _lock: ClassVar = threading.Condition()
    _total: ClassVar = 0
    """This many helpers exist for all jobs of the process, which share the cores and the memory."""

    def __init__(self, job: Job, fingerprint: Callable[[Job], str]) -> None:
        self._job, self._fingerprint, self._expected = job.name, fingerprint, fingerprint(job)
        self._all: set[Helper] = set()
        self._idle: dict[Helper, float] = {}
        """This has the time from which each helper has been idle, with the latest last."""
        self._calls_here = 0
        self._busy_seconds = self._counted_until = self._last_busy = 0.0
        self._refusal = _why_not(job)
        self._is_starting = self._has_given_up = self._is_closed = False

    @property
    def are_allowed(self) -> bool:
        return self._refusal is None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_closed = True
            for helper in self._all:
                helper.process.kill()
            self._lock.notify_all()

    def call(self, function: Callable[..., R], job: Job, *arguments: object) -> R:
        """Return `function(job, *arguments)`. All but the job must be fit to pickle, and so must the result."""
        with self._lock:
            helper = self._idle.popitem()[0] if self._calls_here and self._idle and not self._has_given_up else None
        if helper:
            try:
                result: R = helper.call(function, job, arguments)
                return result
            except StreambirdError:
                pass  # The call below raises it with its own type, unless its cause has passed.
            except Exception as error:
                self._give_up(f"a helper process {_failure(error)}")
            finally:
                self._release(helper)
        if self._is_closed:
            raise StreambirdError(f"job {self._job} has been stopped")
        imports = [function, *map(type, arguments)]
        try:
            self._count_call(1, job, imports)
            return function(job, *arguments)
        finally:
            self._count_call(-1, job, imports)

    def _count_call(self, change: int, job: Job, imports: Sequence[object]) -> None:
        """Note that a call begins or ends in this process, and start a helper if calls have competed for long."""
        with self._lock:
            before, now = self._calls_here, time.process_time()
            if before > 1:
                self._busy_seconds, self._last_busy = self._busy_seconds + now - self._counted_until, time.monotonic()
            elif time.monotonic() - self._last_busy > _CALM_SECONDS:
                self._busy_seconds = 0.0
            self._calls_here, self._counted_until = before + change, now
            if max(before, self._calls_here) > 1 and self._busy_seconds >= BUSY_SECONDS:
                self._grow(job, imports)

    def _release(self, helper: Helper) -> None:
        with self._lock:
            self._idle[helper] = time.monotonic()
            if self._has_given_up or self._is_closed:
                self._lock.notify_all()

    def _grow(self, job: Job, imports: Sequence[object]) -> None:
        """Start a helper, if the job allows it and the machine has room. The caller holds the lock."""
        if self._is_starting or self._has_given_up or self._is_closed or Helpers._total >= pools.cores() - 1:
            return
        if self._refusal:
            self._give_up(self._refusal, logging.INFO)
        elif pools.has_memory_for(Helpers._total + 2):
            self._is_starting, Helpers._total = True, Helpers._total + 1
            threading.Thread(target=self._keep, args=([job], imports), name="helper", daemon=True).start()

    def _keep(self, job: list[Job], imports: Sequence[object]) -> None:
        """Start a helper, offer it to the callers, and end it once it is of no more use."""
        helper = None
        try:
            helper = Helper()
            with self._lock:
                if self._is_closed:
                    return
                self._all.add(helper)
            # The job is taken out of its list, so that the rows that its lookups have now do not stay in memory.
            helper.load(job.pop(), self._fingerprint, self._expected, imports)
            log.debug("job %s has a new helper process", self._job)
            with self._lock:
                self._is_starting, self._busy_seconds, self._idle[helper] = False, 0.0, time.monotonic()
                while not self._is_done(helper):
                    self._lock.wait(IDLE_SECONDS / 4)
                self._idle.pop(helper, None)
        except Exception as error:
            self._give_up(f"a helper process {_failure(error)}")
        finally:
            with self._lock:
                Helpers._total -= 1
                self._all -= {helper}
            if helper:
                helper.close()

    def _is_done(self, helper: Helper) -> bool:
        if (since := self._idle.get(helper)) is None:
            return False
        return self._is_closed or self._has_given_up or time.monotonic() - since >= IDLE_SECONDS

    def _give_up(self, reason: str, level: int = logging.WARNING) -> None:
        with self._lock:
            is_news, self._has_given_up = not (self._has_given_up or self._is_closed), True
        if is_news:
            log.log(level, "the Python functions of job %s are left with one core, since %s", self._job, reason)


def _why_not(job: Job) -> str | None:
    """Return why the job's functions might not do in another process what they do in this one, if they might not."""
    found = [value for values in job.identities.values() for value in values.values()]
    if any(value.unseen for value in found):
        return "they depend on what cannot be inspected"
    if any(value.has_state for value in found):
        return "they change a global, or use hash(), a metric, a lock or an open file"
    return None


def _failure(error: Exception) -> str:
    return "ended" if isinstance(error, HelperEnded) else f"failed: {error}"
