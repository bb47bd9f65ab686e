import asyncio
import gzip
import io
import pickle
import random
from pathlib import Path

import polars as pl
import pytest

from streambird.errors import InputError
from streambird.formats import find_files, read_blocks
from streambird.formats.files.byte_stream import ByteStream
from tests.cli.support import click, clicks, lines, streambird, write_job
from tests.services.s3_server import s3_server
from tests.services.test_services import read

pytestmark = pytest.mark.slow

KEYS = ["a.log", "a.log.1", "d/", "d/_SUCCESS", "d/.x.crc", "d/_day=1/c d+é.log", "d/b.log", "d/e/f.csv", "d2/[g].log"]
LOOKUP = """
@dataclass
class Page:
    url: str
    team: str

in_processes = clicks.lookup("teams", Page, on="url").filter(lambda row: True)
in_processes.sum_by_key("teams", key="team", values={"n": sb.Count()})
"""


@pytest.fixture
def s3(monkeypatch):
    with s3_server() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
        yield server


def parquet(frame, **options):
    frame.write_parquet(file := io.BytesIO(), **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("a.log", ["a.log"]),
        ("d", ["d/_day=1/c d+é.log", "d/b.log", "d/e/f.csv"]),
        ("d/e/", ["d/e/f.csv"]),
        ("d/_SUCCESS", ["d/_SUCCESS"]),
        ("*.log", ["a.log"]),
        ("d/**/*.log", ["d/_day=1/c d+é.log", "d/b.log"]),
        ("d*/e", ["d/e/f.csv"]),
        ("d2/[g].log", ["d2/[g].log"]),
    ],
)
def test_objects_prefixes_and_globs_are_found_once_each(s3, name, found):
    s3.objects = dict.fromkeys(KEYS, b"")
    assert list(map(str, find_files([f"s3://bucket/{name}"] * 2))) == [f"s3://bucket/{key}" for key in found]


def test_worker_processes_read_every_kind_of_file_and_a_lookup(s3):
    write_job(Path("job.py"), tables=LOOKUP)
    s3.objects = {
        "in/a.jsonl.gz": gzip.compress(lines(clicks(2, first=50))),
        "in/b.csv": b"ts,url\n2026-01-01T10:00,/\n",
        "in/c.parquet": parquet(pl.DataFrame({"other": 1, "ts": ["2026-01-01T10:00"] * 4, "url": "/"})),
        "in/empty.jsonl": b"",
        "teams.csv": b"url,team\n/,web\n",
    }
    inputs = "s3://bucket/in", "events.jsonl", "teams=s3://bucket/teams.csv"
    assert streambird("run", "job.py", *inputs, "--workers", 2, "--format", "jsonl").rows == [{"team": "web", "n": 12}]


@pytest.mark.parametrize("rows", [3, 10, 25])
def test_parquet_blocks_hold_the_same_rows_as_on_disk(s3, rows):
    s3.objects["a.parquet"] = parquet(pl.DataFrame({"n": range(45)}), row_group_size=10)
    Path("a.parquet").write_bytes(s3.objects["a.parquet"])
    remote, local = (
        [pickle.loads(pickle.dumps(block)).records().rows() for block in read_blocks(file, rows=rows)]
        for file in find_files(["s3://bucket/a.parquet", "a.parquet"])
    )
    assert remote == local
    assert sum(map(len, remote)) == 45


def test_an_object_of_several_ranges_is_read_whole(s3):
    data = random.Random(1).randbytes(9 * 2**20)
    s3.objects = {"a": data, "a.gz": gzip.compress(data, 0)}
    for file in find_files(["s3://bucket"]):
        assert b"".join(iter(ByteStream(file, growing=False).read, b"")) == data


def test_backfill_fetches_only_what_changed_though_size_and_time_are_the_same(s3):
    s3.objects = {f"{day}.jsonl": lines([click(f"2026-01-0{day}T10:00", "/a")]) for day in (1, 2)}
    assert "2 published" in streambird("backfill", "job.py", "s3://bucket").err
    s3.objects["2.jsonl"], s3.fetched = s3.objects["2.jsonl"].replace(b"/a", b"/b"), []
    assert "1 unchanged, 1 published" in streambird("backfill", "job.py", "s3://bucket").err
    assert set(s3.fetched) == {"2.jsonl"}
    rows = streambird("query", "job.py", "pages", "--format", "jsonl").rows
    assert rows == [{"url": "/a", "n": 1}, {"url": "/b", "n": 1}]


def test_replay_sends_objects(s3, kafka):
    s3.objects["a.log"], topic = b"one\ntwo\n", kafka.create_topic()
    streambird("replay", "s3://bucket/a.log", kafka.url(topic))
    assert [value for _, value in asyncio.run(read(kafka, topic, 0))] == [b"one", b"two"]


def test_an_object_that_is_replaced_while_it_is_read_is_an_error(s3):
    s3.objects["a.log"] = b"one\ntwo\n"
    blocks = read_blocks(*find_files(["s3://bucket/a.log"]), size=4)
    next(blocks)
    s3.objects["a.log"] = b"six\nten\n"
    with pytest.raises(InputError, match="replaced while it was read"):
        list(blocks)


@pytest.mark.parametrize(
    ("command", "url", "status", "message"),
    [
        ("run", "s3://bucket/none", 1, "s3://bucket/none: not found"),
        ("run", "s3://other/a", 1, "s3://other/a: not found"),
        ("run", "s3://bucket/*.csv", 1, "matches no file"),
        ("run", "s3://bucket/cut.gz", 1, "s3://bucket/cut.gz is not a whole gzip file"),
        ("run", "s3://bucket/cut.parquet", 1, "s3://bucket/cut.parquet is not a whole Parquet file"),
        ("run", "s3://key:s3cret@bucket/a", 2, "credentials come from"),
        ("run", "s3://key:s3cret@bucket/a*", 2, "credentials come from"),
        ("stream", "s3://bucket/cut.gz", 2, "use backfill"),
    ],
)
def test_a_mistake_is_one_line(s3, command, url, status, message):
    s3.objects = {"cut.gz": gzip.compress(lines(clicks(99)))[:-20], "cut.parquet": b"PAR1"}
    result = streambird(command, "job.py", url, status=status)
    assert message in result.error
    assert "s3cret" not in result.err


def test_a_wrong_key_is_one_line(s3, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "other")
    assert "ACCESS_DENIED" in streambird("run", "job.py", "s3://bucket/a", status=1).error


def test_an_endpoint_that_is_away_is_one_line():
    assert (
        "s3://bucket/a cannot be read: NETWORK_CONNECTION"
        in streambird("run", "job.py", "s3://bucket/a", status=1).error
    )
