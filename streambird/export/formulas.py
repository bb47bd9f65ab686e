"""Notices that a column's formula has changed since an earlier export, or since a follower loaded the job's file.

A formula is all that makes a column from the stored cells on a read: a `derive` expression, a `then` function, a
monoid's `present`, or a setting such as the `k` of `TopK`. After a change to it the cells are as good as ever, but the
exported rows are no longer those that the job's other readers get.
"""

from collections.abc import Collection
from typing import Any

from streambird.errors import JobError
from streambird.job.identity import hash_text
from streambird.job.job import Job
from streambird.job.outline.writing import outline_of_table, reading_code
from streambird.job.questions.question import Question
from streambird.protocol import layout
from streambird.protocol.shards import Shards


def check_seen(job: Job, question: Question) -> None:
    """Refuse a formula that could change unnoticed, unless the user has given the job a version."""
    for name in question.needed if job.version is None else ():
        if unseen := reading_code(job, question.table, name).unseen:
            raise JobError(
                f"this export keeps rows that it has written, but {name} depends on what cannot be inspected for "
                f'changes: {unseen[0]}. Give the job a version, as in sb.Job("{job.name}", version=1), and raise it '
                "whenever that changes"
            )


class Formulas:
    """The formulas of one table, as they were before any read. A function may change what it reaches as it runs."""

    def __init__(self, job: Job, table: str) -> None:
        self._table = job.table(table).name
        self._ours = _formulas(layout.load(layout.dump(outline_of_table(job, self._table))))
        self._digest: object = None
        self._first: dict[str, object] | None = None
        self._changed: list[str] = []

    def digest(self, columns: Collection[str]) -> str:
        return hash_text(layout.dump({name: self._ours[name] for name in columns}).decode())

    async def doubt(self, shards: Shards, exported: Collection[str]) -> str | None:
        """Return why some exported columns may be outdated. It reads the store only if `shards` has seen a change.

        A difference that was there at the start is no cause for doubt, since the file may well be the later of the two.
        """
        definition = shards.seen[0].definition
        if definition and definition.record.get("outline") != self._digest:
            snapshot = await shards.read(0, {layout.OUTLINE[0]: None})
            stored, ours = self._in_outline(snapshot.at(layout.OUTLINE)), self._ours
            self._digest = snapshot.definition and snapshot.definition.record.get("outline")
            self._first = first = stored if self._first is None else self._first
            self._changed = [name for name in ours if stored.get(name) not in (None, ours[name], first.get(name))]
        names = [name for name in self._changed if name in exported]
        return f"the job now computes {', '.join(names)} otherwise: restart the export" if names else None

    def _in_outline(self, outline: bytes | None) -> dict[str, object]:
        tables = layout.load(outline).get("tables", ())
        return next((_formulas(table) for table in tables if table["name"] == self._table), {})


def _formulas(table: dict[str, Any]) -> dict[str, object]:
    """Return each column's formula from a table's outline."""
    columns = [*table["values"], *table["derive"]]
    return {column["name"]: [column.get(field) for field in ("settings", "tree", "digest")] for column in columns}
