"""A file that is one JSON array."""

import gzip
import io
import json
import random
import sys

import pytest

import streambird as sb
from streambird.formats import ROW, Decoder, Rewritten, find_files, identify, read_blocks
from tests.formats.support import NOTES, read

TEXTS = ['"],[{', "\\", '\\"', "é\n", "}"]
ITEMS = [{"n": n, "text": text, "more": [{"a": [1, 2]}]} for n, text in enumerate(TEXTS)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "notes.json"


@pytest.mark.parametrize("size", [1, 7, 2**20])
@pytest.mark.parametrize("indent", [None, 2])
def test_items_are_the_same_wherever_blocks_end(path, size, indent):
    path.write_bytes(b"\xef\xbb\xbf " + json.dumps(ITEMS, indent=indent).replace("\n", "\r\n").encode() + b"\n")
    assert read(path, NOTES, size=size)[0]["text"].to_list() == TEXTS


def test_compressed_and_piped(tmp_path, monkeypatch):
    data = json.dumps(ITEMS).encode()
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(data))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(data))))
    for path in find_files([str(tmp_path), "-"]):
        assert read(path, NOTES)[0]["text"].to_list() == TEXTS


def test_an_empty_array(path):
    path.write_text("[ ]\n")
    assert list(read_blocks(path)) == []


def test_a_log_that_starts_with_a_bracket_is_lines(tmp_path):
    (tmp_path / "log").write_text("[{main}] started\n")
    assert read(tmp_path / "log", Decoder(sb.Line))[0]["line"].to_list() == ["[{main}] started"]


def test_a_mangled_item_is_one_row_or_one_reject(path):
    rng, good = random.Random(1), b'{"n": 12345, "text": "some text"}'
    spots = [at for at, byte in enumerate(good) if byte not in b'{}"']
    items = [
        good[:at] + bytes(rng.choices(b"09.e-:, \n\0\xff", k=2)) + good[at + 1 :] if row % 4 else good
        for row, at in enumerate(rng.choices(spots, k=400))
    ]
    path.write_bytes(b"[" + b",".join(items) + b"]")
    events, rejects = read(path, NOTES, size=1000)
    assert sorted([*events[ROW], *rejects[ROW]]) == list(range(1, 401))
    assert events.filter(events[ROW] % 4 == 1)["n", "text"].rows() == [(12345, "some text")] * 100


@pytest.mark.parametrize(
    ("text", "words"),
    [('[{"n": 1}, {"n"', "cut short"), ('[{"n": 1}]\n[{"n": 2}]', "goes on"), ('[{"n": "' + "x" * 2**25, "16 MiB")],
    ids=["short", "twice", "endless"],
)
def test_a_broken_array_is_one_error(path, text, words):
    path.write_text(text)
    with pytest.raises(sb.InputError, match=rf"notes\.json .*{words}"):
        list(read_blocks(path))


def test_following_an_array_that_is_written_again_with_more(path):
    after, numbers, identities = None, [], set()
    for text in (json.dumps(ITEMS[:1], indent=1), json.dumps(ITEMS, indent=1)[:-30], json.dumps(ITEMS, indent=1)):
        path.write_text(text)
        identities.add(identify(path, growing=True))
        for block in read_blocks(path, after=after, growing=True, size=100):
            numbers += block.decode(NOTES).events["n"].to_list()
            after = block.end, block.bookmark
    assert (numbers, len(identities)) == ([0, 1, 2, 3, 4], 1)
    path.write_text(json.dumps(ITEMS[::-1]))
    with pytest.raises(Rewritten):
        list(read_blocks(path, after=after))
