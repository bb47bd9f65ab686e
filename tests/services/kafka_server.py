"""Apache Kafka brokers, run from their jars."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tests.services.certificates import Certificates
from tests.services.kafka_client import Kafka
from tests.services.maven import jars
from tests.services.process import HOST, free_ports, kill, launch, program, run_to_end

CLUSTER_ID = "AAAAAAAAAAAAAAAAAAAAAQ"
PROPERTIES = """\
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@{host}:{controller_port}
listeners=PLAINTEXT://{host}:{port},CONTROLLER://{host}:{controller_port}{listeners}
controller.listener.names=CONTROLLER
log.dirs=data
log.retention.ms=-1
log.cleaner.backoff.ms=200
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=500
"""
JOINING = """\
process.roles=broker
node.id={node}
controller.quorum.voters=1@{host}:{controller_port}
listeners=PLAINTEXT://{host}:{port}
controller.listener.names=CONTROLLER
log.dirs=data
log.retention.ms=-1
"""
USER, PASSWORD = "app", "kafka-s3cret"
SECURITY = """\
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,{protocols}
ssl.keystore.type=PEM
ssl.keystore.location={certificates.server}
ssl.truststore.type=PEM
ssl.truststore.location={certificates.authority}
listener.name.ssl.ssl.client.auth=required
listener.name.sasl_ssl.sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.sasl_ssl.plain.sasl.jaas.config={plain} required user_{user}="{password}";
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config={scram} required;
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={scram} required;
listener.name.sasl_plaintext.sasl.enabled.mechanisms=SCRAM-SHA-512
listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config={scram} required;
"""


class SecureKafka(NamedTuple):
    """`ports` has one for each protocol. SSL wants a client's certificate, and SASL_PLAINTEXT offers SCRAM-SHA-512."""

    plain: Kafka
    ports: dict[str, int]

    def url(self, protocol: str, topic: str, host: str = HOST) -> str:
        return f"kafka://{host}:{self.ports[protocol]}/{topic}"


class Broker(Kafka):
    """A test may crash this broker, and start it again with the same port and data."""

    def __init__(self, port: int, controller_port: int, command: list[str], folder: Path) -> None:
        super().__init__(f"{HOST}:{port}")
        self.port, self.controller_port, self.command, self.folder = port, controller_port, command, folder

    def start(self) -> None:
        self.process = launch(self.command, self.folder, ready="Kafka Server started")

    def stop(self) -> None:
        kill(self.process)

    def shut_down(self) -> None:
        """Stop in good order, so that the controller knows at once."""
        self.process.terminate()
        self.process.wait(120)


@contextmanager
def secure_kafka_server(certificates: Certificates) -> Iterator[SecureKafka]:
    """Run an empty broker with a port for each security protocol."""
    ports = dict(zip(("SSL", "SASL_SSL", "SASL_PLAINTEXT"), free_ports(3), strict=True))
    security = SECURITY.format(
        certificates=certificates,
        protocols=",".join(f"{protocol}:{protocol}" for protocol in ports),
        user=USER,
        password=PASSWORD,
        plain="org.apache.kafka.common.security.plain.PlainLoginModule",
        scram="org.apache.kafka.common.security.scram.ScramLoginModule",
    )
    listeners = "".join(f",{protocol}://{HOST}:{port}" for protocol, port in ports.items())
    users = [f"--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]" for bits in (256, 512)]
    with kafka_server(listeners, security, users) as broker:
        yield SecureKafka(broker, ports | {"PLAINTEXT": int(broker.address.rpartition(":")[2])})


@contextmanager
def kafka_server(
    listeners: str = "", more_properties: str = "", format_options: Sequence[str] = ()
) -> Iterator[Broker]:
    """Run an empty broker, which is its own controller."""
    port, controller_port = free_ports(2)
    usual = PROPERTIES.format(host=HOST, port=port, controller_port=controller_port, listeners=listeners)
    with _broker(port, controller_port, usual + more_properties, format_options) as broker:
        yield broker


@contextmanager
def joining_broker(first: Broker, node: int) -> Iterator[Broker]:
    """Run one more broker in the cluster of `first`."""
    (port,) = free_ports(1)
    settings = JOINING.format(host=HOST, port=port, controller_port=first.controller_port, node=node)
    with _broker(port, first.controller_port, settings, ()) as broker:
        yield broker


@contextmanager
def _broker(port: int, controller_port: int, settings: str, format_options: Sequence[str]) -> Iterator[Broker]:
    java = [program("java"), "-Xmx1g", "-XX:+UseSerialGC", "-cp", f"{jars('kafka')}/*"]
    with TemporaryDirectory(prefix="streambird-kafka-") as name:
        folder = Path(name)
        properties = folder / "server.properties"
        properties.write_text(settings)
        run_to_end(
            [*java, "kafka.tools.StorageTool", "format", "-t", CLUSTER_ID, "-c", properties.name, *format_options],
            folder,
        )
        broker = Broker(port, controller_port, [*java, "kafka.Kafka", properties.name], folder)
        broker.start()
        try:
            yield broker
        finally:
            broker.stop()
