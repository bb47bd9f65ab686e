"""fastavro's reader in Python, for the schemas whose records could take the compiled one down with the process.

That one has no limit on depth, and believes any count of items that take no bytes, such as nulls.
"""

from collections.abc import Iterator
from typing import IO, Any

from fastavro import _read_py, parse_schema
from fastavro.io.binary_decoder import BinaryDecoder

from streambird.formats.messages.avro_schemas import MOST_WEIGHTLESS


def read(data: IO[bytes], written: Any, wanted: Any) -> Any:
    """As `schemaless_reader`, which takes no decoder."""
    named: Any = {"writer": {}, "reader": {}}
    written, wanted = parse_schema(written, named["writer"]), wanted and parse_schema(wanted, named["reader"])
    return _read_py.read_data(_Counting(data), written, named, wanted)  # type: ignore[no-untyped-call]


class _Counting(BinaryDecoder):
    def __init__(self, data: IO[bytes]) -> None:
        super().__init__(data)  # type: ignore[no-untyped-call]
        self.weightless = 0

    def iter_array(self) -> Iterator[None]:
        for _ in super().iter_array():  # type: ignore[no-untyped-call]
            start = self.fo.tell()
            yield
            self.weightless += self.fo.tell() == start
            if self.weightless > MOST_WEIGHTLESS:
                raise ValueError(f"it has over {MOST_WEIGHTLESS:,} items that take no bytes")
