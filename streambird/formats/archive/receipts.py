"""A receipt is what a file of an archive says in its footer about the offsets in it and around it.

One flush of a partition accounts for a range of offsets, and spreads their records over a file for each hour. The range
also includes transaction markers and aborted records, which no file holds. Each file names the range, its own place
among the flush's files, and the offsets of the files before and after it. So if some files are missing, any remaining
one shows which offsets went with them, and a receipt stays small however many hours the flush touched.
"""

from typing import Any, NamedTuple

import pyarrow as pa

from streambird.formats.files import archive_files


class TimedOffsets(NamedTuple):
    """The offsets from `start` up to `end`, and a time by which their records had all been written."""

    start: int
    end: int
    until: int


class Part(NamedTuple):
    """A summary of one file's records: their first and last offsets, their number, and their range of timestamps.

    No other file has the same summary, so it identifies a file wherever that is copied.
    """

    first: int
    last: int
    rows: int
    earliest: int
    latest: int
    """Both `earliest` and `latest` are 0 if the records have no timestamps."""

    @classmethod
    def of(cls, records: pa.Table) -> "Part":
        offsets, times = records["offset"].to_numpy(), records["timestamp"].cast(pa.int64()).drop_null().to_numpy()
        earliest, latest = (int(times.min()), int(times.max())) if len(times) else (0, 0)
        return cls(int(offsets.min()), int(offsets.max()), len(records), earliest, latest)


class Life(NamedTuple):
    """A period in which a partition used no offset twice. It ends when the topic is recreated or truncated."""

    topic_id: str | None = None
    cuts: int = 0
    """This counts how often the partition had been truncated under this topic id."""

    base: int = 0
    """The partition was last truncated to this offset. Lower offsets belong to the life before."""

    adopts: int | None = None
    """If the archive was begun without the topic's id, this is the offset that it had reached on learning the id."""


class Flush(NamedTuple):
    """The facts about one flush of a partition, which every file of that flush repeats."""

    id: str
    files: int
    start: int
    end: int
    lost: tuple[TimedOffsets, ...]
    """Kafka deleted these offsets of the flush's range before they were read."""

    steps: tuple[tuple[int, int], ...]
    """These pairs of an offset and a time date the records before `start`.

    The first pair whose offset is above a record's gives a time by which that record and all later ones were written.
    For example, `((100, t1), (200, t2))` says that offsets 0 to 199 were written by `t1`, and 100 to 199 by `t2`.
    """

    life: Life
    past: tuple[tuple[Life, int], ...]
    """These are the earlier lives, each with a time by which its records had all been written."""

    epoch: int
    """The epoch is the number of earlier lives."""

    bookmark: str | None
    """This is the bookmark from which reading resumes at `end`."""


class Receipt(NamedTuple):
    """What one file says about itself and its flush. A file of version 0.3.0 gives only a partition and a part."""

    partition: str
    part: Part
    flush: Flush | None = None
    number: int = 0
    """The files of a flush are numbered from 0, in the order of their hours."""

    before: TimedOffsets | None = None
    after: TimedOffsets | None = None
    """`before` and `after` cover the flush's files with lower and higher numbers, and the files that those rely on."""

    relies_on: tuple[tuple[Part, int], ...] = ()
    """These older files already held some of the flush's records, as after a crash. Each comes with its `until`."""

    @classmethod
    def of(cls, footer: Any) -> "Receipt | None":
        """Return the receipt in a Parquet footer.

        The result is None if the file does not belong to an archive, or if its footer does not give its offsets.
        """
        if not (topic := archive_files.topic_of(footer)):
            return None
        partitions, offsets, times = (_extremes(footer, column) for column in range(3))
        if not partitions or not offsets or partitions[0] != partitions[1]:
            return None
        seen = cls(f"{topic}/{partitions[0]}", Part(*offsets, footer.num_rows, *(times or (0, 0))))
        record = archive_files.written_receipt(footer)
        written = cls.load(record) if record else seen
        return written if written[:2] == seen[:2] else seen  # A tool that drops rows may keep the metadata.

    def dump(self) -> dict[str, Any]:
        """Return the receipt as data for JSON, without the fields that are empty."""
        record = self._asdict() | {"flush": self.flush and self.flush._asdict()}
        return {name: value for name, value in record.items() if value}

    @classmethod
    def load(cls, record: Any) -> "Receipt":
        """Rebuild a receipt from what `dump` returned, directly or through JSON. Unknown fields are ignored."""
        flush = None
        if stored := record.get("flush"):
            flush = Flush(*(stored[name] for name in Flush._fields))._replace(
                lost=tuple(TimedOffsets(*stretch) for stretch in stored["lost"]),
                steps=tuple(map(tuple, stored["steps"])),
                life=Life(*stored["life"]),
                past=tuple((Life(*life), until) for life, until in stored["past"]),
            )
        before, after = (TimedOffsets(*record[side]) if side in record else None for side in ("before", "after"))
        relies_on = tuple((Part(*part), until) for part, until in record.get("relies_on", ()))
        return cls(record["partition"], Part(*record["part"]), flush, record.get("number", 0), before, after, relies_on)


def _extremes(footer: Any, column: int) -> tuple[int, int] | None:
    """Return a column's minimum and maximum from the footer's statistics, or None if there are none."""
    groups = (footer.row_group(number).column(column).statistics for number in range(footer.num_row_groups))
    known = [statistics for statistics in groups if statistics and statistics.has_min_max]
    return (min(one.min_raw for one in known), max(one.max_raw for one in known)) if known else None
