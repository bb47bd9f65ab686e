"""A single Apache Kafka broker, run from its jars."""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.services.kafka_client import Kafka
from tests.services.process import HOST, free_ports, kill, launch, program

POM = Path(__file__).with_name("pom.xml")
CLUSTER_ID = "AAAAAAAAAAAAAAAAAAAAAQ"
PROPERTIES = """\
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@{host}:{controller_port}
listeners=PLAINTEXT://{host}:{port},CONTROLLER://{host}:{controller_port}
controller.listener.names=CONTROLLER
log.dirs=data
log.retention.ms=-1
log.cleaner.backoff.ms=200
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=500
"""


@contextmanager
def kafka_server() -> Iterator[Kafka]:
    """Run an empty broker."""
    java = [program("java"), "-Xmx1g", "-XX:+UseSerialGC", "-cp", f"{jars()}/*"]
    with TemporaryDirectory(prefix="streambird-kafka-") as name:
        folder = Path(name)
        port, controller_port = free_ports(2)
        properties = folder / "server.properties"
        properties.write_text(PROPERTIES.format(host=HOST, port=port, controller_port=controller_port))
        _run([*java, "kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", properties.name], folder)
        process = launch([*java, "kafka.Kafka", properties.name], folder, ready="Kafka Server started")
        try:
            yield Kafka(f"{HOST}:{port}")
        finally:
            kill(process)


def jars() -> Path:
    """The folder of the broker's jars in the user's cache, which Maven fills on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "streambird"
    target = cache / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    if target.exists():
        return target
    cache.mkdir(parents=True, exist_ok=True)
    # Filled aside and then renamed, so that an interrupted download is never taken for a whole one.
    with TemporaryDirectory(dir=cache) as name:
        folder = Path(name)
        shutil.copy(POM, folder)
        _run([program("mvn"), "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=jars"], folder)
        try:
            (folder / "jars").rename(target)
        except OSError:
            if not target.exists():  # Otherwise another run finished first.
                raise
    return target


def _run(command: list[str], folder: Path) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
