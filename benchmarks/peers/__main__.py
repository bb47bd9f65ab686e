"""Run each peer in turn with streambird, on the count unless its name gives another job.

A peer is installed in a cache on first use.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import answers
from benchmarks.command import start
from benchmarks.lab import Lab, Setup
from benchmarks.peers import clickhouse
from benchmarks.peers.environments import PROGRAMS, environment, settings
from benchmarks.progress import watch
from benchmarks.report import Row
from benchmarks.runner import main
from benchmarks.stream import loop, stream
from benchmarks.topics import Topic
from benchmarks.trial import Trial
from tests.services.process import program

JAVA_OPTIONS = ["-Xms3g", "-Xmx3g", "-XX:+UseParallelGC", "--add-opens=java.base/java.util=ALL-UNNAMED"]


@dataclass(frozen=True)
class Peer:
    name: str
    guarantee: str
    """What the peer guarantees after a crash, as it is set up here."""
    program: str
    pins: str
    fraction: float
    """The part of the full input that the peer reads. Java gets 20 s or more, since its compiler needs the time."""

    def __call__(self, lab: Lab, job: str, topic: Topic) -> Trial:
        """Run the count. A peer keeps totals as the hand-written consumer does, and their sum in `done`."""
        redis, variables = lab.redis.client, settings(lab, topic)
        empty = lab.empty_redis()
        with (
            TemporaryDirectory(dir=lab.folder) as state,
            start(self._command(lab), Path(state), variables) as command,
        ):
            trial = watch(lab, command, lambda: int(redis.get("done") or 0), until=topic.events.count)
        used = lab.redis_bytes() - empty
        return replace(trial, cell_bytes=used / answers.check_hashes("count", topic.events, redis))

    def _command(self, lab: Lab) -> list[object]:
        installed, source = environment(PROGRAMS / self.pins), PROGRAMS / self.program
        if source.suffix == ".py":
            return [installed / "bin" / "python", source]
        classes = f"{installed}/jars/*:{lab.folder}"
        if not (lab.folder / f"{source.stem}.class").exists():
            with start([program("javac"), "-proc:none", "-cp", classes, "-d", lab.folder, source]) as compiler:
                compiler.wait()
        return [program("java"), *JAVA_OPTIONS, f"-Djava.io.tmpdir={lab.folder}", "-cp", classes, source.stem]


PEERS = {
    "flink": Peer("Flink SQL", "no checkpoints", "FlinkCount.java", "flink.xml", 1),
    "kafka-streams": Peer("Kafka Streams", "exactly once in Kafka", "StreamsCount.java", "kafka-streams.xml", 0.5),
    "pathway": Peer("Pathway", "no checkpoints", "pathway_count.py", "pathway.txt", 0.15),
    "bytewax": Peer("Bytewax", "no checkpoints", "bytewax_count.py", "bytewax.txt", 0.1),
    "quix": Peer("Quix Streams", "at least once", "quix_count.py", "quix.txt", 0.03),
}


def beside(lab: Lab, peer: Peer) -> Iterator[Row]:
    environment(PROGRAMS / peer.pins)
    ours, theirs = Setup(stream, "count", Topic(lab.events())), Setup(peer, "count", Topic(lab.events(peer.fraction)))
    goal = 3 if peer is PEERS["flink"] else None
    yield Row.of_rates(f"peer, {peer.name}", *lab.alternate(ours, theirs), goal=goal, note=peer.guarantee)


def beside_loop(lab: Lab) -> Iterator[Row]:
    trials = lab.alternate(*(Setup(measure, "count", Topic(lab.events())) for measure in (stream, loop)))
    yield Row.of_rates("peer, Hand-written consumer", *trials, goal=10, note="at least once")


if __name__ == "__main__":
    workloads = {name: partial(beside, peer=peer) for name, peer in PEERS.items()}
    workloads |= {f"clickhouse-{job}": partial(clickhouse.beside_clickhouse, job=job) for job in clickhouse.JOBS}
    main("benchmarks.peers", __doc__, workloads | {"loop": beside_loop})
