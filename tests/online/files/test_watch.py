"""A look at files that are at rest costs little however many there are, and misses no kind of change."""

import itertools
import os
from types import SimpleNamespace

import pytest

from streambird.job.loading import load
from streambird.online.files import listing as listing_module
from streambird.online.files import watch
from streambird.online.files.contents import FileContents
from streambird.online.files.listing import Listing, Stamp
from tests.cli.support import clicks, lines, write_job, write_lines
from tests.online.files.logs import append, compress


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Make a listing that is never scanned for the time alone, and whose looks are a fiftieth of a second apart."""
    ticks = itertools.count()
    monkeypatch.setattr(watch, "time", SimpleNamespace(monotonic=lambda: next(ticks) / 50))
    monkeypatch.setattr(listing_module, "_SCANNED_PER_SECOND", 1e-9)
    contents = FileContents(load(str(write_job(tmp_path / "job.py"))).sources["clicks"].decoder)

    def make(given):
        listing = Listing([str(given)], contents, follow=True)
        listing.scan()
        for file in listing.files.values():
            file.placed, file.holds = True, file.family
        return listing

    return make


@pytest.fixture
def logs(tmp_path):
    for folder in ("logs/old", "logs/empty/inner", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
    write_lines(tmp_path / "logs/old/app.log", clicks(100))
    return tmp_path / "logs"


def stamps(listing):
    return {path: file.stamp for path, file in listing.files.items()}


def new_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    write_lines(path, clicks(3, 500))


CHANGES = {
    "append": lambda logs: append(logs / "old/app.log", lines(clicks(1, 100))),
    "rotated file": lambda logs: new_file(logs / "old/app.log.2"),
    "empty folder": lambda logs: new_file(logs / "empty/app.log"),
    "inner folder": lambda logs: new_file(logs / "empty/inner/app.log"),
    "new folders": lambda logs: new_file(logs / "new/inner/app.log"),
    "truncate": lambda logs: os.truncate(logs / "old/app.log", 0),
    "rotate": lambda logs: (logs / "old/app.log").rename(logs / "old/app.log.1"),
    "delete": lambda logs: (logs / "old/app.log.1").unlink(),
    "unmount": lambda logs: logs.rename(logs.with_name("away")),
}


@pytest.mark.parametrize(
    "given", ["", "*", "*/app.log", "*/*/*.log", "**/*.log", "old/app.log", "new/*/app.log", "new"]
)
def test_a_look_finds_what_a_scan_would(follow, logs, given):
    listing = follow(logs / given)
    for name, change in CHANGES.items():
        change(logs)
        listing.look()
        assert stamps(listing) == stamps(follow(logs / given)), name


def test_a_look_follows_links(follow, logs, tmp_path):
    target = tmp_path / "elsewhere" / "app.log"
    (logs / "link.log").symlink_to(target)
    listing = follow(logs)
    new_file(target)
    assert listing.look()
    assert listing.files[logs / "link.log"].stamp == Stamp.of(target)
    new_file(target.with_name("app.log.1"))
    listing.look()
    assert stamps(listing) == stamps(follow(logs))


def test_a_new_name_is_found_though_the_folders_time_stays_the_same(follow, logs):
    listing, before = follow(logs), logs.stat()
    new_file(logs / "new.log")
    os.utime(logs, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert listing.look()
    assert logs / "new.log" in listing.files


def test_many_files_are_checked_in_turn_and_one_that_grows_needs_no_scan(follow, logs, monkeypatch):
    paths = [write_lines(logs / f"part{number}x.log", clicks(70, 100 * number)) for number in range(1000)]
    for number, path in enumerate(paths):
        os.utime(path, (number, number))
    listing, checked, stamp = follow(logs), [], watch._stamp
    monkeypatch.setattr(listing, "scan", lambda: pytest.fail("the files were scanned"))
    monkeypatch.setattr(watch, "_stamp", lambda path: checked.append(path) or stamp(path))
    assert not listing.look()
    assert len(checked) < 300
    for path in (paths[0], paths[500]):
        append(path, b"\n")
        assert any(listing.look() for _ in range(12))
        for _ in range(3):  # From now on every look covers it.
            append(path, b"\n")
            assert listing.look()
            assert listing.files[path].stamp == Stamp.of(path)


def test_a_file_that_is_compressed_during_a_scan_is_found_by_that_scan(follow, tmp_path, monkeypatch):
    plain, listdir = write_lines(tmp_path / "app.log.1", clicks(2)), os.listdir

    def overtaken(folder):
        names = listdir(folder)
        if plain.exists():
            compress(plain)
            plain.unlink()
        return names

    monkeypatch.setattr(os, "listdir", overtaken)
    listing = follow(write_lines(tmp_path / "app.log", clicks(1, 2)))
    assert sorted(path.name for path in listing.files) == ["app.log", "app.log.1.gz"]


def test_a_file_that_is_compressed_while_its_folder_is_walked_is_found_by_that_scan(follow, tmp_path, monkeypatch):
    (folder := tmp_path / "logs").mkdir()
    plain, walk = write_lines(folder / "app.log.1", clicks(2)), os.walk

    def overtaken(*arguments, **options):
        found = list(walk(*arguments, **options))
        if plain.exists():
            compress(plain)
            plain.unlink()
        return found

    monkeypatch.setattr(os, "walk", overtaken)
    assert [path.name for path in follow(folder).files] == ["app.log.1.gz"]


def test_a_missing_file_and_a_broken_link_cause_no_further_scan(follow, tmp_path):
    (tmp_path / "app.log.1").symlink_to(tmp_path / "nowhere")
    assert not follow(tmp_path / "app.log").look()
