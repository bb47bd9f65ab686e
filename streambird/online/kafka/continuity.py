"""Finds where a job begins in a Kafka topic, and whether it can go on from where it stopped.

A topic is known by its id, and a partition's log by the leader epoch of the last record batch that was read from it.
Where the position or the broker lacks one of those, the last record that was read stands in for it.
"""

from collections.abc import Mapping

from aiokafka import TopicPartition

from streambird.job import periods
from streambird.online.kafka.messages import KafkaBookmark, written_by
from streambird.online.kafka.topic import Probe, name_of
from streambird.protocol.streaming.positions import Break, Position


async def find_origins(probe: Probe, start: str | int) -> dict[str, Position]:
    """Return the first position of each partition. `start` is "earliest", "latest" or an instant."""
    topic_id = await probe.topic_id()  # It comes first, so that no offset of an older topic is stored under it.
    bounds = await probe.bounds(await probe.partitions())
    for partition, held in bounds.items():
        if isinstance(start, int):
            bounds[partition] = range(await probe.first_after(partition, start, held.stop), held.stop)
        elif start == "latest":
            bounds[partition] = range(held.stop, held.stop)
    times = await written_before(probe, {partition: offsets for partition, offsets in bounds.items() if offsets.start})
    return {name_of(p): Position(held.start, held.start, times.get(p), topic_id=topic_id) for p, held in bounds.items()}


async def find_breaks(
    probe: Probe, positions: Mapping[TopicPartition, Position], topic_id: str | None, resume_copies: bool = True
) -> list[Break]:
    """Return the partitions that cannot go on from their positions. `topic_id` must have been asked for just before.

    A topic that was created again goes on from its oldest record. But if it has the last record that was read, at the
    same offset, it is most likely a copy, and with `resume_copies` it goes on from there. Either way it is a break.
    """
    if not positions:
        return []
    bounds, breaks = await probe.bounds(list(positions)), []
    bookmarks = {partition: KafkaBookmark.parse(position.bookmark) for partition, position in positions.items()}
    ends = {
        partition: await probe.epoch_end(partition, bookmarks[partition].leader_epoch)
        for partition, position in positions.items()
        if bookmarks[partition].leader_epoch >= 0 and topic_id and position.topic_id == topic_id
    }
    unproven = {
        p: bookmark.offset for p, bookmark in bookmarks.items() if not ends.get(p) and bookmark.offset in bounds[p]
    }
    records = await probe.first_in({partition: range(offset, offset + 1) for partition, offset in unproven.items()})
    same = {p: KafkaBookmark.of(r.offset, r.timestamp, r.value)[:3] == bookmarks[p][:3] for p, r in records.items()}
    for partition, position in positions.items():
        name, held, bookmark, end = name_of(partition), bounds[partition], bookmarks[partition], ends.get(partition)
        other = f"{name} is not the partition that was read up to offset {position.offset:,}"
        if topic_id and position.topic_id and position.topic_id != topic_id:
            message = f"{other}: the topic was created again (its id was {position.topic_id}, and is {topic_id})"
            if resume_copies and same.get(partition):
                breaks.append(Break(name, message, bookmark.offset + 1, periods.now(), True, topic_id=topic_id))
            else:
                until = await _replaced_by(probe, partition, held, bookmark)
                breaks.append(Break(name, message, held.start, until, True, topic_id=topic_id))
        elif end and (end[0] < bookmark.leader_epoch or end[1] < position.offset):
            offset = min(end[1], position.offset)
            message = f"{other}: a new leader cut it back to offset {offset:,}"
            until = await _replaced_by(probe, partition, range(max(offset, held.start), held.stop), bookmark)
            rest = KafkaBookmark(timestamp=bookmark.timestamp, leader_epoch=end[0])
            breaks.append(Break(name, message, offset, until, True, str(rest), topic_id))
        elif not end and (position.offset > held.stop or not same.get(partition, True)):
            offset = await probe.first_after(partition, bookmark.timestamp + 1, held.stop)
            message = f"{other}: the topic was created again, or cut back"
            breaks.append(Break(name, message, offset, periods.now(), True, topic_id=topic_id))
        elif position.offset < held.start:
            lost = f"{held.start - position.offset:,} offsets of {name} ({position.offset:,} to {held.start - 1:,})"
            until = (await written_before(probe, {partition: held}))[partition]
            breaks.append(Break(name, f"{lost} were deleted before they were read", held.start, until, replaced=False))
    return breaks


async def written_before(probe: Probe, wanted: Mapping[TopicPartition, range]) -> dict[TopicPartition, int]:
    """Return, for each range of offsets, a time by which the records before it had been written."""
    records = await probe.first_in(wanted)
    return {partition: written_by(records[partition].timestamp if partition in records else 0) for partition in wanted}


async def _replaced_by(probe: Probe, partition: TopicPartition, new: range, bookmark: KafkaBookmark) -> int:
    """Return a time that covers the old log's lost records, and any of its records that the new log has again.

    If the new records begin after the last one that was read, their first timestamp is such a time. If not, they may
    be copies, and only the present is.
    """
    first = (await written_before(probe, {partition: new}))[partition]
    return first if first > bookmark.timestamp else max(periods.now(), bookmark.timestamp)
