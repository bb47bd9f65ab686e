"""Whatever is flushed, wherever a crash falls, the folder ends with each record once."""

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streambird.errors import StreambirdError
from streambird.formats import find_files
from streambird.online.archive.folder import Folder
from streambird.protocol.streaming.positions import Position
from tests.online.archive.archives import HOUR, TEN, archived, extents_in, flush, table


class Crash(BaseException):
    pass


def crashing_after(renames):
    real, left = Path.rename, iter(range(renames))

    def rename(source, target):
        if next(left, None) is None:
            raise Crash
        return real(source, target)

    return mock.patch.object(Path, "rename", rename)


payloads = st.none() | st.sampled_from([b"", b"a"])
times = st.none() | st.integers(TEN, TEN + 3 * HOUR) | st.sampled_from([TEN + HOUR, TEN + 2 * HOUR])
logs = st.lists(st.tuples(st.sampled_from([False, False, True]), times, payloads, payloads), min_size=1, max_size=20)


@pytest.mark.slow
@settings(max_examples=150)
@given(logs, st.lists(st.tuples(st.integers(1, 12), st.integers(0, 5)), max_size=4))
def test_crashes_between_renames_and_restarts_that_cut_differently(tmp_path_factory, log, lives):
    root = tmp_path_factory.mktemp("archive")
    records = [(0, offset, *rest) for offset, (is_marker, *rest) in enumerate(log) if not is_marker]
    for length, renames in [*lives, (len(log), 100)]:
        with Folder(root, "t") as folder, crashing_after(renames), suppress(Crash):
            position = folder.open().get("t/0", Position(0, 0))
            start = (folder.rewind("t/0", position, 0) if folder.recovered else position).offset
            end = min(start + length, len(log))
            some = [record for record in records if start <= record[1] < end]
            folder.flush({0: [table(some)]} if some else {}, {"t/0": Position(end, 0, topic_id="id")})
        assert len(set(archived(root))) == len(archived(root))
        for extent in extents_in(root):
            lacking = {record[1] for record in set(records) - set(archived(root)) if record[1] < extent.end}
            assert all(any(hole.start <= offset < hole.end for hole in extent.holes) for offset in lacking)
    assert archived(root) == sorted(records)
    assert [extent.holes for extent in extents_in(root)] == [[]] * bool(records)


def test_names_and_folders(tmp_path):
    times = [TEN + HOUR, TEN, TEN + 2 * HOUR - 1, None, 2**62]
    flush(tmp_path, [(3, offset, time, None, b"") for offset, time in enumerate(times)])
    assert [str(path.relative_to(tmp_path)).replace("0" * 18, "") for path in find_files([str(tmp_path)])] == [
        "date=146140482-04-24/hour=15/0003-4-4.parquet",
        "date=1970-01-01/hour=00/0003-3-3.parquet",
        "date=2026-01-01/hour=10/0003-1-1.parquet",
        "date=2026-01-01/hour=11/0003-0-2.parquet",
    ]


def test_other_records_at_the_same_offsets_are_kept_too(tmp_path):
    old, new = (0, 0, TEN, None, b"old"), (0, 0, TEN, None, b"new")
    for record in (old, new, new, old):
        flush(tmp_path, [record])
    assert sorted(archived(tmp_path)) == [new, old]


def test_each_file_and_folder_is_synced_before_the_checkpoint_moves(tmp_path):
    steps, real = [], Path.rename
    with (
        Folder(tmp_path, "t") as folder,
        mock.patch("os.fsync", lambda descriptor: steps.append(os.fstat(descriptor).st_ino)),
        mock.patch.object(Path, "rename", lambda source, target: steps.append(real(source, target))),
    ):
        folder.open()
        folder.flush({0: [table([(0, 0, TEN, None, b"")])]}, {"t/0": Position(1, 0)})
    (file,), checkpoint = find_files([str(tmp_path)]), tmp_path / ".archive" / "checkpoint.json"
    assert steps[:3] == [file.stat().st_ino, checkpoint.stat().st_ino, file]
    assert set(steps[3:-2]) == {parent.stat().st_ino for parent in file.parents[:3]}
    assert steps[-2:] == [checkpoint, checkpoint.parent.stat().st_ino]


def test_a_disk_that_fills_during_a_flush_shows_none_of_it(tmp_path):
    seen = []

    def fsync(_):
        seen.append(find_files([str(tmp_path), f"{tmp_path}/**", f"{tmp_path}/*/*"], missing_ok=True))
        if len(seen) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    with mock.patch("os.fsync", fsync), pytest.raises(StreambirdError, match="No space left on device"):
        flush(tmp_path, [(0, 0, TEN, None, b"a"), (0, 1, TEN + HOUR, None, b"b")])
    assert seen == [[], []]
    assert [path.name for path in tmp_path.rglob("*")] == [".archive", "lock"]


def test_one_archiver_at_a_time(tmp_path):
    with Folder(tmp_path, "t") as first:
        first.open()
        (draft := tmp_path / ".archive" / "0.tmp").touch()
        with pytest.raises(StreambirdError, match="another archiver"), Folder(tmp_path, "t") as second:
            second.open()
        assert draft.exists()


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_one_topic_to_a_folder(tmp_path, has_checkpoint):
    flush(tmp_path, [(0, 0, TEN, None, b"")], "views")
    if not has_checkpoint:
        shutil.rmtree(tmp_path / ".archive")
    with pytest.raises(StreambirdError, match="archive of topic views"):
        flush(tmp_path, [(0, 1, TEN, None, b"")], "clicks")


def test_a_start_lists_no_folder_of_records(tmp_path):
    flush(tmp_path, [(0, 0, TEN, None, b"")])
    with mock.patch("os.scandir", wraps=os.scandir) as scandir, Folder(tmp_path, "t") as folder:
        assert folder.open()["t/0"].offset == 1
    assert {Path(call.args[0]).name for call in scandir.call_args_list} <= {".archive"}


@pytest.mark.parametrize("text", ["", "[]", '{"topic": "t", "partitions": {"t/0": 3}}'])
def test_a_damaged_checkpoint(tmp_path, text):
    flush(tmp_path, [(0, 0, TEN, None, b"")])
    (tmp_path / ".archive" / "checkpoint.json").write_text(text)
    with pytest.raises(StreambirdError, match=r"checkpoint\.json is damaged"), Folder(tmp_path, "t") as folder:
        folder.open()
