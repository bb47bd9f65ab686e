"""Sets up logging, and defines the option that turns it to JSON."""

import logging
import sys
from types import TracebackType
from typing import Annotated, Literal

from typer import Option

from streambird.cli.messages import Handler, JsonLines


def set_up(prefix: str = "") -> None:
    logging.basicConfig(handlers=[Handler(prefix)])
    logging.getLogger("streambird").setLevel(logging.INFO)
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # It logs every retry; what matters is raised or noticed.


def use_json(**fields: object) -> None:
    """Make each further line of standard error one JSON object, which also has these fields."""
    sys.stderr = JsonLines(sys.stderr, **fields)
    sys.excepthook = _log_crash


def _log_crash(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    logging.getLogger("streambird").critical("%s: %s", kind.__name__, error, exc_info=(kind, error, trace))


def _choose(name: str) -> str:
    if name == "json":
        use_json()
    return name


LogFormat = Annotated[
    Literal["plain", "json"],
    Option(
        "--log-format",
        envvar="STREAMBIRD_LOG_FORMAT",
        callback=_choose,
        is_eager=True,  # It is read first, so a mistake in another option is reported as JSON.
        help="With json, each line of standard error is one JSON object.",
    ),
]
