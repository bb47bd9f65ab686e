"""What the commands say on standard error: progress, rejects and coverage."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import DownloadColumn, Progress
from rich.table import Table
from rich.text import Text

from streambird.batch.mapreduce import File, Settings
from streambird.cli.messages import say
from streambird.cli.printing import cell
from streambird.formats import size_of

_REJECTS_SHOWN = 20


def show(rows: Sequence[Mapping[str, Any]], *, title: str | None = None, stderr: bool = False) -> None:
    """A short table for people."""
    if rows:
        table = Table(*rows[0], box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for column in table.columns:
            column.overflow = "fold"
        for row in rows:
            table.add_row(*(Text("" if value is None else cell(value)) for value in row.values()))
        console = Console(stderr=stderr)
        console.width = console.width if console.is_terminal else 400
        console.print(*([Text(title)] if title else []), table)


@contextmanager
def reading(files: Sequence[File], max_bad: float | int, workers: int | None) -> Iterator[Settings]:
    """Shows a progress bar on a terminal, and afterwards the rejects, even if there were too many."""
    console = Console(stderr=True)
    bar = Progress(
        *Progress.get_default_columns(),
        DownloadColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    task = bar.add_task("reading", total=None)

    def expect(upcoming: Sequence[File]) -> None:
        bar.reset(task, total=sum(size_of(file.path) for file in upcoming) or None)

    settings = Settings(max_bad, workers, lambda size: bar.advance(task, size), expect)
    expect(files)
    try:
        with bar:
            yield settings
    finally:
        tally = settings.tally
        for reject in tally.rejects[:_REJECTS_SHOWN]:
            say(f"rejected {reject.place}: {reject.reason}")
        more = f" (the first {_REJECTS_SHOWN} are shown)" if tally.rejected > _REJECTS_SHOWN else ""
        if tally.records:
            say(f"{tally.records:,} records read, {tally.rejected:,} rejected{more}")
