"""Where a job begins in a Kafka topic, and whether it can go on from where it stopped."""

from collections.abc import Mapping

from aiokafka import TopicPartition

from streambird.job import periods
from streambird.store.positions import Break, Position
from streambird.stream.messages import Mark
from streambird.stream.topic import Probe, name_of


async def find_origins(probe: Probe, start: str | int) -> dict[str, Position]:
    """`start` is "earliest", "latest" or an instant."""
    bounds = await probe.bounds(await probe.partitions())
    for partition, held in bounds.items():
        if isinstance(start, int):
            bounds[partition] = range(await probe.first_after(partition, start, held.stop), held.stop)
        elif start == "latest":
            bounds[partition] = range(held.stop, held.stop)
    times = await _written_by(probe, {partition: offsets for partition, offsets in bounds.items() if offsets.start})
    return {name_of(p): Position(offsets.start, offsets.start, times.get(p)) for p, offsets in bounds.items()}


async def find_breaks(probe: Probe, positions: Mapping[TopicPartition, Position]) -> list[Break]:
    """aiokafka has no topic ids, so a partition is known by the last record that was read from it."""
    if not positions:
        return []
    bounds, breaks = await probe.bounds(list(positions)), []
    marks = {partition: Mark.parse(position.mark) for partition, position in positions.items() if position.mark}
    wanted = {p: range(mark.offset, mark.offset + 1) for p, mark in marks.items() if mark.offset in bounds[p]}
    records = await probe.first_in(wanted)
    for partition, position in positions.items():
        name, held, record = name_of(partition), bounds[partition], records.get(partition)
        if position.offset > held.stop or (
            record and Mark.of(record.offset, record.timestamp, record.value) != marks[partition]
        ):
            since = marks[partition].timestamp + 1 if partition in marks else 0
            offset = await probe.first_after(partition, since, held.stop)
            message = (
                f"{name} is not the partition that was read up to offset {position.offset:,}: "
                "the topic was created again, or cut back"
            )
            breaks.append(Break(name, message, offset, periods.now(), replaced=True))
        elif position.offset < held.start:
            lost = f"{held.start - position.offset:,} offsets of {name} ({position.offset:,} to {held.start - 1:,})"
            until = (await _written_by(probe, {partition: held}))[partition]
            breaks.append(Break(name, f"{lost} were deleted before they were read", held.start, until, replaced=False))
    return breaks


async def _written_by(probe: Probe, wanted: Mapping[TopicPartition, range]) -> dict[TopicPartition, int]:
    """By when the records before each range had been written."""
    records = await probe.first_in(wanted)
    return {p: records[p].timestamp if p in records and records[p].timestamp > 0 else periods.now() for p in wanted}
