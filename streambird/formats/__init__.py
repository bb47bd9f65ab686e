"""Event types, and how bytes, files and Python objects become columns and rejects."""

from streambird.formats.access_log import AccessLog, Request
from streambird.formats.blocks import Block, Rewritten
from streambird.formats.decoder import Decoder
from streambird.formats.fields import Field
from streambird.formats.files import find_files, identify, read_blocks
from streambird.formats.locations import Location, size_of, stamp_of
from streambird.formats.messages import Json, Line, Lines, Regex
from streambird.formats.rejects import REJECTS, ROW, TIME, Decoded

__all__ = [
    "REJECTS",
    "ROW",
    "TIME",
    "AccessLog",
    "Block",
    "Decoded",
    "Decoder",
    "Field",
    "Json",
    "Line",
    "Lines",
    "Location",
    "Regex",
    "Request",
    "Rewritten",
    "find_files",
    "identify",
    "read_blocks",
    "size_of",
    "stamp_of",
]
