"""Topic to stream to archive to backfill, on real Kafka and Redis."""

import json
import random
from collections import Counter
from datetime import UTC, datetime

from tests.cli.support import click, streambird
from tests.online.archive.archives import HOUR, TEN, send
from tests.online.support import Deployment

DAY = 24 * HOUR


class Loop:
    """The job's commands, beside a plain count of what was produced."""

    def __init__(self, app, kafka):
        self.app, self.kafka, self.topic, self.root = app, kafka, kafka.create_topic(3), app.folder / "archive"
        self.expected = Counter()

    def produce(self, events, *others):
        """Each event is (its time, its page, when Kafka got it)."""
        self.expected.update(
            (url, datetime.fromtimestamp(time // HOUR * 3600, UTC).isoformat()) for time, url, _ in events
        )
        messages = [(n % 3, sent, url.encode(), click(time, url)) for n, (time, url, sent) in enumerate(events)]
        send(self.kafka, self.topic, [*messages, *others])

    def stream(self):
        self.app.catch_up(self.kafka.url(self.topic))

    def archive(self):
        streambird("archive", self.kafka.url(self.topic), self.root, "--until-caught-up")

    def backfill(self):
        return self.app.command("backfill", self.root).err

    def exact(self):
        """Check the answer, and return the layers that it is from."""
        answer = self.app.query("--by", "1h")
        assert {(row["url"], row["start"]): row["n"] for row in answer["rows"]} == self.expected
        assert not any(span["unmatched"] or span["partial"] for span in answer["coverage"])
        return [(span["from"][:10], span["layer"]) for span in answer["coverage"]]


def test_the_answer_is_exact_after_each_step(tmp_path, job_name, redis_url, kafka):
    loop, pick = Loop(Deployment(tmp_path, job_name, redis_url), kafka), random.Random(1)
    times = [TEN + day * DAY + pick.randrange(3 * HOUR) for day in range(3) for _ in range(200)]
    loop.produce(
        [(time, f"/{pick.randrange(5)}", time + pick.randrange(60_000)) for time in times],
        (0, TEN, None, b"not JSON"),
        (1, TEN, None, click(TEN + 2 * DAY)),  # In the past by now, but not when Kafka got it.
        (2, TEN, b"tombstone", None),
    )
    loop.stream()
    assert loop.exact() == [("2026-01-01", "stream")]

    loop.archive()
    assert loop.exact() == [("2026-01-01", "stream")]

    said = loop.backfill()
    assert "602 records read, 2 rejected" in said
    assert "3 published" in said
    assert len(rejects := loop.app.rejects()) == 2
    assert all(f"rejected {reject['place']}: {reject['reason']}\n" in said for reject in rejects)
    assert loop.exact() == [("2026-01-01", "batch")]

    loop.produce([(TEN + DAY + HOUR, "/late", TEN + 5 * DAY)])
    loop.stream()
    assert loop.exact() == [("2026-01-01", "batch"), ("2026-01-02", "batch+stream"), ("2026-01-03", "batch")]

    loop.archive()
    said = loop.backfill()
    assert "201 records read" in said
    assert "1 published" in said
    assert "2 unchanged" in said
    assert loop.exact() == [("2026-01-01", "batch")]

    assert "201 records read" not in (said := loop.backfill())
    assert "3 unchanged" in said
    from_files = streambird("run", loop.app.path, loop.root, "--by", "1h", "--format", "json").out
    assert json.loads(from_files)["rows"] == loop.app.query("--by", "1h")["rows"]
