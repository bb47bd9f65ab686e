"""The soak's load: events of the present on pages that never come back, bad records, and backfills."""

import random
import time
from collections import Counter

from tests.chaos import soak_job
from tests.chaos.processes import Command, require

RATE, PAGES, BAD_EVERY = 2000, 200, 20
BUCKET, BATCH = 10_000, 30_000
PADDING = b"x" * 400  # So that a daemon which hoards records soon shows it.


class Load:
    def __init__(self, topic, store, folder):
        self.topic, self.file = topic, folder / "batch.jsonl"
        self.command = Command(folder / "backfill.log", "backfill", soak_job.__file__, self.file, "--store", store)
        self.counts, self.backfills = Counter(), 0
        self._last, self._batches = time.time(), {}

    def tick(self):
        now = time.time()
        self.send(int((now - self._last) * RATE))
        self._last = now

    def send(self, count):
        now = int(time.time() * 1000)
        first_page, events, records = now // BUCKET * PAGES, self._batches.setdefault(now // BATCH, []), []
        for number in range(count):
            fields = b'"ts":%d,"page":%d,"user":%d' % (now, first_page + number % PAGES, random.getrandbits(40))
            events.append(b"{%s}\n" % fields)
            records.append(b'{%s,"padding":"%s"}' % (fields, PADDING))
            if number % BAD_EVERY == 0:
                records.append(b"{}")
        self.counts[now - now % BUCKET] += count
        self.topic.send(records)

    def backfill(self):
        """The oldest batch, if it has ended."""
        if len(self._batches) > 1:
            self.file.write_bytes(b"".join(self._batches.pop(min(list(self._batches)))))
            self.command.start()
            status, said = self.command.process.wait(), self.command.said()
            require(status == 0 or "is unavailable" in said or "lost what" in said, f"a backfill failed:\n{said}")
            self.backfills += status == 0
