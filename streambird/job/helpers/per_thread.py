"""Gives each thread of a run over files a helper process, for as long as the run lasts."""

import logging
import threading
from collections.abc import Callable
from typing import TypeVar

from streambird import pools
from streambird.errors import StreambirdError
from streambird.job.helpers.process import Helper, HelperEnded
from streambird.job.job import Job
from streambird.job.threads import JobThreads

log = logging.getLogger(__name__)
R = TypeVar("R")


class HelperPool(JobThreads):
    """A pool of threads, each of which starts a helper at its first `call`, and has that run all its calls.

    `fingerprint` tells whether a helper has loaded the same job. If one has not, the threads run the calls themselves.
    """

    def __init__(self, workers: int, job: Job, fingerprint: Callable[[Job], str]) -> None:
        super().__init__(workers, job)
        self._fingerprint, self._expected, self._has_given_up = fingerprint, fingerprint(job), False
        self._helpers: dict[int, Helper] = {}
        self._lock, self._is_killed = threading.Lock(), False

    def call(self, function: Callable[..., R], job: Job, *arguments: object) -> R:
        """Return `function(job, *arguments)`. All but the job must be fit to pickle, and so must the result."""
        try:
            with self._lock:
                if self._is_killed:
                    raise HelperEnded
                if is_new := (thread := threading.get_ident()) not in self._helpers:
                    self._helpers[thread] = Helper()
            if is_new:
                self._load(self._helpers[thread], job)
            if not self._has_given_up:
                result: R = self._helpers[thread].call(function, job, arguments)
                return result
        except HelperEnded:
            raise StreambirdError(pools.PROCESS_DIED) from None
        self._helpers[thread].process.kill()
        return function(job, *arguments)

    def _load(self, helper: Helper, job: Job) -> None:
        try:
            helper.load(job, self._fingerprint, self._expected)
        except StreambirdError as error:  # Its file may be gone or edited, or the working directory has changed.
            log.debug("a helper process cannot load job %s: %s", job.name, error)
            self._give_up(job)

    def _give_up(self, job: Job) -> None:
        with self._lock:
            is_news, self._has_given_up = not self._has_given_up, True
        if is_news:
            log.warning(
                "the Python functions of job %s are left with one core, since another process cannot load the same "
                "job: its code has been edited or moved, or data that it uses has been changed or differs by import",
                job.name,
            )

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """End the helpers, which makes the calls under way fail, and wait for the threads."""
        with self._lock:
            self._is_killed = True
            for helper in self._helpers.values():
                helper.process.kill()
        super().shutdown(cancel_futures=cancel_futures)
        with self._lock:
            while self._helpers:
                self._helpers.popitem()[1].close()
