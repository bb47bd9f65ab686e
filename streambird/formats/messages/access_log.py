"""This module reads the common and combined log formats of Apache and nginx."""

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from streambird.formats.messages.format import Format, groups
from streambird.formats.rejects import Faults
from streambird.formats.schema.convert import columns_of
from streambird.formats.schema.fields import Raw, RecordType
from streambird.formats.text import to_text

# These patterns are unambiguous at every character, which lets the regex engine find the groups in a single pass.
_QUOTED = r'(?:[^"\\]|\\.)*'
_LINE = (
    rf'^(?P<ip>[^ ]+) [^ ]+ (?P<user>[^\[]+)\[(?P<time>[^\]]+)\] "(?P<request>{_QUOTED})" (?P<status>[0-9]{{3}}) '
    rf'(?P<bytes>[0-9]+|-)(?: "(?P<referrer>{_QUOTED})" "(?P<agent>{_QUOTED})"(?: .*)?)?$'
)
_REQUEST = r"^(?P<method>[A-Z_-]+) (?P<target>.+)$"


@dataclass
class Request:
    """One line of an access log, as an event. A source of this type reads the format `sb.AccessLog()` by default.

    `method`, `path` and `protocol` are null when the client did not send a well-formed request.

    >>> job = sb.Job("traffic")
    >>> requests = job.source("requests", sb.Request, time="time")
    >>> _ = requests.sum_by_key("pages", key="path", values={"hits": sb.Count(), "sent": sb.Sum("bytes")})
    """

    ip: str
    user: str | None
    time: datetime
    method: str | None
    path: str | None
    protocol: str | None
    status: int
    bytes: int | None
    referrer: str | None
    agent: str | None


@dataclass(frozen=True)
class AccessLog(Format):
    """A format that reads each line of a common or combined access log as one `sb.Request`.

    A field that is `-` becomes null, and `path` keeps its query string.

    >>> from streambird.formats import Decoder
    >>> line = b'::1 - - [01/Jan/2026:10:00:00 +0000] "GET /a?b=1 HTTP/1.1" 304 -'
    >>> decoder = Decoder(sb.Request, format=sb.AccessLog())
    >>> decoder.messages(pl.Series([line]), pl.Series([1])).events["path", "status", "bytes"].rows()
    [('/a?b=1', 304, None)]
    """

    def fields(self, values: pl.Series, event: RecordType, faults: Faults, file: str | None) -> list[Raw]:
        text = to_text(values, faults).str.strip_chars()
        line = groups(text, _LINE, faults, "is not in the common or combined log format; for others, use sb.Regex")
        target = pl.col("target").str.extract(r" (HTTP/[0-9.]+)$")
        request = (
            line.lazy()
            .with_columns(pl.col("user").str.strip_chars_end(" "), pl.col("request").str.extract_groups(_REQUEST))
            .unnest("request")
            .with_columns(protocol=target)
            .with_columns(path=pl.col("target").str.strip_suffix(" " + pl.col("protocol").fill_null("")))
            .select(pl.when(pl.col(name) != "-").then(name) for name in self.names())
        )
        return columns_of(request.collect(engine="in-memory"), event)

    def names(self) -> Collection[str]:
        return [field.name for field in dataclasses.fields(Request)]
