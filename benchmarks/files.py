"""Writes the benchmarks' events to files."""

from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

from benchmarks.events import Events

BAD = [
    b'{"ts": 1767225660000, "url": "/cut',
    b'{"ts": 1767225660000, "url": /unquoted}',
    b'{"ts": 1767225660000, "url": "/not-utf-8-\xff"}',
    b'{"ts": "yesterday", "url": "/"}',
    b'{"ts": 1767225660000}',
]


@dataclass(frozen=True)
class Files:
    """Events in `jsonl` or `parquet` files. With `bad`, a bad line of each kind in turn follows every 99 good ones."""

    events: Events
    format: str
    count: int = 1
    bad: bool = False

    def write(self, stem: Path) -> Path:
        """Write the events, and return the file, or the folder if there are several files."""
        if self.count > 1:
            stem.mkdir()
            frame = self.events.frame().collect()
            for number in range(self.count):
                first, end = (frame.height * n // self.count for n in (number, number + 1))
                write = {"jsonl": frame[first:end].write_ndjson, "parquet": frame[first:end].write_parquet}
                write[self.format](stem / f"{number:05}.{self.format}")
            return stem
        path = stem.with_suffix(f".{self.format}")
        if self.format == "parquet":
            self.events.frame().collect().write_parquet(path)
        else:
            with path.open("wb") as file:
                file.writelines(map(_spoil, self.events.lines()) if self.bad else self.events.lines())
        return path


def _spoil(text: bytes) -> bytes:
    lines, bad = text.splitlines(), cycle(BAD)
    return b"".join(b"\n".join([*lines[at : at + 99], next(bad), b""]) for at in range(0, len(lines), 99))
