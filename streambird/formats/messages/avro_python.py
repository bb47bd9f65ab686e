"""fastavro's reader in Python, for the schemas whose records could take the compiled one down with the process.

That one has no limit on depth, and believes any count of items that take no bytes, such as nulls.
"""

from collections.abc import Iterator
from typing import IO, Any

from fastavro import _read_py, parse_schema
from fastavro.io.binary_decoder import BinaryDecoder


def read(data: IO[bytes], written: Any, wanted: Any, *, max_empty_items: int) -> Any:
    """As `schemaless_reader`, which takes no decoder."""
    named: Any = {"writer": {}, "reader": {}}
    written, wanted = parse_schema(written, named["writer"]), wanted and parse_schema(wanted, named["reader"])
    decoder = _Counting(data, max_empty_items)
    return _read_py.read_data(decoder, written, named, wanted)  # type: ignore[no-untyped-call]


class _Counting(BinaryDecoder):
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
