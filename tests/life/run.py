"""One seed's life, on a Redis of its own."""

import logging
import sys
import uuid
from collections import Counter
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from unittest.mock import patch

from tests.life.archived import ArchivedLife
from tests.life.batches import BatchLife
from tests.life.logs import LogLife
from tests.life.topic import TopicLife
from tests.protocol.offloading import PLACES, place_of
from tests.services import kafka_server, redis_server

KINDS = {"topic": TopicLife, "archived": ArchivedLife, "log": LogLife, "batch": BatchLife}


class _ToStandardError(logging.Handler):
    """Puts a command's warnings beside its other messages."""

    def emit(self, record):
        print(record.getMessage(), file=sys.stderr)


def has_ids(seed):
    return seed % 3 == 2


def run(kind, seed, steps, kafka, only=None):
    """Returns what was checked. If the law breaks, the error has every step and command that led there.

    With every third seed, the job has ids and the events have copies.
    """
    with TemporaryDirectory(prefix="streambird-life-") as folder, redis_server() as redis:
        servers = (redis, kafka) if issubclass(KINDS[kind], TopicLife) else (redis,)
        life = KINDS[kind](Random(f"{kind} {seed}"), Path(folder), f"life_{uuid.uuid4().hex[:12]}", *servers)
        life.project.id = "id" if has_ids(seed) else None
        try:
            with (
                patch.object(logging.getLogger("streambird"), "handlers", [_ToStandardError()]),
                place_of(PLACES[seed % len(PLACES)], Path(folder)) as life.place,
            ):
                life.live(steps, only)
        except Exception as error:
            error.add_note("\n".join([f"after these steps of {kind} life {seed}:", *life.diary]))
            raise
    life.checked["steps"] += steps
    return life.checked


def run_all(kinds, seeds, steps, only):
    """Live each of these lives in turn, on one broker, and return what was checked."""
    checked = Counter()
    with kafka_server() as kafka:
        for seed in seeds:
            for kind in kinds:
                checked += run(kind, seed, steps, kafka, only)
                checked["lives"] += 1
                print(f"{kind} life {seed} kept the law", flush=True)
    return checked
