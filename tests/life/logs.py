"""A stream from a log file that is rotated, with the log's folder for the backfills."""

import gzip
import shutil

from tests.life.life import Life, lines


class LogLife(Life):
    steps = (*Life.steps, "rotate", "copy_and_truncate", "compress", "begin_to_compress", "copy_a_file", "prune")
    steps += ("lose_the_live_file",)

    def __init__(self, random, folder, name, redis):
        super().__init__(random, folder, name, redis)
        self.logs = folder / "logs"
        self.log = self.logs / "app.log"
        self.followed = random.choice([self.log, self.logs])
        self.banner = random.choice([b"", b"#Version: 1.0\n"])

    def begin(self):
        self.logs.mkdir()
        self._open()
        self.catch_up()

    def catch_up(self):
        self.command("stream", self.followed, "--until-caught-up", "--interval", 20, asks_for=["--allow-shrink"])

    def backfill(self, *options):
        super().backfill(*options, "--max-bad", 100)

    def files(self):
        return self.logs

    def append(self):
        events = self.happen()
        with self.log.open("ab") as file:
            file.write(lines(events))
        self.events += events

    def rotate(self):
        """The log has grown since it was last read, and may be rotated more than once."""
        for _ in range(self.random.choice([1, 1, 2])):
            self.append()
            self.log.rename(self._make_room())
            self._open()

    def copy_and_truncate(self):
        self.append()
        shutil.copy(self.log, self._make_room())
        self._open()

    def compress(self):
        for path in self.begin_to_compress():
            path.unlink()

    def begin_to_compress(self):
        """Each rotated file lies beside its compressed twin."""
        plain = [path for path in self._rotated() if path.suffix != ".gz"]
        for path in plain:
            (twin := path.with_name(f"{path.name}.gz")).write_bytes(gzip.compress(path.read_bytes()))
            shutil.copystat(path, twin)  # As gzip does.
        return plain

    def copy_a_file(self):
        path = self.random.choice([self.log, *self._rotated()])
        shutil.copy(path, self.logs / f"copy-{len(self.diary)}-{path.name}")

    def prune(self):
        if rotated := self._rotated():
            for path in self.logs.glob(f"*app.log.{_number(rotated[0])}*"):
                path.unlink()

    def lose_the_live_file(self):
        """It is deleted with lines that were never read. A copy that stayed would look like its rotated form."""
        for copy in self.logs.glob("copy-*-app.log"):
            copy.unlink()
        self.append()
        self.log.unlink()
        self._open()
        self.lose(self.end)

    def _open(self):
        self.log.write_bytes(self.banner)
        self.append()

    def _rotated(self):
        """The oldest comes first."""
        return sorted(self.logs.glob("app.log.*"), key=lambda path: (-_number(path), path.name))

    def _make_room(self):
        for path in self._rotated():
            path.rename(path.with_name(path.name.replace(f".{_number(path)}", f".{_number(path) + 1}")))
        return self.logs / "app.log.1"


def _number(path):
    return int(path.name.split(".")[2])
