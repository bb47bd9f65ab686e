"""What was done to `store.db` and `dump.rdb`, by the commands that users run."""

from datetime import datetime, timedelta

from tests.cli.support import streambird
from tests.protocol.feeding import write_lines

JOB = "tests.store.format_1.every_value"


def orders(day, numbers):
    """One for each number, on a day of March. Every seventh is of a small shop with no name."""
    return [
        {
            "ts": (datetime(2024, 3, day) + timedelta(minutes=n * 389 % 1440)).isoformat(),
            "shop": "busy" if n % 7 else None,
            "till": 1,
            "customer": f"c{n % 41 if n % 3 else 1}" if n % 7 else f"é{n % 2}",
            "price": f"{n - 5}.{day}5",
            "items": 8000 if (day, n) == (1, 1) else n % 23 + 1,
            "seconds": n * 0.7 - day,
        }
        for n in numbers
    ]


BAD = [b"not an order", b'{"ts": "\xff"}']
FILES = orders(1, range(60)) + orders(3, range(60))
LOGS = [
    orders(1, range(60)) + orders(2, range(40)) + BAD,
    orders(1, range(60, 64)) + orders(2, range(40, 44)) + orders(3, range(30)),
    orders(1, range(64, 71)) + orders(2, range(44, 50)),
]
"""The backfill came after the first. So day 1 has both layers, day 2 the stream's, and day 3 is half matched."""


def stream(store, folder, logs):
    log = write_lines(folder / "log.jsonl", [event for log in logs for event in log])
    streambird("stream", JOB, log, "--until-caught-up", "--shards", 2, "--store", store)


def backfill(store, folder, events, status=0):
    streambird("backfill", JOB, write_lines(folder / "files.jsonl", events), "--store", store, status=status)


def fill(store, folder):
    stream(store, folder, LOGS[:1])
    backfill(store, folder, FILES)
    stream(store, folder, LOGS[:2])
    stream(store, folder, LOGS)
