"""The footers of an archive's files tell which offsets are missing, and by when those had been written."""

import json
import shutil

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streambird.formats.archive.offsets import Extent, Hole, extents, receipt_of
from streambird.formats.archive.receipts import TimedOffsets
from streambird.online.archive.folder import Folder
from streambird.protocol.streaming.positions import Position
from tests.online.archive.archives import HOUR, TEN, as_in_0_3_0, extents_in, table


def write(root, times, end=None, lost=(), **position):
    """Flush a record at each offset that has a time."""
    records = [(0, offset, time, None, b"%r" % position) for offset, time in times.items()]
    position = Position(max(times) + 1 if end is None else end, **{"origin": 0, "topic_id": "A", **position})
    with Folder(root, "t") as folder:
        folder.open()
        folder.flush({0: [table(records)]} if records else {}, {"t/0": position}, {"t/0": lost})


def prune(root, hour):
    shutil.rmtree(root / "date=2026-01-01" / f"hour={hour}")


def test_markers_and_flushes_with_no_records_leave_no_hole(tmp_path):
    write(tmp_path, {}, end=2)
    write(tmp_path, {2: TEN, 4: TEN + HOUR, 5: TEN}, end=7)
    write(tmp_path, {}, end=9)
    write(tmp_path, {12: TEN + HOUR})
    assert extents_in(tmp_path) == [Extent("t/0", "A", 13, [])]


def test_lost_offsets_are_told_by_the_next_file(tmp_path):
    write(tmp_path, {}, end=5, origin=5, origin_time=TEN)
    write(tmp_path, {5: TEN})
    write(tmp_path, {}, end=9, lost=[TimedOffsets(6, 9, TEN + 7)])
    write(tmp_path, {9: TEN + 7})
    assert extents_in(tmp_path) == [Extent("t/0", "A", 10, [Hole(0, 5, TEN, True), Hole(6, 9, TEN + 7, True)])]


def test_pruning_leaves_a_hole_that_ends_with_the_last_pruned_record(tmp_path):
    write(tmp_path, {0: TEN, 1: TEN + 5})
    write(tmp_path, {2: TEN + 9, 3: TEN + HOUR})
    write(tmp_path, {4: TEN + 3})
    write(tmp_path, {5: TEN + HOUR})
    prune(tmp_path, 10)
    assert extents_in(tmp_path)[0].holes == [Hole(0, 3, TEN + 9, True), Hole(4, 5, TEN + 3, True)]


@pytest.mark.slow
@settings(max_examples=60)
@given(st.lists(st.lists(st.integers(TEN, TEN + 5 * HOUR), min_size=1, max_size=6), min_size=1, max_size=5), st.data())
def test_every_missing_record_lies_in_a_hole_and_pruning_puts_no_later_hour_in_doubt(tmp_path_factory, flushes, data):
    root, times = tmp_path_factory.mktemp("archive"), []
    for some in [*flushes, [TEN + 6 * HOUR]]:
        write(root, dict(enumerate(some, len(times))))
        times += some
    *files, last = sorted(root.rglob("*.parquet"))
    gone = data.draw(st.sets(st.sampled_from(files)))
    (extent,) = extents(receipt_of(path) for path in [*files, last, last] if path not in gone)
    assert (extent.end, bool(extent.holes)) == (len(times), bool(gone))
    for offset in (offset for path in gone for offset in pq.ParquetFile(path).read()["offset"].to_pylist()):
        assert any(hole.start <= offset < hole.end and times[offset] <= hole.until for hole in extent.holes)
    hour = data.draw(st.integers(0, 6))
    (extent,) = extents(receipt_of(path) for path in [*files, last] if path.parent.name >= f"hour={10 + hour}")
    pruned = [time for time in times if time < TEN + hour * HOUR]
    assert max((hole.until for hole in extent.holes), default=None) == max(pruned, default=None)


def test_a_receipt_stays_small_however_many_hours_and_losses_a_flush_has(tmp_path):
    write(tmp_path, {2 * n: TEN + n * HOUR for n in range(99)}, lost=[(2 * n + 1, 2 * n + 2, TEN) for n in range(98)])
    assert max(len(json.dumps(receipt_of(path))) for path in tmp_path.rglob("*.parquet")) < 1000


def test_a_replaced_topic_has_a_tail_of_unknown_length_even_once_its_files_are_pruned(tmp_path):
    write(tmp_path, {0: TEN, 1: TEN})
    write(tmp_path, {0: TEN + HOUR}, epoch=1, origin_time=TEN + HOUR, topic_id="B")
    new = Extent("t/0", "B", 1, [])
    assert extents_in(tmp_path) == [Extent("t/0", "A", 2, [Hole(2, None, TEN + HOUR, True)]), new]
    prune(tmp_path, 10)
    assert extents_in(tmp_path) == [Extent("t/0", "A", 0, [Hole(0, None, TEN + HOUR, True)]), new]


def test_records_from_before_a_cut_do_not_stand_in_for_those_after_it(tmp_path):
    write(tmp_path, dict.fromkeys(range(5), TEN))
    write(tmp_path, {2: TEN + HOUR, 3: TEN + 2 * HOUR}, epoch=1, origin=2, origin_time=TEN + 1)
    assert extents_in(tmp_path) == [Extent("t/0", "A", 4, [Hole(5, None, TEN + 1, True)])]
    prune(tmp_path, 11)
    assert extents_in(tmp_path)[0].holes[0] == Hole(2, 3, TEN + HOUR, True)


def test_files_of_0_3_0_are_whole_where_they_have_a_row_for_each_offset(tmp_path):
    write(tmp_path, {3: TEN, 4: TEN + HOUR, 5: TEN})
    write(tmp_path, {7: TEN + 2 * HOUR})
    as_in_0_3_0(tmp_path)
    start, space = Hole(0, 3, TEN, True), Hole(6, 7, TEN + 2 * HOUR, False)
    assert extents_in(tmp_path) == [Extent("t/0", None, 8, [start, space])]
    prune(tmp_path, 11)
    assert extents_in(tmp_path)[0].holes == [start, Hole(4, 5, TEN, False), space]


def test_an_archive_that_0_3_0_began_is_continued_with_no_hole(tmp_path):
    write(tmp_path, {0: TEN, 1: TEN + 1})
    as_in_0_3_0(tmp_path)
    checkpoint = {"topic": "t", "partitions": {"t/0": {"offset": 3, "mark": f"1:{TEN + 1}:7"}}}
    (tmp_path / ".archive" / "checkpoint.json").write_text(json.dumps(checkpoint))
    write(tmp_path, {3: TEN + HOUR})
    assert extents_in(tmp_path) == [Extent("t/0", "A", 4, [])]
    prune(tmp_path, 10)
    assert extents_in(tmp_path)[0].holes == [Hole(0, 2, TEN + 1, True)]


def test_a_file_from_which_rows_were_dropped_does_not_claim_them(tmp_path):
    write(tmp_path, {0: TEN, 1: TEN})
    (path,) = tmp_path.rglob("*.parquet")
    pq.write_table(pq.ParquetFile(path).read().slice(1), path)
    assert extents_in(tmp_path)[0].holes == [Hole(0, 1, TEN, True)]


def test_other_files_have_no_receipt(tmp_path):
    pq.write_table(table([(0, 0, TEN, None, b"")]), tmp_path / "plain.parquet")
    (tmp_path / "cut.parquet").write_bytes(b"PAR1")
    assert [receipt_of(tmp_path / name) for name in ("plain.parquet", "cut.parquet", "absent.jsonl")] == [None] * 3
