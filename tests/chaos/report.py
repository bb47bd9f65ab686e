"""What the two commands share: a scratch folder, and tables in Markdown."""

import shutil
import signal
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def scratch():
    """A folder that is kept only if the run fails. Within the block, SIGTERM stops the servers as Ctrl-C does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="streambird-chaos-"))
    try:
        yield folder
    except BaseException:
        print(f"FAILED. The logs and the events are in {folder}", file=sys.stderr)
        raise
    shutil.rmtree(folder)


def table(header, rows):
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{cell:,}" if isinstance(cell, int) else cell for cell in row), "|")
