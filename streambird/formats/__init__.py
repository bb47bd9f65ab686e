"""This package turns messages, files and Python objects into typed columns of events, and into rejects.

`schema` holds the types of an event's fields, `messages` the formats of a single record, and `files` the readers that
cut files into blocks. They meet in `Decoder`. `archive` works out which Kafka offsets an archive holds.
"""

from streambird.formats.decoder import Decoder
from streambird.formats.files.blocks import Block, Rewritten
from streambird.formats.files.locations import Location, size_of, stamp_of
from streambird.formats.files.parquet_files import ArchiveBlock
from streambird.formats.files.reading import find_files, identify, read_blocks, read_in_python
from streambird.formats.messages.access_log import AccessLog, Request
from streambird.formats.messages.avro import Avro
from streambird.formats.messages.format import Json, Line, Lines, Regex
from streambird.formats.messages.protobuf import Protobuf
from streambird.formats.messages.registry import Registry
from streambird.formats.rejects import REJECTS, ROW, TIME, Decoded
from streambird.formats.schema.fields import Field

__all__ = [
    "REJECTS",
    "ROW",
    "TIME",
    "AccessLog",
    "ArchiveBlock",
    "Avro",
    "Block",
    "Decoded",
    "Decoder",
    "Field",
    "Json",
    "Line",
    "Lines",
    "Location",
    "Protobuf",
    "Regex",
    "Registry",
    "Request",
    "Rewritten",
    "find_files",
    "identify",
    "read_blocks",
    "read_in_python",
    "size_of",
    "stamp_of",
]
