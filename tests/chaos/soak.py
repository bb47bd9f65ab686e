"""Run a worker with a short `keep` under load, take Redis away half way, and check that memory stays flat."""

import argparse
import time
from contextlib import ExitStack
from typing import NamedTuple

import streambird as sb
from tests.chaos import soak_job
from tests.chaos.processes import Command, repeating, require
from tests.chaos.report import scratch, table
from tests.chaos.soak_load import BUCKET, PADDING, RATE, Load
from tests.chaos.soak_memory import DAEMON, GROWTH, compare, resident, sample
from tests.chaos.topic import Topic
from tests.chaos.world import proxied_broker
from tests.services import redis_server
from tests.services.process import wait_until

SAMPLE_SECONDS = 3
SHORTEST = 6


class Moment(NamedTuple):
    """The daemon's memory, the bytes that have come from Kafka, and the records that have gone to it."""

    resident: int
    fetched: int
    sent: int


class Soak(ExitStack):
    def start(self, folder, backlog):
        """The worker first meets a backlog, so that catching up later asks nothing new of its memory."""
        self.redis = self.enter_context(redis_server())
        broker, self.proxy = self.enter_context(proxied_broker())
        self.topic = Topic(broker, compression="none")
        self.callback(self.topic.close)
        self.client = self.enter_context(sb.connect(soak_job.job, self.redis.url, timeout=30))
        self.load = Load(self.topic, self.redis.url, folder)
        self.load.send(backlog)
        self.worker = Command(
            folder / "worker.log", "stream", soak_job.__file__, self.topic.url, "--store", self.redis.url
        )
        self.callback(self.worker.kill)
        self.worker.start()
        self.traffic = self.enter_context(ExitStack())
        threads = [self.traffic.enter_context(repeating(step, 0.2)) for step in (self.load.tick, self.load.backfill)]
        self.watched = [self.worker.check_alive, *threads]

    def watch(self, seconds, measure):
        samples, end = [], time.monotonic() + seconds
        while time.monotonic() < end:
            time.sleep(SAMPLE_SECONDS)
            for check in self.watched:
                check()
            samples.append(measure())
        return samples

    def steady(self, seconds):
        return self.watch(seconds, lambda: sample(self.worker.process, self.redis.client))

    def outage(self, seconds):
        """Redis crashes, and comes back with its last snapshot."""
        self.redis.client.save()
        self.redis.stop()
        samples = self.watch(
            seconds, lambda: Moment(resident(self.worker.process), self.proxy.downloaded, sum(self.topic.ends))
        )
        self.redis.start()
        return samples

    def catch_up(self):
        """Returns the seconds until the store has all that has been sent by now."""
        began, ends = time.monotonic(), list(self.topic.ends)

        def caught_up():
            self.worker.check_alive()
            try:
                return all(map(int.__ge__, self.topic.reached(self.client.offsets()), ends))
            except sb.JobNotInStore:  # The worker is still starting.
                return False

        wait_until(caught_up, "the worker to catch up")
        return round(time.monotonic() - began)

    def check_counts(self):
        """Each bucket that is still kept has what was sent."""
        rows = self.client.scan("pages", group="none", by="10s", values=["n"])
        stored = {int(start.timestamp()) * 1000: count for start, count in rows.iter_rows()}
        kept = time.time() * 1000 - soak_job.KEEP_SECONDS * 1000 + BUCKET
        stored, sent = ({at: n for at, n in counts.items() if at >= kept} for counts in (stored, self.load.counts))
        require(sent and stored == sent, f"the kept buckets hold {stored}, of {sent} sent")


def soak(minutes, folder):
    """In tenths of the time: two to warm up, two early ones, one without Redis, three to settle, and two late ones."""
    tenth = minutes * 6
    with Soak() as run:
        run.start(folder, backlog=max(tenth, 120) * RATE)
        run.catch_up()
        run.steady(2 * tenth)
        early = run.steady(2 * tenth)
        away = run.outage(tenth)
        seconds = run.catch_up()
        run.steady(3 * tenth)
        late = run.steady(2 * tenth)
        run.traffic.close()
        run.catch_up()
        run.check_counts()
    memory, halfway, last = list(compare(early, late)), away[len(away) // 2], away[-1]
    highest, fetched, sent = (
        max(moment.resident for moment in away),
        last.fetched - halfway.fetched,
        last.sent - halfway.sent,
    )
    figures = {
        "events": run.load.counts.total(),
        "backfills": run.load.backfills,
        "seconds without Redis": tenth,
        "the daemon's highest memory meanwhile, in bytes": highest,
        "records sent in the second half of that time": sent,
        "bytes that clients had from Kafka in that half": fetched,
        "seconds to catch up": seconds,
    }
    table(["Bytes", "Early", "Late", "Flat"], [(*row, "yes" if flat else "NO") for *row, flat in memory])
    table(["Figure", f"{minutes} minutes"], figures.items())
    require(all(flat for *_, flat in memory), "memory is not flat")
    require(highest <= GROWTH * max(found[DAEMON] for found in early), "the daemon grew while Redis was away")
    require(fetched < sent * len(PADDING) / 10, "the daemon went on fetching while Redis was away")
    print("\nMemory is flat, and the daemon caught up unaided.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.chaos.soak", description=__doc__)
    parser.add_argument("--minutes", type=int, default=20, help="Redis is away for a tenth of them")
    if (minutes := parser.parse_args().minutes) < SHORTEST:
        parser.error(f"it takes at least {SHORTEST} minutes for the store to fill before it is measured")
    with scratch() as folder:
        soak(minutes, folder)
