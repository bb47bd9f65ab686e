"""Writes an export's rows to a table in PostgreSQL.

Every write is a transaction that first locks the row of NAME_sb_owner, and checks that it has this process's *turn*.
Opening the target takes the next turn. So whatever a stalled process or a broken connection still sends is refused.
"""

import secrets
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime
from typing import Any

import polars as pl
import psycopg

from streambird.client.coverage import CoverageSpan
from streambird.export.postgres.columns import as_json, columns_of
from streambird.export.postgres.statements import COVERAGE, Statements
from streambird.export.postgres.url import TableUrl
from streambird.export.target import Owner, Shape, TargetError, TargetUnavailable, check_formulas

_ROWS_AT_ONCE = 20_000
_BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED;"
    "SET LOCAL idle_in_transaction_session_timeout = '10s';"  # A stalled process must not keep its successor out.
    "SET LOCAL lock_timeout = '30s';"
    # The planner cannot count the rows in a parameter. It might compile for a handful, or read the whole table.
    "SET LOCAL jit = off; SET LOCAL enable_seqscan = off;"
    "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off"
)
_TRANSIENT = ("08", "25", "40", "53", "55", "57", "58", "42P01")
"""The SQLSTATEs of a lost connection, a standby, a deadlock, a full disk, a lock, a shutdown, and a dropped table."""


class PostgresTarget:
    """A table in PostgreSQL. `Target` describes the methods."""

    marks_rows = False

    def __init__(self, url: str) -> None:
        self._url = TableUrl.parse(url)
        self.address = self._url.address
        self._writer, self._turn = secrets.token_hex(8), 0
        self._connection: psycopg.AsyncConnection[Any] | None = None

    async def open(self, shape: Shape, owner: Owner, *, take_over: bool) -> str:
        columns = columns_of(shape)
        with self._errors():
            self._connection = await psycopg.AsyncConnection.connect(
                autocommit=True, cursor_factory=psycopg.AsyncRawCursor, prepare_threshold=None, **self._url.settings
            )
            if not (schema := self._url.schema or await self._value("SELECT current_schema()")):
                raise TargetError(f"{self.address}: this user's search_path has no schema: write table=SCHEMA.NAME")
            self._sql, self._shape = Statements(schema, self._url.table, columns, shape.key), shape
            await self._run(_BEGIN)
            await self._run("SELECT pg_advisory_xact_lock(hashtext($1))", self._sql.table)  # Two may start at once.
            await self._prepare()
            await self._take_turn(owner, take_over)
            await self._run("COMMIT")
            return str(await self._value(f"SELECT id FROM {self._sql.owner}"))

    async def put(self, rows: pl.DataFrame, doubts: Sequence[str | None], *, overwrite: bool = True) -> int:
        written = 0
        for some in rows.iter_slices(_ROWS_AT_ONCE):
            given = as_json(self._sql.columns, some)
            async with self._transaction():
                try:
                    written += await self._value(self._sql.put(overwrite=overwrite), given)
                except psycopg.errors.UniqueViolation as error:
                    raise TargetError(
                        f"{self.address} has a row that this export did not write, with the key of one that it must "
                        f"write, or a unique index that its rows do not meet ({error.diag.constraint_name}). "
                        "Move that row to another table, or drop such an index"
                    ) from None
        return written

    async def delete(self, keys: pl.DataFrame) -> int:
        deleted = 0
        for some in keys.iter_slices(_ROWS_AT_ONCE):
            doomed = as_json(self._sql.key, some)
            async with self._transaction():
                deleted += (await self._run(self._sql.delete(), doomed)).rowcount
        return deleted

    async def prune(self, start: int, end: int, kept: pl.DataFrame) -> int:
        keys, seconds = as_json(self._sql.key, kept), (start // 1000, end // 1000) if self._shape.has_periods else ()
        async with self._transaction():
            return (await self._run(self._sql.prune(has_periods=self._shape.has_periods), keys, *seconds)).rowcount

    async def put_coverage(self, start: int, end: int, coverage: Sequence[CoverageSpan]) -> None:
        dated = pl.DataFrame(coverage, infer_schema_length=None).with_columns(exported_at=datetime.now(UTC))
        spans = as_json(COVERAGE, dated) if coverage else "[]"
        async with self._transaction():
            await self._run(self._sql.cut_coverage(), start // 1000, end // 1000)
            await self._run(self._sql.put_coverage(), spans)

    async def check(self) -> None:
        with self._errors():
            await self._check_turn("")

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()  # This rolls back a transaction that an error has left open.

    async def _prepare(self) -> None:
        """Create the tables that are missing, or check those that are there."""
        sql = self._sql
        found, is_ours = await self._columns(sql.table), False
        if found is not None:
            self._check_fit(found)
        if books := await self._columns(sql.owner):
            if "store_id" not in books:
                raise self._in_the_way(sql.owner)
            is_ours = await self._value(f"SELECT rows = to_regclass($1) FROM {sql.owner}", sql.table)
        if await self._columns(sql.coverage) is None:
            await self._run(sql.create_coverage())
        elif not books:
            raise self._in_the_way(sql.coverage)
        if is_ours and await self._columns(sql.keys):
            return
        if found is None:
            await self._run(sql.create_table())
        elif await self._value(f"SELECT true FROM {sql.table} LIMIT 1"):
            raise TargetError(
                f"{self.address} has rows, and no record that an export wrote them. Name another table, or empty it"
            )
        if books:  # The table was dropped, and these describe rows that are gone.
            await self._run(f"DROP TABLE IF EXISTS {sql.owner}, {sql.keys}; DELETE FROM {sql.coverage}")
        if await self._columns(sql.keys) is not None:
            raise self._in_the_way(sql.keys)
        for statement in sql.create_the_rest():
            await self._run(statement)

    def _check_fit(self, found: dict[str, str]) -> None:
        needed = {column.name: column.type for column in self._sql.columns}
        differences = [
            f"{name} is {found[name]} and must be {kind}" if name in found else f"it lacks {name} {kind}"
            for name, kind in needed.items()
            if found.get(name) != kind
        ]
        differences += [f"the export has no column {name}" for name in found if name not in needed]
        if differences:
            raise TargetError(
                f"{self.address} does not fit: {'; '.join(differences)}. Alter or drop that table, or name another"
            )

    def _in_the_way(self, table: str) -> TargetError:
        return TargetError(f"{self.address} needs the name {table}, which another table has. Choose another name")

    async def _take_turn(self, owner: Owner, take_over: bool) -> None:
        query = f"SELECT question, store_id, store_address, formulas, writer, turn FROM {self._sql.owner} FOR UPDATE"
        ((*fields, writer, turn),) = await (await self._run(query)).fetchall()
        if writer and not (stored := Owner(*fields)).is_same(owner) and not take_over:
            raise TargetError(
                f"{self.address} holds another export: {stored.question}, from {stored.store_address}. "
                "Name another table, or pass --take-over to replace those rows"
            )
        # A database that has lost its last writes has an earlier turn than ours, of whichever writer.
        if self._turn and writer != self._writer and turn >= self._turn:
            raise self._superseded()
        if writer:
            check_formulas(stored, owner, self._shape, self.address)
        if writer and stored.question != owner.question:  # Even rows that have expired mean something else now.
            await self._run(self._sql.delete_all())
            await self._run(f"DELETE FROM {self._sql.coverage}")
        turn = max(turn, self._turn) + 1
        columns = "rows, question, store_id, store_address, formulas, writer, turn"
        update = f"SET ({columns}) = (to_regclass($1), $2, $3, $4, $5, $6, $7)"
        await self._run(f"UPDATE {self._sql.owner} {update}", self._sql.table, *owner, self._writer, turn)
        self._turn = turn

    @asynccontextmanager
    async def _transaction(self) -> AsyncIterator[None]:
        with self._errors():
            await self._run(_BEGIN)
            await self._check_turn("FOR UPDATE")
            yield
            await self._run("COMMIT")

    async def _check_turn(self, lock: str) -> None:
        query = f"SELECT writer, turn, rows = to_regclass($1) FROM {self._sql.owner} {lock}"
        writer, turn, is_there = await (await self._run(query, self._sql.table)).fetchone() or (None, 0, False)
        if writer not in (self._writer, None) and turn >= self._turn:
            raise self._superseded()
        if (writer, turn, is_there) != (self._writer, self._turn, True):
            raise TargetUnavailable(f"{self.address} was dropped or restored")

    def _superseded(self) -> TargetError:
        return TargetError(f"a later export has taken over {self.address}, so this one stops")

    async def _columns(self, table: str) -> dict[str, str] | None:
        """Return the type of each of a table's columns, or None if there is no such table."""
        if await self._value("SELECT to_regclass($1)", table) is None:
            return None
        query = (
            "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute "
            "WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )
        return dict(await (await self._run(query, table)).fetchall())

    async def _value(self, statement: str, *parameters: object) -> Any:
        row = await (await self._run(statement, *parameters)).fetchone()
        return row[0] if row else None

    async def _run(self, statement: str, *parameters: object) -> psycopg.AsyncCursor[Any]:
        assert self._connection
        return await self._connection.execute(statement, parameters or None)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        """Turn psycopg's errors into this project's, which tell whether a retry can help."""
        try:
            yield
        except psycopg.Error as error:
            text = " ".join((error.diag.message_primary or str(error)).split())
            if error.sqlstate.startswith(_TRANSIENT) if error.sqlstate else isinstance(error, psycopg.OperationalError):
                raise TargetUnavailable(f"{self.address} is unavailable: {text}") from None
            raise TargetError(f"{self.address} refused: {text}") from None
