"""This module reads Protobuf messages, with or without Confluent's framing."""

import io
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC
from typing import Any

import polars as pl
import xxhash

from streambird.errors import JobError
from streambird.formats.messages.avro import FRAME_BYTES
from streambird.formats.messages.format import Format, one_by_one
from streambird.formats.rejects import Faults
from streambird.formats.schema.fields import ListOf, Member, Raw, RecordType, Scalar

Getter = Callable[[Any], Any]


@dataclass(frozen=True)
class Protobuf(Format):
    r"""A format that reads each message as an instance of the generated Protobuf class `cls`.

    A message may be bare, or have a Confluent frame that names that class. No schema registry is needed.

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

    def fields(self, values: pl.Series, event: RecordType, faults: Faults, file: str | None) -> list[Raw]:
        get, parse = _message_getter(self.cls.DESCRIPTOR, event), self.cls.FromString
        indexes, problem = _indexes_of(self.cls.DESCRIPTOR), f"is no {self.cls.__name__}"
        return one_by_one(values, lambda data: get(parse(_strip_frame(data, indexes))), event, faults, problem)


def _indexes_of(descriptor: Any) -> list[int]:
    """Return the indexes by which a Confluent frame names a message type.

    The first is the position of the outermost type in its .proto file, and each later one is that of a nested type.
    """
    outer = descriptor.containing_type
    if outer is not None:
        return [*_indexes_of(outer), [nested.name for nested in outer.nested_types].index(descriptor.name)]
    from google.protobuf.descriptor_pb2 import FileDescriptorProto

    file = FileDescriptorProto.FromString(descriptor.file.serialized_pb)  # `message_types_by_name` promises no order.
    return [[message.name for message in file.message_type].index(descriptor.name)]


def _strip_frame(data: bytes, expected: list[int]) -> bytes:
    """Return the message without its Confluent frame, if it has one. The frame must name the `expected` type.

    No field has the number 0, so only a frame starts with a zero byte. After the schema id, a frame has a count and
    then that many indexes.
    """
    if data[:1] != b"\0":
        return data
    stream = io.BytesIO(data[FRAME_BYTES:])
    count = _read_zigzag(stream)
    # A count of zero is short for the first type.
    indexes = [_read_zigzag(stream) for _ in range(count)] if count else [0]
    if indexes != expected:
        raise ValueError(f"its frame names type {indexes} of the .proto file, not {expected}")
    return stream.read()


def _read_zigzag(stream: io.BytesIO) -> int:
    """Read one zigzag varint, which must not be negative."""
    number = 0
    for shift in range(0, 35, 7):
        byte = stream.read(1)
        number |= int.from_bytes(byte) % 128 << shift
        if byte and byte[0] < 128 and number % 2 == 0:
            return number // 2
    raise ValueError("the frame's message indexes are broken")


def _message_getter(descriptor: Any, record: RecordType) -> Getter:
    """Return a function that turns a message into a dict of only the fields that the event declares."""
    fields = descriptor.fields_by_name
    getters = [(member.source, _field_getter(fields[name], member)) for member, name in record.match(fields).items()]
    return lambda message: {source: get(message) for source, get in getters}


def _field_getter(field: Any, member: Member) -> Getter:
    """Return a function that takes one field out of a message, be it a map, a repeated field or a single value."""
    name, item = field.name, member.type.item if isinstance(member.type, ListOf) else member
    if field.message_type and field.message_type.GetOptions().map_entry:
        entry = item.type.members[-1] if isinstance(item.type, RecordType) else item
        value = _value_getter(field.message_type.fields_by_name["value"], entry)
        # The keys are sorted because a map's order differs from one process to the next.
        return lambda message: {key: value(getattr(message, name)[key]) for key in sorted(getattr(message, name))}
    if field.is_repeated:
        each = _value_getter(field, item)
        return lambda message: list(map(each, getattr(message, name)))
    one = _value_getter(field, member)
    if field.has_presence:
        return lambda message: one(getattr(message, name)) if message.HasField(name) else None
    return lambda message: one(getattr(message, name))


def _value_getter(field: Any, member: Member) -> Getter:
    """Return a function that turns one Protobuf value into the Python value that the decoder expects."""
    from google.protobuf.json_format import MessageToDict

    if field.enum_type and isinstance(member.type, Scalar) and member.type.python is str:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        return lambda number: names.get(number, number)
    if field.message_type is None:
        return lambda value: value
    if field.message_type.full_name == "google.protobuf.Timestamp":
        return lambda time: time.ToDatetime(UTC)
    if isinstance(member.type, RecordType) and field.message_type.full_name != "google.protobuf.Struct":
        return _message_getter(field.message_type, member.type)
    return MessageToDict
