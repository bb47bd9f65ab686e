"""Makes a first connection to Kafka only to say what is wrong, as aiokafka's clients have one error for all causes."""

import asyncio
import ssl
from collections.abc import Mapping, Sequence
from typing import Any

from aiokafka import errors
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from streambird.errors import InputError

_TIMEOUT_SECONDS = 5.0
_ADVICE = "check security.protocol in --kafka-config"

Address = tuple[str, int]


async def check_connection(brokers: str, settings: Mapping[str, Any]) -> None:
    """Check that one of the brokers accepts a connection, and then that one of those that it advertises does."""
    given = [(host, port) for host, port, _ in collect_hosts(brokers, randomize=False)]
    advertised = await _ask_any(given, brokers, settings)
    if advertised and not set(advertised) <= set(given):
        listed = ",".join(f"{host}:{port}" for host, port in advertised)
        await _ask_any(advertised, f"{listed} (advertised by {brokers})", settings)


async def _ask_any(addresses: Sequence[Address], place: str, settings: Mapping[str, Any]) -> list[Address]:
    """Return the brokers advertised by the first address that answers, or raise an InputError with the cause."""
    attempts, failures = [asyncio.create_task(_ask(address, settings)) for address in addresses], []
    try:
        for attempt in asyncio.as_completed(attempts):
            try:
                return await attempt
            except (errors.KafkaError, OSError, ValueError) as error:
                failures.append(error)
    finally:
        for task in attempts:
            task.cancel()
        await asyncio.gather(*attempts, return_exceptions=True)
    reason = next(filter(None, (_explain(error, settings) for error in failures)), None)
    unreachable = f"cannot reach Kafka at {place}: check the address, and that it is running"
    raise InputError(f"Kafka at {place} {reason}" if reason else unreachable)


async def _ask(address: Address, settings: Mapping[str, Any]) -> list[Address]:
    login = {name: value for name, value in settings.items() if name.startswith(("security", "ssl", "sasl", "client"))}
    async with asyncio.timeout(_TIMEOUT_SECONDS):
        connection = await create_conn(*address, **login)
        try:
            metadata = await connection.send(MetadataRequest([]))
        finally:
            connection.close()
    return [(host, port) for _, host, port, *_ in metadata.brokers]


def _explain(error: Exception, settings: Mapping[str, Any]) -> str | None:
    """Return why the broker refused the connection, with advice; or None if nothing answered."""
    match error if error.__cause__ is None or isinstance(error, OSError) else error.__cause__:
        case errors.SaslAuthenticationFailed():
            return f"refused the user name or password for {settings['sasl_mechanism']}"
        case errors.UnsupportedSaslMechanismError():
            return f"does not offer {settings['sasl_mechanism']}: check sasl.mechanism"
        case errors.IllegalSaslStateError():
            return f"does not use SASL on this port: {_ADVICE}"
        case ssl.SSLCertVerificationError(verify_message=why):
            return f"has a certificate that is not trusted ({why.rstrip('.')}): check the host name and ssl.ca.location"
        case ssl.SSLError(reason=why):
            return f"refused TLS ({why}): {_ADVICE}, and ssl.certificate.location if it wants a client's certificate"
        case ConnectionResetError() | BrokenPipeError() | EOFError() | errors.KafkaConnectionError():
            return f"closed the connection: {_ADVICE}, and ssl.certificate.location if it wants a client's certificate"
        case OSError():
            return None
    return f"failed the handshake ({type(error).__name__}): {_ADVICE}"
