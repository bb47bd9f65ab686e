"""A Kafka topic as a log. The group only shares out partitions; offsets come from the store."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Collection, Iterator, Mapping, Sequence

from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import KafkaError, KafkaTimeoutError, KafkaUnavailableError, OffsetOutOfRangeError

from streambird.job import periods
from streambird.online.kafka import wire
from streambird.online.kafka.assignor import ByStore
from streambird.online.kafka.buffered import Buffered, are_full, unpack
from streambird.online.kafka.continuity import find_breaks, find_origins, written_before
from streambird.online.kafka.messages import Bookmark, Messages
from streambird.online.kafka.record_batches import NOT_YET_KNOWN, Fetch, Run, take_runs
from streambird.online.kafka.topic import PATIENCE, Probe, Topic, name_of
from streambird.online.log import MOST_RECORDS, Delivery
from streambird.protocol.streaming.microbatch import OffsetRange
from streambird.protocol.streaming.positions import Break, Position

log = logging.getLogger(__name__)

_CATCHING_UP = 4  # How many intervals a micro-batch may stay open while whole ones are waiting.
_FETCHES = 10  # The most in one interval, while it keeps up.
_SILENCE = 5000  # After this many milliseconds without a word from a partition, it may have been replaced.
_PASSING = (KafkaTimeoutError, KafkaUnavailableError, OffsetOutOfRangeError)  # Though aiokafka does not call them so.


class KafkaLog(ConsumerRebalanceListener):  # type: ignore[misc]
    """The `Log` of one topic.

    After `open`, call either `join`, to share the partitions with a consumer group as the daemon does, or `assign_all`,
    to read all of them as the archiver does.

    A topic that was created again may look like a copy of the old one. With `resume_copies`, its break goes on from the
    offset that was reached in the old topic. Without, it goes on from the oldest record.
    """

    def __init__(
        self, topic: Topic, group: str | None, start: str | int = "earliest", *, resume_copies: bool = True
    ) -> None:
        self.topic, self.start, self.probe, self._resume_copies = topic, start, Probe(topic), resume_copies
        tuning = {"heartbeat_interval_ms": 1000, "fetch_max_bytes": 8 * 2**20, **topic.config.consumer}
        self._assignor = ByStore()
        self.consumer = topic.consumer(group_id=group, partition_assignment_strategy=[self._assignor], **tuning)
        self.unsettled: set[str] = set()
        self._reading: dict[TopicPartition, Buffered] = {}
        self._ends: dict[str, int] = {}
        self._topic_ids: set[str | None] = set()
        """The ids that fetches have seen since they were last checked."""
        self._acknowledged: dict[TopicPartition, int] = {}
        self._telling: asyncio.Task[None] | None = None
        self._warned, self._joined, self._fetched = 0, False, 0.0

    async def open(self) -> None:
        await asyncio.to_thread(wire.batches, memoryview(b""))  # It may compile, which would stop heartbeats.
        with self.topic.errors():
            await self.probe.open()
            await self._find_ends()
            await asyncio.wait_for(self.consumer.start(), PATIENCE)

    def join(self, store: str) -> None:
        self._assignor.store = store
        self._topic_ids = take_runs(self.consumer)
        self.consumer.subscribe([self.topic.name], listener=self)

    async def assign_all(self) -> None:
        """Read every partition, in no group, and give the records' keys too."""
        self._topic_ids = take_runs(self.consumer, keyed=True)
        with self.topic.errors():
            self._assign(await self.probe.partitions())

    def refresh_assignment(self) -> None:
        """After `assign_all`, assign all partitions again if their number has changed."""
        numbers = self.consumer.partitions_for_topic(self.topic.name)
        if numbers and len(numbers) != len(self.consumer.assignment()):
            self._assign([TopicPartition(self.topic.name, number) for number in numbers])

    def unsettle_all(self) -> None:
        """After `assign_all`, drop what has been fetched, so that every partition waits for a `seek`."""
        self._assign(list(self.consumer.assignment()))

    async def close(self) -> None:
        if self._telling:
            self._telling.cancel()
        for closing in (self.probe.close, self.consumer.stop):
            with contextlib.suppress(KafkaError, OSError):
                await asyncio.wait_for(closing(), PATIENCE)

    def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        """Nothing needs saving: what is on its way to the store is checked against the offsets there."""
        self._reading.clear()
        self.unsettled.clear()
        self._joined = False

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._joined = True
        for partition in assigned:
            self.consumer.seek(partition, 0)  # Or aiokafka would look for the group's offset.
            self._unsettle(partition)
        log.info("reading partitions %s of %s", sorted(partition.partition for partition in assigned), self.topic.name)

    def owns(self, partition: str) -> bool:
        return partition in map(name_of, self.consumer.assignment())

    def answers(self) -> bool:
        """Whether every partition that is ours is settled, and was heard from lately."""
        return not self.unsettled and all(periods.now() - r.heard < 2 * _SILENCE for r in self._reading.values())

    def caught_up(self, stored: Mapping[str, Position]) -> bool:
        """Of the whole topic, so that every worker of a group waits for the others."""
        reached = all(name in stored and stored[name].offset >= end for name, end in self._ends.items())
        return reached and not self.unsettled and self._joined

    def lags(self, positions: Mapping[str, Position]) -> dict[int, int]:
        """Return how many offsets each settled partition has after its position, by the partition's number."""
        return {p.partition: max(0, self._end_of(p) - positions[name_of(p)].offset) for p in self._reading}

    async def oldest_offsets(self) -> dict[str, int] | None:
        """Return the first offset that each assigned partition holds, or None if the broker does not answer."""
        with self._unless_away():
            bounds = await self.probe.bounds(self.consumer.assignment())
            return {name_of(partition): offsets.start for partition, offsets in bounds.items()}
        return None

    async def origins(self, known: Mapping[str, Position]) -> dict[str, Position]:
        with self._unless_away():
            if not any(name.startswith(f"{self.topic.name}/") for name in known):
                return await find_origins(self.probe, self.start)
            if added := (self._ends.keys() | self.unsettled) - known.keys():  # Partitions added since count from 0.
                return dict.fromkeys(added, Position(0, 0, topic_id=await self.probe.topic_id()))
        return {}

    async def seek(self, positions: Mapping[str, Position]) -> list[Break]:
        wanted = {p: positions[name_of(p)] for p in self.consumer.assignment() if name_of(p) in positions}
        breaks = topic_id = None
        with self._unless_away():
            topic_id = await self.probe.topic_id() if wanted else None
            found = await find_breaks(self.probe, wanted, topic_id, self._resume_copies)
            if any(one.replaced for one in found):  # The ends that it was to catch up with may be gone.
                await self._find_ends()
            breaks = found
        for partition in filter(self._holds, wanted):
            if breaks is None or any(one.partition == name_of(partition) for one in breaks):
                self._unsettle(partition)  # Also one that was being read, or it would never go back.
                continue
            at = wanted[partition]
            self.consumer.seek(partition, at.offset)
            self._reading[partition] = Buffered(
                at.epoch, topic_id, at.offset, Bookmark.parse(at.bookmark), periods.now()
            )
            if topic_id and not at.topic_id:  # An empty span has the id stored, even if no record ever comes.
                self._reading[partition].runs.append(Run.empty(at.offset))
            self.unsettled.discard(name_of(partition))
        return breaks or []

    async def read(self, interval: float, most: int = MOST_RECORDS) -> Delivery | None:
        offset_ranges, runs = await self.read_runs(interval, most)
        return Delivery(Messages(offset_ranges, runs), offset_ranges) if offset_ranges else None

    async def read_runs(self, interval: float, most: int = MOST_RECORDS) -> tuple[list[OffsetRange], list[list[Run]]]:
        """A span for each partition that has moved, and its runs."""
        if time.monotonic() - self._fetched > 1:  # A member that never fetches leaves its group.
            await self.idle()
        self.consumer.resume(*(self._reading.keys() & self.consumer.paused()))
        began = time.monotonic()
        deadline, pause = began + interval, 0.0
        while (left := deadline - time.monotonic()) > 0 and not are_full(self._reading.values(), most):
            await asyncio.sleep(min(pause, left))
            await self._poll(max(0, left - pause), most)
            if (lag := self._lag()) > MOST_RECORDS:  # Nothing is fresh anyway, and larger commits catch up sooner.
                deadline = began + _CATCHING_UP * interval
            pause = 0 if lag else interval / _FETCHES  # Or each small batch of a producer's would be a fetch.
        offset_ranges: dict[TopicPartition, OffsetRange] = {}
        runs, row = [], 0
        share = most / max(most, sum(reading.records for reading in self._reading.values()))
        for partition, reading in self._reading.items():
            if taken := reading.take(name_of(partition), math.ceil(share * reading.records), row):
                offset_range = offset_ranges[partition] = taken[0]._replace(
                    lag=max(0, self._end_of(partition) - taken[0].end)
                )
                runs.append(taken[1])
                row += offset_range.end - offset_range.start
        await self._date_removed(offset_ranges)
        return list(offset_ranges.values()), runs

    async def idle(self) -> None:
        self.consumer.pause(*self.consumer.assignment())
        self._warned = periods.now()  # Kafka is not asked meanwhile, so its silence is no cause for a warning.
        await self._fetch(0)

    async def acknowledge(self, stored: Mapping[str, Position]) -> None:
        offsets = {
            partition: stored[name_of(partition)].offset for partition in self._reading if name_of(partition) in stored
        }
        if offsets and offsets != self._acknowledged and (not self._telling or self._telling.done()):
            self._telling = asyncio.create_task(self._tell_group(offsets))
            await asyncio.wait([self._telling], timeout=1)  # If it were cancelled, its error would be a traceback.

    def _assign(self, partitions: Sequence[TopicPartition]) -> None:
        self.on_partitions_revoked(self.consumer.assignment())
        self.consumer.assign(partitions)
        self.on_partitions_assigned(partitions)

    async def _find_ends(self) -> None:
        bounds = await self.probe.bounds(await self.probe.partitions())
        self._ends = {name_of(partition): offsets.stop for partition, offsets in bounds.items()}

    def _end_of(self, partition: TopicPartition) -> int:
        return self.consumer.last_stable_offset(partition) or self._ends.get(name_of(partition), 0)

    def _lag(self) -> int:
        """Of the partitions that have moved."""
        ends = {partition: reading.runs[-1].end for partition, reading in self._reading.items() if reading.runs}
        return sum(max(0, self._end_of(partition) - end) for partition, end in ends.items())

    async def _date_removed(self, offset_ranges: Mapping[TopicPartition, OffsetRange]) -> None:
        """Where a span ends in offsets that compaction removed, ask for the timestamp of the next record."""
        undated = {
            p: s.removed
            for p, s in offset_ranges.items()
            if s.removed is not None and s.removed[-1, 2] == NOT_YET_KNOWN
        }
        if undated:
            times = dict.fromkeys(undated, periods.now())
            rest = {p: range(offset_ranges[p].end, offset_ranges[p].end + (offset_ranges[p].lag or 0)) for p in undated}
            with contextlib.suppress(KafkaError, OSError):  # The present is a true bound too.
                times = await written_before(self.probe, rest)
            for partition, removed in undated.items():
                removed[removed[:, 2] == NOT_YET_KNOWN, 2] = times[partition]

    async def _poll(self, seconds: float, most: int) -> None:
        if not any(reading.packed for reading in self._reading.values()):
            fetched = await self._fetch(seconds)
            await self._check_topic(fetched)
            await self._check_logs(self._silent() | self._with_new_leaders(fetched))
            for partition in fetched.keys() & self._reading.keys():
                self._reading[partition].packed += (fetch.runs for fetch in fetched[partition])
        if any(reading.packed for reading in self._reading.values()):
            with self.topic.errors():
                await asyncio.to_thread(unpack, list(self._reading.values()), most)

    async def _fetch(self, seconds: float) -> dict[TopicPartition, list[Fetch]]:
        with self.topic.errors():
            try:
                async with asyncio.timeout(seconds + 0.1):  # During a rebalance it would wait without limit.
                    return dict(await self.consumer.getmany(timeout_ms=seconds * 1000))
            except OffsetOutOfRangeError as error:
                for partition in error.args[0]:
                    self._unsettle(partition)
            except TimeoutError:
                pass
            finally:
                self._fetched = time.monotonic()
        return {}

    async def _check_topic(self, fetched: Mapping[TopicPartition, Sequence[Fetch]]) -> None:
        """Unsettle each partition if the topic was created again, and fail if it is gone."""
        seen = self._topic_ids | {fetch.topic_id for fetches in fetched.values() for fetch in fetches}
        self._topic_ids.clear()
        if self.consumer.partitions_for_topic(self.topic.name) is None:
            with self._unless_away():
                seen.add(await self.probe.topic_id())
        for partition, reading in list(self._reading.items()):
            if any(map(reading.is_replaced_by, seen)):
                self._unsettle(partition)

    def _with_new_leaders(self, fetched: Mapping[TopicPartition, Sequence[Fetch]]) -> set[TopicPartition]:
        """Return the partitions whose next batch is another leader's, who may have lacked what was read before it."""
        bookmarks = {
            p: self._reading[p].bookmark.after(self._reading[p].runs) for p in fetched.keys() & self._reading.keys()
        }
        return {
            p
            for p, bookmark in bookmarks.items()
            if bookmark != Bookmark() and bookmark.leader_epoch != fetched[p][0].leader_epoch
        }

    def _silent(self) -> set[TopicPartition]:
        """Return the partitions that are heard from after a silence, in which much can have happened to them."""
        doubtful, now = set(), periods.now()
        for partition, reading in self._reading.items():
            heard = max(self.consumer.last_poll_timestamp(partition) or 0, reading.heard)
            if heard - reading.heard > _SILENCE:
                doubtful.add(partition)
            reading.heard = heard
            if min(now - heard, now - self._warned) > 6 * _SILENCE:
                log.warning(
                    "no answer from Kafka about %s for %d s; still trying", name_of(partition), (now - heard) // 1000
                )
                self._warned = now
        return doubtful

    async def _check_logs(self, doubtful: Collection[TopicPartition]) -> None:
        """Unsettle those of these partitions that no longer have what was read from them, or that cannot be asked."""
        if not doubtful:
            return
        positions = {partition: self._reading[partition].unpacked for partition in doubtful}
        try:
            breaks = await find_breaks(self.probe, positions, await self.probe.topic_id())
            broken = {found.partition for found in breaks if found.replaced}
        except (KafkaError, OSError):
            broken = set(map(name_of, doubtful))
        for partition in doubtful:
            if name_of(partition) in broken:
                self._unsettle(partition)

    @contextlib.contextmanager
    def _unless_away(self) -> Iterator[None]:
        """Leave the block if the broker does not answer. What stays unsettled is asked about again."""
        with self.topic.errors():
            try:
                yield
            except (KafkaError, OSError) as error:
                if isinstance(error, KafkaError) and not (error.retriable or isinstance(error, _PASSING)):
                    raise
                log.warning("cannot reach Kafka at %s; trying again", self.topic.brokers)

    async def _tell_group(self, offsets: dict[TopicPartition, int]) -> None:
        with contextlib.suppress(KafkaError, OSError):
            await self.consumer.commit(offsets)
            self._acknowledged = offsets

    def _holds(self, partition: TopicPartition) -> bool:
        """In a rebalance, the consumer goes on listing the partitions that were revoked."""
        return self._joined and partition in self.consumer.assignment()

    def _unsettle(self, partition: TopicPartition) -> None:
        if self._holds(partition):
            self.consumer.pause(partition)
            self._reading.pop(partition, None)
            self.unsettled.add(name_of(partition))
