"""Protobuf messages, in Confluent's framing or bare."""

import io
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC
from typing import Any

import polars as pl
import xxhash

from streambird.errors import JobError
from streambird.formats.messages.avro import FRAME
from streambird.formats.messages.format import Format, one_by_one
from streambird.formats.rejects import Faults
from streambird.formats.schema.fields import ListOf, Member, Raw, Record, Scalar

Getter = Callable[[Any], Any]


@dataclass(frozen=True)
class Protobuf(Format):
    r"""Each message is one of a generated class. A Confluent frame must name that class. No registry is needed.

    >>> from google.protobuf.duration_pb2 import Duration
    >>> from streambird.formats import Decoder
    >>> @dataclass
    ... class Wait:
    ...     seconds: int
    >>> decoder = Decoder(Wait, format=Protobuf(Duration))
    >>> decoder.messages(pl.Series([b"\x08\x05"]), pl.Series([1])).events["seconds"].to_list()
    [5]
    """

    cls: Any

    binary = runs_python = True

    def __post_init__(self) -> None:
        if not (isinstance(self.cls, type) and hasattr(self.cls, "DESCRIPTOR") and hasattr(self.cls, "FromString")):
            raise JobError(f"Protobuf takes a generated class, such as events_pb2.Click, not {self.cls!r}")

    def names(self) -> Collection[str]:
        return list(self.cls.DESCRIPTOR.fields_by_name)

    def describe(self) -> object:
        descriptor = self.cls.DESCRIPTOR
        return ["Protobuf", descriptor.full_name, xxhash.xxh3_64_hexdigest(descriptor.file.serialized_pb)]

    def fields(self, values: pl.Series, event: Record, faults: Faults, file: str | None) -> list[Raw]:
        get, parse = _message(self.cls.DESCRIPTOR, event), self.cls.FromString
        indexes, complaint = _indexes_of(self.cls.DESCRIPTOR), f"is no {self.cls.__name__}"
        return one_by_one(values, lambda data: get(parse(_bare(data, indexes))), event, faults, complaint)


def _indexes_of(descriptor: Any) -> list[int]:
    """How a frame names a type: by its position in its .proto file, and then in each message that it is nested in."""
    outer = descriptor.containing_type
    if outer is not None:
        return [*_indexes_of(outer), [nested.name for nested in outer.nested_types].index(descriptor.name)]
    from google.protobuf.descriptor_pb2 import FileDescriptorProto

    file = FileDescriptorProto.FromString(descriptor.file.serialized_pb)  # `message_types_by_name` promises no order.
    return [[message.name for message in file.message_type].index(descriptor.name)]


def _bare(data: bytes, expected: list[int]) -> bytes:
    """No field has the number 0, so only a frame starts with a zero. After the id come a count and as many indexes."""
    if data[:1] != b"\0":
        return data
    stream = io.BytesIO(data[FRAME:])
    count = _zigzag(stream)
    indexes = [_zigzag(stream) for _ in range(count)] if count else [0]  # A count of zero is short for the first type.
    if indexes != expected:
        raise ValueError(f"its frame names type {indexes} of the .proto file, not {expected}")
    return stream.read()


def _zigzag(stream: io.BytesIO) -> int:
    """A varint that is not negative."""
    number = 0
    for shift in range(0, 35, 7):
        byte = stream.read(1)
        number |= int.from_bytes(byte) % 128 << shift
        if byte and byte[0] < 128 and number % 2 == 0:
            return number // 2
    raise ValueError("the frame's message indexes are broken")


def _message(descriptor: Any, record: Record) -> Getter:
    """Takes only the fields that the event declares."""
    fields = descriptor.fields_by_name
    getters = [(member.source, _field(fields[name], member)) for member, name in record.match(fields).items()]
    return lambda message: {source: get(message) for source, get in getters}


def _field(field: Any, member: Member) -> Getter:
    name, item = field.name, member.type.item if isinstance(member.type, ListOf) else member
    if field.message_type and field.message_type.GetOptions().map_entry:
        entry = item.type.members[-1] if isinstance(item.type, Record) else item
        value = _value(field.message_type.fields_by_name["value"], entry)
        # A map's order differs from one process to the next.
        return lambda message: {key: value(getattr(message, name)[key]) for key in sorted(getattr(message, name))}
    if field.is_repeated:
        each = _value(field, item)
        return lambda message: list(map(each, getattr(message, name)))
    one = _value(field, member)
    if field.has_presence:
        return lambda message: one(getattr(message, name)) if message.HasField(name) else None
    return lambda message: one(getattr(message, name))


def _value(field: Any, member: Member) -> Getter:
    from google.protobuf.json_format import MessageToDict

    if field.enum_type and isinstance(member.type, Scalar) and member.type.python is str:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        return lambda number: names.get(number, number)
    if field.message_type is None:
        return lambda value: value
    if field.message_type.full_name == "google.protobuf.Timestamp":
        return lambda time: time.ToDatetime(UTC)
    if isinstance(member.type, Record) and field.message_type.full_name != "google.protobuf.Struct":
        return _message(field.message_type, member.type)
    return MessageToDict
