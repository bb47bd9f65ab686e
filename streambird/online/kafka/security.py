"""Turns Kafka's TLS and SASL properties into aiokafka's settings."""

import re
import ssl
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from streambird.errors import UsageError

_FILES = ("ssl.ca.location", "ssl.certificate.location", "ssl.key.location")
_LOGIN = ("sasl.jaas.config", "sasl.username", "sasl.password")
PROPERTIES = (
    *_FILES,
    *_LOGIN,
    "enable.ssl.certificate.verification",
    "sasl.mechanism",
    "security.protocol",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.password",
)

_JAAS_OPTION = re.compile(r"""(\w+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|([^\s;]+))""")


def settings(given: Mapping[str, str]) -> dict[str, Any]:
    protocol = choice(given, "security.protocol", ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"))
    for layer, names, needed in (("SSL", _FILES, "SSL or SASL_SSL"), ("SASL", _LOGIN, "SASL_SSL or SASL_PLAINTEXT")):
        if layer not in protocol and (unused := [name for name in names if name in given]):
            raise UsageError(f"{unused[0]} needs security.protocol={needed}")
    tls = {"ssl_context": _tls(given)} if "SSL" in protocol else {}
    return {"security_protocol": protocol, **tls, **(_sasl(given) if "SASL" in protocol else {})}


def choice(given: Mapping[str, str], name: str, choices: Sequence[str]) -> str:
    """Return the choice that the property names, ignoring case. If the property is absent, return the first."""
    for option in choices:
        if option.lower() == given.get(name, choices[0]).lower():
            return option
    raise UsageError(f"{name} takes one of {', '.join(filter(None, choices))}")


def _sasl(given: Mapping[str, str]) -> dict[str, str]:
    mechanism = choice(given, "sasl.mechanism", ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"))
    options = _JAAS_OPTION.findall(given.get("sasl.jaas.config", ""))
    jaas = {name: re.sub(r"\\(.)", r"\1", "".join(value)) for name, *value in options}
    user, password = (given.get(f"sasl.{name}") or jaas.get(name) for name in ("username", "password"))
    if not user or not password:
        raise UsageError("SASL needs sasl.username and sasl.password, or a username and a password in sasl.jaas.config")
    return {"sasl_mechanism": mechanism, "sasl_plain_username": user, "sasl_plain_password": password}


def _tls(given: Mapping[str, str]) -> ssl.SSLContext:
    authority, certificate, key = (_path(given, name) for name in _FILES)
    with _loading(f"{authority} is not a certificate in PEM"):
        is_folder = authority is not None and authority.is_dir()
        context = (
            ssl.create_default_context(capath=authority) if is_folder else ssl.create_default_context(cafile=authority)
        )
    if certificate:
        with _loading(f"{certificate} and its key are not a pair in PEM, or ssl.key.password is wrong"):
            # With no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(certificate, key, given.get("ssl.key.password", ""))
    elif key:
        raise UsageError("ssl.key.location needs ssl.certificate.location")
    context.check_hostname = choice(given, "ssl.endpoint.identification.algorithm", ("https", "none", "")) == "https"
    if choice(given, "enable.ssl.certificate.verification", ("true", "false")) == "false":
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _path(given: Mapping[str, str], name: str) -> Path | None:
    if not given.get(name):
        return None
    path = Path(given[name]).expanduser()
    if not path.exists():
        raise UsageError(f"{path} is not found")
    return path


@contextmanager
def _loading(complaint: str) -> Iterator[None]:
    try:
        yield
    except ssl.SSLError:
        raise UsageError(f"{complaint}; a JKS or PKCS12 store must be converted to PEM") from None
    except OSError as error:
        raise UsageError(f"a certificate or key cannot be read: {error.strerror}") from None
