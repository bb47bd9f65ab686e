"""The SQL for one exported table. Names are quoted by psycopg, and all data is in the parameters $1, $2 and $3."""

from collections.abc import Iterable, Sequence

from psycopg import sql

from streambird.export.postgres.columns import Column

COVERAGE = [
    Column(("from",), "timestamp with time zone"),
    Column(("to",), "timestamp with time zone"),
    Column(("layer",), "text"),
    Column(("unmatched",), "bigint"),
    Column(("partial",), "text"),
    Column(("sealed",), "boolean"),
    Column(("exported_at",), "timestamp with time zone"),
]
_OWNER = (
    "id uuid, rows regclass, question text, store_id text, store_address text, formulas text, writer text, turn bigint"
)
_INDEXED_BYTES = 512  # The texts of one key have at most this many bytes in an index entry, which may have 2,704.


class Statements:
    """The statements on a table NAME and on the three beside it.

    NAME_coverage has the coverage. NAME_sb_owner has one row, which names the export and the process that may write.
    NAME_sb_keys lists the rows that the export has written, so that it never touches any other.
    """

    def __init__(self, schema: str, name: str, columns: Sequence[Column], key: Sequence[str]) -> None:
        self.columns = columns
        self.key = [column for name in key for column in columns if column.path == (name,)]
        self.table, self.coverage, self.owner, self.keys = (
            sql.Identifier(schema, name + suffix).as_string() for suffix in ("", "_coverage", "_sb_owner", "_sb_keys")
        )

    def create_table(self) -> str:
        return _create(self.table, _declared(self.columns))

    def create_coverage(self) -> str:
        return _create(self.coverage, _declared(COVERAGE))

    def create_the_rest(self) -> list[str]:
        """Return the statements that make an empty table ready for its first export."""
        return [
            f"CREATE UNIQUE INDEX ON {self.table} ({self._identity()})",
            _create(self.keys, _declared(self.key) or "only_row boolean"),
            f"CREATE UNIQUE INDEX ON {self.keys} ({self._identity()})",
            _create(self.owner, _OWNER),
            f"INSERT INTO {self.owner} (id, turn) VALUES (gen_random_uuid(), 0)",
        ]

    def put(self, *, overwrite: bool) -> str:
        """Insert or update the rows in $1, and count those that were written. A row that is as it should be is not.

        A row whose key is not listed is inserted plainly. So the unique index refuses it if a user has added that key.
        """
        names, values = _names(self.columns), [column for column in self.columns if column not in self.key]
        old, new = _names(values, "t."), _names(values, "excluded.")
        update = f"UPDATE SET ({_names(values)}) = ROW({new}) WHERE ROW({old}) IS DISTINCT FROM ROW({new})"
        is_listed = f"SELECT true FROM {self.keys} k WHERE {self._same('k', 'r')}"
        fields = {column: f"c{n}" for n, column in enumerate(self.columns)}  # No column's name can clash with `is_new`.
        row, key = ", ".join(fields.values()), ", ".join(fields[column] for column in self.key) or "true"
        return (
            f"WITH parsed AS MATERIALIZED ({_select(self.columns)}), "
            f"given ({row}, is_new) AS (SELECT r.*, ({is_listed}) IS NULL FROM parsed r), "
            f"listed AS (INSERT INTO {self.keys} SELECT {key} FROM given WHERE is_new), "
            f"added AS (INSERT INTO {self.table} ({names}) SELECT {row} FROM given WHERE is_new RETURNING 1), "
            f"changed AS (INSERT INTO {self.table} AS t ({names}) SELECT {row} FROM given WHERE NOT is_new "
            f"ON CONFLICT ({self._identity()}) DO {update if overwrite else 'NOTHING'} RETURNING 1) "
            "SELECT (SELECT count(*) FROM added) + (SELECT count(*) FROM changed)"
        )

    def delete(self) -> str:
        """Delete the rows with the keys in $1."""
        return self._delete(self._select_keys())

    def prune(self, *, has_periods: bool) -> str:
        """Delete all rows but those with the keys in $1. With periods, only from the second $2 up to the second $3."""
        within = " WHERE start >= to_timestamp($2) AND start < to_timestamp($3)" if has_periods else ""
        return self._delete(f"SELECT * FROM {self.keys}{within} EXCEPT {self._select_keys()}")

    def delete_all(self) -> str:
        return self._delete(f"SELECT * FROM {self.keys}")

    def cut_coverage(self) -> str:
        """Delete the coverage from the second $1 up to the second $2, and keep the parts of spans that reach out."""
        start, end, rest = "to_timestamp($1)", "to_timestamp($2)", _names(COVERAGE[2:])
        return (
            f'WITH cut AS (DELETE FROM {self.coverage} WHERE "to" > {start} AND "from" < {end} RETURNING *) '
            f'INSERT INTO {self.coverage} ({_names(COVERAGE)}) SELECT "from", {start}, {rest} FROM cut '
            f'WHERE "from" < {start} UNION ALL SELECT {end}, "to", {rest} FROM cut WHERE "to" > {end}'
        )

    def put_coverage(self) -> str:
        return f"INSERT INTO {self.coverage} ({_names(COVERAGE)}) {_select(COVERAGE)}"

    def _delete(self, doomed: str) -> str:
        return (
            f"WITH gone AS (DELETE FROM {self.keys} k USING ({doomed}) d WHERE {self._same('k', 'd')} RETURNING k.*) "
            f"DELETE FROM {self.table} t USING gone WHERE {self._same('t', 'gone')}"
        )

    def _select_keys(self) -> str:
        return _select(self.key) if self.key else "SELECT true FROM json_array_elements($1::json)"

    def _identity(self) -> str:
        return ", ".join(f"({part})" for part in self._parts(""))

    def _same(self, one: str, other: str) -> str:
        return " AND ".join(f"{a} = {b}" for a, b in zip(self._parts(f"{one}."), self._parts(f"{other}."), strict=True))

    def _parts(self, table: str) -> list[str]:
        """Return the expressions that the unique indexes are on. The period comes first, for reads of a range.

        Arrays are equal if both hold a null, unlike plain values. Bytes and long texts are hashed, since a key may be
        longer than an index entry. A short text is much quicker to compare than to hash.
        """
        parts = []
        for column in sorted(self.key, key=lambda column: column.name != "start"):
            value = _names([column], table)
            if column.type == "text":
                digest = rf"encode(sha256(decode(replace({value}, E'\\', E'\\\\'), 'escape')), 'hex')"
                is_short = f"octet_length({value}) <= {_INDEXED_BYTES // len(self.key)}"
                parts.append(
                    f"CASE WHEN {value} IS NULL THEN '' WHEN {is_short} THEN '=' || {value} COLLATE \"C\" "
                    f"ELSE {digest} END"
                )
            elif column.type == "bytea":
                parts.append(f"ARRAY[sha256({value})]")
            else:
                parts.append(value if column.name == "start" else f"ARRAY[{value}]")
        return parts or ["true"]


def _create(table: str, columns: str) -> str:
    """Logical replication forbids updates to a table with no replica identity, and an index on expressions is none."""
    return f"CREATE TABLE {table} ({columns}); ALTER TABLE {table} REPLICA IDENTITY FULL"


def _names(columns: Iterable[Column], table: str = "") -> str:
    return ", ".join(table + sql.Identifier(column.name).as_string() for column in columns)


def _declared(columns: Iterable[Column]) -> str:
    return ", ".join(f"{_names([column])} {column.type}" for column in columns)


def _select(columns: Sequence[Column]) -> str:
    """Return a query for the rows that `columns.as_json` has put in $1."""
    values = ", ".join(f"c{n}::{column.type} AS {_names([column])}" for n, column in enumerate(columns))
    fields = ", ".join(f"c{n} text" for n in range(len(columns)))
    return f"SELECT {values} FROM json_to_recordset($1::json) AS given({fields})"
