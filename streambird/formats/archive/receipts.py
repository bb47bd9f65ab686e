"""Receipts: what each file of an archive says in its footer about the offsets around it.

One flush of a partition accounts for a range of offsets, and spreads their records over a file for each hour. The range
also takes in transaction markers and aborted records, which no file holds. Each file names the range, its own place
among the flush's files, and the offsets of the files before and after it. So any one of them shows what is missing if
others are, and a receipt stays small however many hours the flush touched.
"""

from typing import Any, NamedTuple

import pyarrow as pa

from streambird.formats.files import archive_files


class Stretch(NamedTuple):
    """The offsets from `start` up to `end`, and a time by which their records had all been written."""

    start: int
    end: int
    until: int


class Part(NamedTuple):
    """The records of one file. No other file has the same, so this identifies a file wherever it is copied."""

    first: int
    last: int
    rows: int
    earliest: int
    latest: int
    """The greatest of their timestamps. Both are 0 if the records have none."""

    @classmethod
    def of(cls, records: pa.Table) -> "Part":
        offsets, times = records["offset"].to_numpy(), records["timestamp"].cast(pa.int64()).drop_null().to_numpy()
        earliest, latest = (int(times.min()), int(times.max())) if len(times) else (0, 0)
        return cls(int(offsets.min()), int(offsets.max()), len(records), earliest, latest)


class Life(NamedTuple):
    """A period in which a partition used no offset twice. It ends when the topic is created again or cut back."""

    topic_id: str | None = None
    cuts: int = 0
    """How often the partition had been cut back under this id."""

    base: int = 0
    """The offset that it was last cut back to. Lower ones belong to the life before."""

    adopts: int | None = None
    """If the archive was begun without the topic's id, the offset that it had reached by then."""


class Flush(NamedTuple):
    """What all files of one flush of a partition say alike."""

    id: str
    files: int
    start: int
    end: int
    lost: tuple[Stretch, ...]
    """The offsets in its range that Kafka deleted before they were read."""

    steps: tuple[tuple[int, int], ...]
    """Pairs of an offset and a time, for the records before `start`: the first pair whose offset lies above a record's
    gives a time by which that record and all later ones had been written."""

    life: Life
    past: tuple[tuple[Life, int], ...]
    """The lives before, each with a time by which its records had all been written."""

    epoch: int
    """How many lives came before."""

    bookmark: str | None
    """The mark of the position at `end`."""


class Receipt(NamedTuple):
    """A file of version 0.3.0 has only a partition and a part."""

    partition: str
    part: Part
    flush: Flush | None = None
    number: int = 0
    """The file's place in its flush, in the order of their hours."""

    before: Stretch | None = None
    after: Stretch | None = None
    """These two span the files of the flush that have lower and higher numbers, with the files that those rely on."""

    relies_on: tuple[tuple[Part, int], ...] = ()
    """Older files that already held some of the flush's records, as after a crash, each with its `until`."""

    @classmethod
    def of(cls, footer: Any) -> "Receipt | None":
        """Return None for a Parquet file that is not an archive's, or whose footer does not tell its offsets."""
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
        record = self._asdict() | {"flush": self.flush and self.flush._asdict()}
        return {name: value for name, value in record.items() if value}

    @classmethod
    def load(cls, record: Any) -> "Receipt":
        """Read what `dump` gave, before or after a trip through JSON. Unknown fields are left out."""
        flush = None
        if stored := record.get("flush"):
            flush = Flush(*(stored[name] for name in Flush._fields))._replace(
                lost=tuple(Stretch(*stretch) for stretch in stored["lost"]),
                steps=tuple(map(tuple, stored["steps"])),
                life=Life(*stored["life"]),
                past=tuple((Life(*life), until) for life, until in stored["past"]),
            )
        before, after = (Stretch(*record[side]) if side in record else None for side in ("before", "after"))
        relies_on = tuple((Part(*part), until) for part, until in record.get("relies_on", ()))
        return cls(record["partition"], Part(*record["part"]), flush, record.get("number", 0), before, after, relies_on)


def _extremes(footer: Any, column: int) -> tuple[int, int] | None:
    groups = (footer.row_group(number).column(column).statistics for number in range(footer.num_row_groups))
    known = [statistics for statistics in groups if statistics and statistics.has_min_max]
    return (min(one.min_raw for one in known), max(one.max_raw for one in known)) if known else None
