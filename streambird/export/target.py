"""All that the target of an export must do, and how a target knows which export its rows belong to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import polars as pl

from streambird.client.coverage import CoverageSpan
from streambird.errors import StreambirdError


class TargetError(StreambirdError):
    """The target refuses the export, and trying again would not help."""


class TargetUnavailable(TargetError):
    """The target is away, or has lost what was written. It must be opened again, and compared with the store."""


class Owner(NamedTuple):
    """What tells one export from another. It holds no secret."""

    question: str
    """The job, the table, and the options that decide what a row means."""
    store_id: str
    store_address: str
    formulas: str = ""
    """A digest of the formulas that the rows depend on."""

    def is_same(self, other: "Owner") -> bool:
        """A store that has moved keeps its id, and one that was reset or wiped keeps its address."""
        same_store = self.store_id == other.store_id or self.store_address == other.store_address
        return self.question == other.question and same_store


@dataclass(frozen=True)
class Shape:
    """The columns of an export's rows."""

    columns: pl.Schema
    """A column whose type is known only from its values is listed as pl.Object, and may come with any type."""
    key: Sequence[str]
    """These columns tell the rows apart. With `--by`, the period's start is the last of them."""
    has_periods: bool
    is_part: bool = False
    """Whether the export leaves the rows of other periods as they are."""


def check_formulas(stored: Owner, owner: Owner, shape: Shape, address: str) -> None:
    """Refuse an export that would put its rows beside others that were computed by other formulas."""
    if shape.is_part and stored.question == owner.question and stored.formulas != owner.formulas:
        raise TargetError(
            f"{address} has rows from before a change to how the job computes its columns, and those of other periods "
            "would keep their old values. That is a change to derive=, then() or present(), or to a file, variable or "
            "library that they use. Export once with no --from and --to, which rewrites them"
        )


class Target(Protocol):
    """A place that holds one export's rows.

    Every write gives absolute values, so it is safe to repeat. Once `open` has returned, no write that was begun
    earlier, by this process or another, can take effect. Writes return the number of rows that they changed.
    """

    @property
    def address(self) -> str:
        """The target's location, without any secret."""

    @property
    def marks_rows(self) -> bool:
        """Whether each row carries its own doubts, and so must be put again when those change."""

    async def open(self, shape: Shape, owner: Owner, *, take_over: bool) -> str:
        """Connect, create what is missing, and fence earlier writers. Return an id that no other target has.

        A target with someone else's rows is refused. With `take_over`, the rows of another export become this one's.
        Rows that no export wrote never do.
        """

    async def put(self, rows: pl.DataFrame, doubts: Sequence[str | None], *, overwrite: bool = True) -> int:
        """Add or replace rows. Without `overwrite`, only add those that are missing.

        If the target `marks_rows`, `doubts` says for each row why it may be wrong.
        """

    async def delete(self, keys: pl.DataFrame) -> int:
        """Delete the rows with these keys, if they are there."""

    async def prune(self, start: int, end: int, kept: pl.DataFrame) -> int:
        """Delete the rows whose periods start in a range, or all rows if there are no periods, but for `kept`."""

    async def put_coverage(self, start: int, end: int, coverage: Sequence[CoverageSpan]) -> None:
        """Replace the coverage of a range of time."""

    async def check(self) -> None:
        """Raise what a write would raise if the target is away or lost, or has been taken by a later export."""

    async def close(self) -> None: ...
