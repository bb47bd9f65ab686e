"""This module runs fastavro's pure-Python reader, for schemas whose records could crash the compiled reader.

The compiled reader has no limit on nesting, so a deep record overflows the stack and ends the process. It also trusts
any count of array items that take no bytes, such as nulls, so a tiny message can exhaust memory.
"""

from collections.abc import Iterator
from typing import IO, Any

from fastavro import _read_py, parse_schema
from fastavro.io.binary_decoder import BinaryDecoder


def read(data: IO[bytes], writer_schema: Any, reader_schema: Any, *, max_empty_items: int) -> Any:
    """Read one record as `fastavro.schemaless_reader` does, which cannot be given a decoder of our own."""
    named: Any = {"writer": {}, "reader": {}}
    writer_schema, reader_schema = (
        parse_schema(writer_schema, named["writer"]),
        reader_schema and parse_schema(reader_schema, named["reader"]),
    )
    decoder = _BoundedDecoder(data, max_empty_items)
    return _read_py.read_data(decoder, writer_schema, named, reader_schema)  # type: ignore[no-untyped-call]


class _BoundedDecoder(BinaryDecoder):
    """A decoder that refuses a record with too many array items that take no bytes."""

    def __init__(self, data: IO[bytes], max_empty_items: int) -> None:
        super().__init__(data)  # type: ignore[no-untyped-call]
        self._max_empty_items = max_empty_items
        self._empty_items = 0

    def iter_array(self) -> Iterator[None]:
        for _ in super().iter_array():  # type: ignore[no-untyped-call]
            start = self.fo.tell()
            yield
            self._empty_items += self.fo.tell() == start
            if self._empty_items > self._max_empty_items:
                raise ValueError(f"it has over {self._max_empty_items:,} items that take no bytes")
