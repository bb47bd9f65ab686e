"""Reads `--kafka-config`, turning Java's and librdkafka's properties into aiokafka's settings.

No error message quotes a value, since any value may be a secret.
"""

import difflib
import logging
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import javaproperties

from streambird.errors import UsageError
from streambird.online.kafka import security

log = logging.getLogger(__name__)

_ALIASES = {
    "compression.codec": "compression.type",
    "fetch.message.max.bytes": "max.partition.fetch.bytes",
    "metadata.broker.list": "bootstrap.servers",
    "request.required.acks": "acks",
    "sasl.mechanisms": "sasl.mechanism",
    "ssl.keystore.location": "ssl.certificate.location",
    "ssl.truststore.location": "ssl.ca.location",
}
_CLIENT = ("connections.max.idle.ms", "request.timeout.ms", "retry.backoff.ms")
_CONSUMER = (
    "fetch.max.bytes",
    "heartbeat.interval.ms",
    "max.partition.fetch.bytes",
    "max.poll.interval.ms",
    "session.timeout.ms",
)
_EXACTLY_ONCE = {
    "acks": (("all", "-1"), "a record could be lost"),
    "auto.offset.reset": (("none", "error"), "lost offsets would pass unnoticed; --start says where to begin"),
    "enable.auto.commit": (("false",), "offsets move only together with the values"),
    "enable.idempotence": (("true",), "a record could be sent twice"),
    "isolation.level": (("read_committed",), "aborted transactions would be counted"),
}
_INLINE = "save the PEM text in a file, and name that in {}"
_REFUSED = {
    "group.id": "jobs that share a group would each miss partitions; use --group",
    "transactional.id": "nothing is sent in transactions",
    **dict.fromkeys(("ssl.ca.pem", "ssl.truststore.certificates"), _INLINE.format("ssl.ca.location")),
    **dict.fromkeys(("ssl.key.pem", "ssl.keystore.key"), _INLINE.format("ssl.key.location")),
    **dict.fromkeys(
        ("ssl.certificate.pem", "ssl.keystore.certificate.chain"), _INLINE.format("ssl.certificate.location")
    ),
}
# These have no effect here, but are common in a file that other clients share.
_IGNORED = re.compile(
    r"bootstrap\.servers|client\.(dns\.lookup|rack)|(key|value)\.(de)?serializer|(schema\.registry|basic\.auth)\..+"
    r"|linger\.ms|batch\.size|retries|max\.poll\.records|auto\.commit\.interval\.ms|metadata\.max\.age\.ms"
    r"|fetch\.(min\.bytes|max\.wait\.ms|wait\.max\.ms)|ssl\.(trust|key)store\.(type|password)"
)
_KNOWN = {*_ALIASES, *_CLIENT, *_CONSUMER, *_EXACTLY_ONCE, *security.PROPERTIES, "client.id", "compression.type"}


@dataclass(frozen=True)
class KafkaConfig:
    """The keyword arguments for every aiokafka client, for the group's consumer, and for the producer."""

    client: Mapping[str, Any] = field(default_factory=dict, repr=False)
    consumer: Mapping[str, Any] = field(default_factory=dict)
    producer: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "KafkaConfig":
        try:
            return cls.of(javaproperties.loads(path.expanduser().read_text("utf-8-sig")))
        except OSError as error:
            raise UsageError(f"--kafka-config names a file that cannot be read: {error.strerror}") from None
        except (UnicodeError, javaproperties.InvalidUEscapeError):
            raise UsageError(f"{path} is not a .properties file in UTF-8, with each backslash doubled") from None
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None

    @classmethod
    def of(cls, written: Mapping[str, str]) -> "KafkaConfig":
        given = {
            _ALIASES.get(name, name): value if name.endswith("password") else value.strip()
            for name, value in written.items()
        }
        for name, value in given.items():
            _check(name, value)
        client = security.settings(given) | _numbers(given, _CLIENT)
        if "client.id" in given:
            client["client_id"] = given["client.id"]
        producer = {}
        if "compression.type" in given:
            codec = security.choice(given, "compression.type", ("none", "gzip", "snappy", "lz4", "zstd"))
            producer["compression_type"] = None if codec == "none" else codec
        config = cls(client, _numbers(given, _CONSUMER), producer)
        if ignored := [name for name in given if _IGNORED.fullmatch(name)]:
            log.info("these Kafka properties have no effect: %s", ", ".join(ignored))
        return config


def _check(name: str, value: str) -> None:
    if name in _REFUSED:
        raise UsageError(f"{name} is refused: {_REFUSED[name]}")
    if name in _EXACTLY_ONCE:
        allowed, reason = _EXACTLY_ONCE[name]
        if value.lower() not in allowed:
            raise UsageError(f"{name} must be {allowed[0]}, or left out, to count exactly once: {reason}")
    if name in _KNOWN or _IGNORED.fullmatch(name):
        return
    if not value or not re.fullmatch(r"[a-zA-Z]+([._]\w+)+", name):  # It may be a password on a line of its own.
        raise UsageError("a line is not NAME=VALUE with a property's name; a line that goes on must end with \\")
    close = difflib.get_close_matches(name, _KNOWN, 1, 0.8)
    raise UsageError(f"unknown property {name}: {f'did you mean {close[0]}?' if close else 'remove it'}")


def _numbers(given: Mapping[str, str], names: Collection[str]) -> dict[str, int]:
    found = {name: given[name] for name in names if name in given}
    for name, value in found.items():
        if not re.fullmatch(r"\d{1,10}", value) or not 0 < int(value) < 2**31:
            raise UsageError(f"{name} takes a whole number from 1 to {2**31 - 1}")
    return {name.replace(".", "_"): int(value) for name, value in found.items()}
