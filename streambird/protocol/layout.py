"""Names the maps and entries of a shard, and encodes the records in them. docs/storage.md describes each one."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from streambird.store.contract import DEFINITION as DEFINITION
from streambird.store.contract import JOB as JOB
from streambird.store.contract import RESETTING as RESETTING

T = TypeVar("T")

STORE_ID = (JOB, b"id")
HORIZONS = (JOB, b"horizons")
UNCOVERED = (JOB, b"uncovered")
LAST_SWAP = (JOB, b"swap")
REJECT_COUNT = (JOB, b"rejects")

POSITIONS = "positions"
FOLLOWED = "followed"
GAPS = "gaps"
SEAMS = "seams"
LEDGERS = "ledgers"
ERASED = "erased"
SHORTFALLS = "shortfalls"
ARCHIVES = "archives"
REJECTS = "rejects"
RUNS = "runs"
ALIVE = "runs:alive"
FILES = "files"
FILE_LEDGERS = "files:ledgers"
KEPT = "kept"
BACKFILLS = "backfills"

Horizons = dict[str, int]
"""For each table and size of bucket, the start of the oldest bucket that is kept."""


class CellMap(NamedTuple):
    """The name of the map from key to cell for one value and one bucket. `grain` is the bucket's size."""

    table: str
    grain: str
    start: int
    value: str

    def __str__(self) -> str:
        return f"cells:{self.table}:{self.grain}:{self.start}:{self.value}"

    @classmethod
    def parse(cls, name: str | bytes) -> "CellMap":
        _, table, grain, start, value = (name if isinstance(name, str) else name.decode()).split(":")
        return cls(table, grain, int(start), value)

    def expired(self, horizons: Horizons) -> bool:
        return bool(horizons) and self.start < horizons.get(horizon_name(self.table, self.grain), self.start)


def horizon_name(table: str, grain: object) -> str:
    return f"{table}:{grain}"


def index(batch: int) -> str:
    """Return the name of the map whose fields list a batch's cell maps."""
    return f"index:{batch}"


def stage(run: str, name: object = "") -> str:
    """Return the name under which a backfill keeps a cell map until the swap.

    Without `name`, return the name of the map that lists all that the run has staged.
    """
    return f"stage:{run}:{name}"


def batch_field(batch: int) -> bytes:
    return b"%d" % batch


def dump(record: object) -> bytes:
    return json.dumps(record, separators=(",", ":"), sort_keys=True).encode()


def load(data: bytes | None) -> Any:
    """Parse a stored record. An absent one reads as an empty dict."""
    return json.loads(data) if data else {}


def build(kind: type[T], record: Mapping[str, Any]) -> T:
    """Make a dataclass or a named tuple from a record, leaving out the fields that a later version has added."""
    return kind(**{name: value for name, value in record.items() if name in kind.__annotations__})
