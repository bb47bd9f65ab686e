"""Avro container files."""

import random

import pytest

import streambird as sb
from streambird.formats import ROW, Decoder, Rewritten, identify, read_blocks
from tests.formats.support import NOTES, Note, bare, container, mangled, read, record

SCHEMA = record("Note", N="long", text="string")
RECORDS = [{"N": n, "text": f"note {n}"} for n in range(50)]
DATA = container(SCHEMA, RECORDS, sync_interval=100, sync_marker=bytes(range(16)))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "notes.avro"


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_codecs(path, codec):
    path.write_bytes(container(SCHEMA, RECORDS, codec=codec, sync_interval=100))
    events, _ = read(path, NOTES, size=1000)
    assert events["n", ROW].rows() == [(n, n + 1) for n in range(50)]


def test_the_source_s_schema_gives_defaults(path):
    path.write_bytes(container(record("Note", n="int"), [{"n": 1}]))
    newer = record("Note", n="long", text={"type": "string", "default": "none"})
    assert read(path, Decoder(Note, format=sb.Avro(newer)))[0]["n", "text"].rows() == [(1, "none")]


def test_a_bad_value_is_one_reject(path):
    path.write_bytes(DATA.replace(b"note 17", b"note \xff7"))
    events, rejects = read(path, NOTES)
    assert (events.height, rejects[ROW].to_list()) == (49, [18])


@pytest.mark.parametrize("length", [0, 3, 50, -1, -17, -30])
def test_a_file_that_is_cut_short_is_named(path, length):
    path.write_bytes(DATA[:length])
    with pytest.raises(sb.InputError, match=r"notes\.avro"):
        read(path, NOTES)


@pytest.mark.parametrize("count", [10**5, -1])
def test_a_forged_count_of_records_is_refused(path, count):
    sync = bytes(range(16))
    head = container(record("Nothing", n="null"), [], sync_marker=sync)
    path.write_bytes(head + bare(record("Block", count="long", size="long"), count=count, size=0) + sync)
    with pytest.raises(sb.InputError, match=r"notes\.avro.*cannot hold"):
        list(read_blocks(path))


def test_a_mangled_file_gives_each_record_or_one_error(path):
    rng, outcomes = random.Random(1), set()
    for _ in range(150):
        path.write_bytes(DATA[:200] + mangled(DATA[200:-20], rng) + DATA[-20:])
        try:
            outcomes.add(sum(map(len, read(path, NOTES))))
        except sb.InputError:
            outcomes.add("error")
    assert outcomes == {50, "error"}


@pytest.mark.slow
def test_following_a_file_that_grows(path):
    after, numbers, identities = None, [], set()
    for length in range(len(DATA) + 1):
        path.write_bytes(DATA[:length])
        identities.add(identify(path, growing=True))
        for block in read_blocks(path, after=after, growing=True):
            numbers += block.records()[ROW].to_list()
            after = block.end, block.bookmark
    assert numbers == list(range(1, 51))
    assert len(identities - {None}) == 1
    path.write_bytes(container(SCHEMA, RECORDS, sync_interval=100))
    with pytest.raises(Rewritten):
        list(read_blocks(path, after=after))
