"""The command line: argument parsing and printing. Data goes to standard output, and all else to standard error."""

import gc
import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from streambird.cli import answers, demo, ingest, init, upkeep
from streambird.cli.printing import Formatter, say
from streambird.errors import StreambirdError, UsageError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    answers.run,
    ingest.backfill,
    ingest.stream,
    answers.query,
    upkeep.status,
    upkeep.rejects,
    upkeep.check,
    upkeep.reset,
    ingest.replay,
    init.init,
    demo.demo,
):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"streambird {version('streambird')}")
        raise typer.Exit


@app.callback()
def _about(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Count things from files and Kafka with one job.

    Exit status: 0 done, 1 failed, 2 wrong usage or job, 3 a batch was held back.
    """


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Data is UTF-8 in any locale, as it is in files.
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("streambird").setLevel(logging.INFO)
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # It logs every retry; what matters is raised or noticed.
    sys.setswitchinterval(0.0005)  # Columnar calls take the GIL back often, and each time would wait 5 ms for it.
    gc.freeze()  # What has been imported stays, so the collector need not walk it again and again.
    sys.exit(execute(sys.argv[1:]))


def execute(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    try:
        app(arguments, prog_name="streambird")
    except SystemExit as ended:
        return int(ended.code or 0)
    except StreambirdError as error:
        say(f"error: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        say(f"error: {error}")
        return 1
    return 0
