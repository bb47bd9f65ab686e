import asyncio
import json

import polars as pl

from tests.cli.support import clicks, streambird, write_lines
from tests.online.archive.archives import TEN, archived, flush
from tests.services.test_services import read


def test_lines_go_as_they_are_and_rows_as_json(kafka, topic, tmp_path):
    (tmp_path / "a.log").write_bytes(b"one\r\n\n\xfftwo")
    (tmp_path / "b.csv").write_text('url,user\n/a,"x,y"\n')
    pl.DataFrame({"url": ["/b"], "ms": [3]}).write_parquet(tmp_path / "c.parquet")
    assert streambird("replay", tmp_path, kafka.url(topic)).err == f"4 messages sent to {topic}\n"
    values = [value for _, value in asyncio.run(read(kafka, topic, 0))]
    assert values[:2] == [b"one", b"\xfftwo"]
    assert list(map(json.loads, values[2:])) == [{"url": "/a", "user": "x,y"}, {"url": "/b", "ms": 3}]


def test_a_topic_is_created_only_when_asked_and_all_partitions_get_records(kafka, job_name, tmp_path):
    events = write_lines(tmp_path / "events.jsonl", clicks(9))
    assert "--partitions" in streambird("replay", events, kafka.url(job_name), status=1).error
    for _ in range(2):
        streambird("replay", events, kafka.url(job_name), "--partitions", 3)
    assert [len(asyncio.run(read(kafka, job_name, partition))) for partition in range(3)] == [6, 6, 6]


def test_a_record_that_the_broker_refuses_is_an_error(kafka, tmp_path):
    topic = kafka.create_topic(max_message_bytes=100)
    events = write_lines(tmp_path / "events.jsonl", clicks(200))
    assert "larger than" in streambird("replay", events, kafka.url(topic), status=1).error


def test_an_archive_gives_its_keys_and_values_to_their_partitions(kafka, tmp_path):
    pairs = [(b"k", b"one\ntwo"), (None, b""), (b"", b"\xff"), (b"k", None), (None, None)]
    flush(tmp_path / "old", [(1, offset, TEN, *pair) for offset, pair in enumerate(pairs)])
    flush(tmp_path / "old", [(2, 0, TEN, b"far", b"wraps round")])
    url = kafka.url(kafka.create_topic(2))
    assert streambird("replay", tmp_path / "old", url).err.startswith("6 messages")
    streambird("archive", url, tmp_path / "new", "--until-caught-up")
    found = [(partition, key, value) for partition, _, _, key, value in archived(tmp_path / "new")]
    assert found == [(0, b"far", b"wraps round"), *((1, *pair) for pair in pairs)]
