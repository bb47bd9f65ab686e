"""Event types, and how bytes, files and Python objects become columns and rejects."""

from streambird.formats.access_log import AccessLog, Request
from streambird.formats.avro import Avro
from streambird.formats.blocks import Block, Rewritten
from streambird.formats.decoder import Decoder
from streambird.formats.fields import Field
from streambird.formats.files import find_files, identify, read_blocks, read_in_python
from streambird.formats.locations import Location, size_of, stamp_of
from streambird.formats.messages import Json, Line, Lines, Regex
from streambird.formats.parquet_files import ArchiveBlock
from streambird.formats.protobuf import Protobuf
from streambird.formats.registry import Registry
from streambird.formats.rejects import REJECTS, ROW, TIME, Decoded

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
