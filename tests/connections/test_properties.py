import ssl
from pathlib import Path

import pytest

from streambird.errors import UsageError
from streambird.online.kafka.properties import KafkaConfig
from streambird.online.kafka.topic import Topic

SASL, TLS = "security.protocol=SASL_SSL\n", "security.protocol=SSL\n"


def read(text):
    Path("kafka.properties").write_text(text)
    return KafkaConfig.read(Path("kafka.properties"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sasl.pasword=s3cret", "unknown property sasl.pasword: did you mean sasl.password?"),
        ("socket.nagle.disable=true", "unknown property socket.nagle.disable"),
        ("sasl.password=\ns3cret", "a line is not NAME=VALUE"),
        ("sasl.password=s3cret\\user", "backslash"),
        ("enable.auto.commit=true", "enable.auto.commit must be false"),
        ("isolation.level=read_uncommitted", "isolation.level must be read_committed"),
        ("auto.offset.reset=latest", "--start"),
        ("enable.idempotence=false", "enable.idempotence must be true"),
        ("request.required.acks=1", "acks must be all"),
        ("group.id=shared", "use --group"),
        ("session.timeout.ms=45s", "whole number"),
        ("security.protocol=TLS", "one of PLAINTEXT, SSL"),
        ("sasl.password=s3cret", "needs security.protocol=SASL_SSL"),
        ("ssl.ca.location=ca.pem", "needs security.protocol=SSL"),
        (SASL + "sasl.mechanism=GSSAPI", "one of PLAIN, SCRAM"),
        (SASL + 'sasl.jaas.config=Module required password="s3cret";', "needs sasl.username"),
        (TLS + "ssl.key.pem=s3cret", "in a file"),
        (TLS + "ssl.ca.location=none.pem", "none.pem is not found"),
        (TLS + "ssl.truststore.location=job.py", "converted to PEM"),
        (TLS + "ssl.certificate.location={c.client_certificate}\nssl.key.location={c.client_locked_key}", "password"),
    ],
)
def test_a_mistake_is_named_and_no_value_is_quoted(certificates, text, message):
    with pytest.raises(UsageError, match=r"^kafka\.properties") as raised:
        read(text.format(c=certificates))
    assert message in str(raised.value)
    assert "s3cret" not in str(raised.value)


def test_a_password_may_hold_anything_and_is_in_no_repr():
    config = read(SASL + r'sasl.jaas.config=Module required password="s3cret; username=\\"é\\"" username=app;')
    assert (config.client["sasl_plain_username"], config.client["sasl_plain_password"]) == (
        "app",
        's3cret; username="é"',
    )
    assert "s3cret" not in repr(Topic("broker", "topic", config))


def test_certificates_are_verified_unless_that_is_turned_off():
    context = read(TLS).client["ssl_context"]
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)
    assert read(TLS + "enable.ssl.certificate.verification=false").client["ssl_context"].verify_mode == ssl.CERT_NONE


def test_tuning_goes_to_the_client_that_takes_it():
    config = read(
        "\ufeff# ours\r\nclient.id : me \r\nfetch.message.max.bytes=9\r\ncompression.type=GZIP\r\nlinger.ms=5"
    )
    client = {"security_protocol": "PLAINTEXT", "client_id": "me"}
    assert config == KafkaConfig(client, {"max_partition_fetch_bytes": 9}, {"compression_type": "gzip"})
