"""Turns the records of format 1 into today's. A record that is already in today's form is returned as it is."""

from typing import Any


def gap(field: bytes, record: Any) -> dict[str, Any]:
    """Format 1 has a list of the reason and two times, in the field SOURCE/PARTITION[/EPOCH/OFFSET]."""
    if isinstance(record, dict):
        return record
    source, _, partition = field.decode().partition("/")
    reason, since, until = record
    if reason != "the stream began later":
        partition = partition.rsplit("/", 2)[0]
    return {"reason": reason, "source": source, "partition": partition, "since": since, "until": until}
