"""A log file with its writer, and what logrotate does to it."""

import gzip
import os
import shutil
from contextlib import contextmanager
from datetime import date, timedelta

from tests.cli.support import clicks, lines

SCHEMES = {
    "numbers": "{stem}{ending}.{number}",
    "numbers inside": "{stem}.{number}{ending}",
    "dates": "{stem}{ending}-{day:%Y%m%d}",
    "dates inside": "{stem}-{day:%Y-%m-%d}{ending}",
}


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def compress(path):
    packed = path.with_name(path.name + ".gz")
    packed.write_bytes(gzip.compress(path.read_bytes()))
    return packed


def marks(app):
    """Why answers are partial. Rejects are left out, since every line of a banner is one."""
    reasons = {reason for span in app.query()["coverage"] if span["partial"] for reason in span["partial"].split("; ")}
    return reasons - {"the stream rejected over 1% of the records"}


@contextmanager
def rolled_back(client, shard):
    """One shard loses what is written to it within the block."""
    pattern = f"*:{shard}}}*"
    before = {key: client.dump(key) for key in client.keys(pattern)}
    yield
    client.delete(*client.keys(pattern))
    for key, value in before.items():
        client.restore(key, 0, value)


class RotatedLog:
    """`written` counts the events. `delay` is how many rotated files stay uncompressed, or None for all."""

    def __init__(self, path, scheme="numbers", *, copy=False, delay=None, banner=(), first=0):
        self.path, self.scheme, self.copy, self.delay, self.banner = path, SCHEMES[scheme], copy, delay, list(banner)
        self.written, self.first, self.day = 0, first, date(2026, 3, 5)
        self.rotated = []  # The newest is first.
        path.write_bytes(lines(self.banner))

    def write(self, count, path=None):
        append(path or self.path, lines(clicks(count, self.first + self.written)))
        self.written += count

    def rotate(self, late=0):
        """The writer adds `late` lines to a renamed file before it opens the new one."""
        self.day += timedelta(days=1)
        for index in reversed(range(len(self.rotated) if "number" in self.scheme else 0)):
            old = self.rotated[index]
            self.rotated[index] = old.rename(self._name(index + 2, ".gz" * (old.suffix == ".gz")))
        self.rotated.insert(0, self._name(1))
        if self.copy:
            shutil.copy(self.path, self.rotated[0])
            os.truncate(self.path, 0)
        else:
            self.path.rename(self.rotated[0])
            self.path.touch()
            if late:
                self.write(late, self.rotated[0])
        append(self.path, lines(self.banner))
        if self.delay is not None and self.delay < len(self.rotated):
            plain = self.rotated[self.delay]
            self.rotated[self.delay] = compress(plain)
            shutil.copystat(plain, self.rotated[self.delay])  # As gzip does.
            plain.unlink()

    def prune(self, keep=0):
        while len(self.rotated) > keep:
            self.rotated.pop().unlink()

    def _name(self, number, codec=""):
        name = self.scheme.format(stem=self.path.stem, ending=self.path.suffix, number=number, day=self.day)
        return self.path.with_name(name + codec)
