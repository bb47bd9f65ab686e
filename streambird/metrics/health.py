"""Whether this process is stuck, waiting for a service, or at work. Having nothing to do counts as being at work."""

import time
from typing import NamedTuple, Self

STUCK_SECONDS = 120.0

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


def check() -> Health:
    now, hearts = time.monotonic(), list(_hearts)
    stuck = [f"{h.name} has been stuck for {now - h.time:.0f} s" for h in hearts if now - h.time > STUCK_SECONDS]
    troubles = [f"{heart.name} {trouble}" for heart in hearts if (trouble := heart.trouble)]
    return Health(stuck, stuck + troubles if hearts else ["not at work yet"])
