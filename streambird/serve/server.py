"""Binds the address on which the application listens, and runs it with uvicorn."""

import asyncio
import contextlib
import socket
from typing import NamedTuple

import uvicorn
from starlette.types import ASGIApp

from streambird.errors import StreambirdError, UsageError
from streambird.metrics.address import host_and_port
from streambird.serve.access import is_loopback

DEFAULT_ADDRESS = "127.0.0.1:8000"
_GRACE_SECONDS = 10
_MAX_HEAD_BYTES = 256 * 2**10  # A request's line and headers can be long, since a cursor holds a key.


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str, token: str | None) -> "Address":
        """Parse the value of `--listen`. Refuse any host but loopback unless there is a token."""
        host, port = host_and_port(text, "--listen")
        if not token and not is_loopback(host):
            raise UsageError(
                f"{host} is not a loopback address, so others could read the store: "
                "set STREAMBIRD_TOKEN or give --token-file"
            )
        return cls(host, port)

    def bind(self) -> socket.socket:
        try:
            listener = socket.create_server(self, family=socket.AF_INET6 if ":" in self.host else socket.AF_INET)
        except OSError as error:
            cause = (error.strerror or str(error)).partition(" (while")[0]
            raise StreambirdError(f"cannot listen on {self}: {cause}") from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets of its own.
        return listener

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def url_of(listener: socket.socket) -> str:
    return f"http://{Address(*listener.getsockname()[:2])}/"


class _ServerWithoutSignals(uvicorn.Server):
    """A server that leaves signals to its caller.

    Uvicorn would raise a signal again once it has shut down, and so end the process as killed.
    """

    capture_signals = contextlib.nullcontext  # type: ignore[assignment]


async def run(app: ASGIApp, listener: socket.socket, stop: asyncio.Event) -> None:
    """Serve until `stop` is set, and then finish the requests in hand."""
    config = uvicorn.Config(
        app,
        http="h11",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,  # A URL holds keys, which are users' data.
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
        h11_max_incomplete_event_size=_MAX_HEAD_BYTES,
    )
    server, stopping = _ServerWithoutSignals(config), asyncio.create_task(stop.wait())
    stopping.add_done_callback(lambda _: setattr(server, "should_exit", True))
    try:
        await server.serve([listener])
    finally:
        stopping.cancel()
