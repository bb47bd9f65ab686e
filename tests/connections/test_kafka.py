import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from streambird.online.kafka import handshake
from tests.cli.support import streambird
from tests.services.certificates import KEY_PASSWORD
from tests.services.kafka_server import PASSWORD, USER, secure_kafka_server
from tests.services.process import HOST, free_ports

TRUST = "ssl.ca.location={c.authority}\n"
LOGIN = f"sasl.username={USER}\nsasl.password={PASSWORD}\n"
WRONG = f"sasl.username={USER}\nsasl.password=wrong-s3cret\n"
SASL_SSL = "security.protocol=SASL_SSL\n" + TRUST
JAVA = f"""\
bootstrap.servers=unused.invalid:9092
security.protocol=SASL_SSL
ssl.truststore.type=PEM
ssl.truststore.location={{c.authority}}
sasl.mechanism=SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\
    username="{USER}" \\
    password='{PASSWORD}';
session.timeout.ms=45000
compression.type=zstd
acks=all
"""
CLIENT_KEY = "ssl.certificate.location={c.client_certificate}\nssl.key.location={c.client_locked_key}\n"


@pytest.fixture(scope="module")
def secure_kafka(certificates):
    with secure_kafka_server(certificates) as broker:
        yield broker


@pytest.fixture
def configure(certificates):
    def write(text):
        Path("kafka.properties").write_text(text.format(c=certificates))
        return "--kafka-config", "kafka.properties"

    return write


@pytest.mark.parametrize(
    ("protocol", "properties"),
    [
        ("SASL_SSL", JAVA),
        ("SASL_SSL", SASL_SSL + LOGIN + "sasl.mechanisms=PLAIN\ncompression.codec=gzip"),
        ("SASL_SSL", SASL_SSL + LOGIN + "sasl.mechanism=SCRAM-SHA-256\ncompression.type=snappy"),
        ("SASL_PLAINTEXT", LOGIN + "security.protocol=sasl_plaintext\nsasl.mechanism=SCRAM-SHA-512"),
        ("SSL", TRUST + "security.protocol=SSL\nssl.keystore.location={c.client}\ncompression.type=none"),
        ("SSL", TRUST + CLIENT_KEY + f"security.protocol=ssl\nssl.key.password={KEY_PASSWORD}"),
    ],
    ids=["java", "plain", "scram", "scram without tls", "keystore", "locked key"],
)
def test_events_go_in_and_come_out(secure_kafka, configure, job_name, protocol, properties):
    url, config = secure_kafka.url(protocol, job_name), configure(properties)
    streambird("replay", "events.jsonl", url, "--partitions", 2, *config)
    streambird("stream", "job.py", url, "--until-caught-up", *config)
    assert streambird("query", "job.py", "pages", "--format", "jsonl").rows == [{"url": "/", "n": 5}]


@pytest.mark.parametrize(
    ("protocol", "properties", "message"),
    [
        ("SASL_SSL", SASL_SSL + WRONG, "refused the user name or password for PLAIN"),
        ("SASL_SSL", SASL_SSL + WRONG + "sasl.mechanism=SCRAM-SHA-512", "refused the user name or password"),
        ("SASL_SSL", LOGIN + "security.protocol=SASL_SSL", "certificate that is not trusted"),
        ("SASL_SSL", SASL_SSL + LOGIN + "ssl.ca.location={c.other_authority}", "certificate that is not trusted"),
        ("SASL_SSL", "", "check security.protocol"),
        ("SASL_SSL", TRUST + "security.protocol=SSL", "check security.protocol"),
        ("SASL_SSL", SASL_SSL + LOGIN, "no topic is named 'missing'"),
        ("SASL_PLAINTEXT", LOGIN + "security.protocol=SASL_PLAINTEXT", "does not offer PLAIN"),
        ("SSL", TRUST + "security.protocol=SSL", "ssl.certificate.location"),
        ("PLAINTEXT", SASL_SSL + LOGIN, "check security.protocol"),
        ("PLAINTEXT", LOGIN + "security.protocol=SASL_PLAINTEXT", "does not use SASL"),
    ],
    ids=lambda value: "" if "=" in value else value,
)
def test_a_failure_is_one_line_with_its_cause(secure_kafka, configure, protocol, properties, message):
    url, config = secure_kafka.url(protocol, "missing"), configure(properties)
    for command in (["stream", "job.py"], ["replay", "events.jsonl"]):
        result = streambird(*command, url, *config, status=1)
        assert message in result.error
        assert result.err == result.error + "\n"
        assert "s3cret" not in result.err


def test_the_host_name_is_checked_unless_that_is_turned_off(secure_kafka, configure):
    url = secure_kafka.url("SASL_SSL", secure_kafka.plain.create_topic(), host="localhost")
    assert "mismatch" in streambird("replay", "events.jsonl", url, *configure(SASL_SSL + LOGIN), status=1).error
    streambird("replay", "events.jsonl", url, *configure(SASL_SSL + LOGIN + "ssl.endpoint.identification.algorithm="))


def test_one_broker_of_those_named_is_enough(secure_kafka, configure):
    url = secure_kafka.url("SASL_SSL", secure_kafka.plain.create_topic(), host=f"{HOST}:{free_ports(1)[0]},{HOST}")
    assert "5 messages" in streambird("replay", "events.jsonl", url, *configure(SASL_SSL + LOGIN)).err


def test_a_broker_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(handshake, "_TIMEOUT_SECONDS", 0.1)
    with socket.create_server((HOST, 0)) as silent:
        url = f"kafka://{HOST}:{silent.getsockname()[1]}/topic"
        assert "cannot reach Kafka" in streambird("stream", "job.py", url, status=1).error


def test_a_real_process_reads_the_variable_and_prints_nothing_but_the_error(secure_kafka, configure):
    environment = os.environ | {"STREAMBIRD_KAFKA_CONFIG": configure(SASL_SSL + WRONG)[1]}
    url = secure_kafka.url("SASL_SSL", "new")
    for command in (["stream", "job.py", url], ["replay", "events.jsonl", url, "--partitions", "1"]):
        done = subprocess.run(
            [sys.executable, "-m", "streambird", *command], env=environment, capture_output=True, text=True
        )
        address = f"{HOST}:{secure_kafka.ports['SASL_SSL']}"
        assert done.stderr == f"error: Kafka at {address} refused the user name or password for PLAIN\n"
        assert done.returncode == 1
