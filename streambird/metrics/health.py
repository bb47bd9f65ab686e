"""Whether this process is stuck, waiting for a service, or at work. Having nothing to do counts as being at work."""

import time
from typing import NamedTuple, Self

SLOW_SECONDS = 30.0
STUCK_SECONDS = 300.0  # Long, or a slow job would be restarted in the midst of each large micro-batch.

_hearts: list["Heartbeat"] = []


class Heartbeat:
    """One loop that must keep turning. It counts within its `with` block, and is not ready until its first `beat`.

    >>> with Heartbeat("the archiver") as heart:
    ...     heart.waiting("Kafka")
    ...     check()
    Health(stuck=[], unready=['the archiver waits for Kafka'])
    """

    def __init__(self, name: str) -> None:
        self.name, self.time = name, time.monotonic()
        self.trouble: str | None = "is starting"

    def __enter__(self) -> Self:
        self.time = time.monotonic()
        _hearts.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _hearts.remove(self)

    def beat(self) -> None:
        """The loop has turned, with or without work to do."""
        self.time, self.trouble = time.monotonic(), None

    def waiting(self, service: str) -> None:
        """The loop has tried a service in vain. A restart would not help, so it is healthy, but it is not ready."""
        self.time, self.trouble = time.monotonic(), f"waits for {service}"


class Health(NamedTuple):
    """Each list holds reasons, and is empty if all is well. What is stuck is not ready either."""

    stuck: list[str]
    unready: list[str]


def of_silence(name: str, seconds: float) -> Health:
    reason = f"{name} has not moved for {seconds:.0f} s"
    return Health([reason] if seconds > STUCK_SECONDS else [], [reason] if seconds > SLOW_SECONDS else [])


def check() -> Health:
    now, hearts = time.monotonic(), list(_hearts)
    total = Health([], [] if hearts else ["not at work yet"])
    for heart in hearts:
        stuck, slow = of_silence(heart.name, now - heart.time)
        total.stuck.extend(stuck)
        total.unready.extend([f"{heart.name} {trouble}"] if (trouble := heart.trouble) else slow)
    return total
