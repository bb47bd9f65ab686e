"""`streambird serve` answers reads over HTTP."""

import asyncio
import logging
import os
from pathlib import Path
from typing import Annotated

from typer import Option

from streambird.cli import options as o
from streambird.cli.logs import LogFormat
from streambird.cli.signals import stop_on_signal
from streambird.errors import UsageError
from streambird.job.loading import load
from streambird.serve import server
from streambird.serve.access import checked_token
from streambird.serve.app import create_app
from streambird.serve.gauges import parse_exports
from streambird.serve.lanes import open_lanes

log = logging.getLogger(__name__)


def serve(
    address: o.JobAddress,
    store: o.StoreUrl = None,
    listen: o.Listen = None,
    token_file: Annotated[
        Path | None,
        Option(metavar="FILE", help="Holds the token that readers must send. Default: the value of STREAMBIRD_TOKEN."),
    ] = None,
    export: Annotated[
        list[str] | None,
        Option(
            metavar="TABLE[:OPTIONS]",
            envvar="STREAMBIRD_EXPORT",
            help="Put a table's top keys on /metrics, as in pages:top=10,last=1h,sort=views. It can be repeated.",
        ),
    ] = None,
    log_format: LogFormat = "plain",
) -> None:
    """The API is described at /openapi.json. SIGTERM and Ctrl-C finish the requests in hand, and exit."""
    token = read_token(token_file)
    place, job = server.Address.parse(listen or server.DEFAULT_ADDRESS, token), load(address)
    exports = parse_exports(job, export or [])

    async def work() -> None:
        stop = stop_on_signal()
        with open_lanes(job, store) as lanes, place.bind() as listener:
            log.info("serving job %s at %s", job.name, server.url_of(listener))
            await server.run(create_app(lanes, token, exports), listener, stop)

    asyncio.run(work())


def read_token(file: Path | None = None) -> str | None:
    """Return the token in the file, or without a file the one in STREAMBIRD_TOKEN, if that is set."""
    if file is None:
        text = os.environ.get("STREAMBIRD_TOKEN")
        return checked_token(text, "STREAMBIRD_TOKEN") if text else None
    try:
        return checked_token(file.read_text("utf-8-sig", "replace"), str(file))
    except OSError as error:
        raise UsageError(f"cannot read the token in {file}: {error.strerror}") from None
