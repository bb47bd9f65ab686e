"""Stale files are removed from the cache of compiled code, and all others stay."""

import os
import time
from pathlib import Path

import pytest

from streambird.kernels.cache import cached

JSON, TIMES = "streambird.kernels.json", "streambird.kernels.times"
CURRENT, OTHER = "a" * 16, "b" * 16


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "streambird").mkdir()
    return tmp_path / "streambird"


def load(module=JSON, build=CURRENT):
    assert cached(module, build, str.encode) == module.encode()


def age(path, days, *, read_days_ago=None):
    if not path.exists():
        path.touch(0o600)
    times = (time.time() - 86_400 * ago for ago in (read_days_ago or days, days))
    os.utime(path, tuple(times), follow_symlinks=False)
    return path


@pytest.mark.parametrize(("days", "stays"), [(29, True), (31, False)])
def test_another_build_is_removed_after_thirty_days_without_use(folder, days, stays):
    load()
    other = age(folder / f"{JSON}-{OTHER}.o", days)
    load()
    assert other.exists() == stays


def test_a_build_stays_whole_while_any_of_its_files_is_used(folder):
    load(JSON, OTHER)
    used, idle = age(folder / f"{JSON}-{OTHER}.o", 90), age(folder / f"{TIMES}-{OTHER}.o", 90)
    load(JSON, OTHER)
    assert time.time() - used.stat().st_mtime < 86_400
    load()
    assert used.exists() and idle.exists()


def test_a_file_that_was_only_read_counts_as_used(folder):
    other = age(folder / f"{JSON}-{OTHER}.o", 90, read_days_ago=2)
    load()
    assert other.exists()


def test_what_is_not_our_file_stays_however_old(folder, tmp_path):
    (folder / f"{TIMES}-{OTHER}.o").symlink_to(age(tmp_path / "target", 90))
    (folder / f"{JSON}-{OTHER}.o").mkdir()
    names = [f"{TIMES}-{OTHER}.o", f"{JSON}-{OTHER}.o", f"{JSON}-{OTHER}.o.bak", f"mine-{OTHER}.o", "tmpabcd1234"]
    kept = [age(folder / name, 90) for name in names]
    load()
    assert all(path.exists() for path in kept)


def test_the_files_of_another_user_stay(folder, monkeypatch):
    other = age(folder / f"{JSON}-{OTHER}.o", 90)
    monkeypatch.setattr(os, "geteuid", lambda: other.stat().st_uid + 1)
    load()
    assert other.exists()


def test_the_temporary_file_of_a_killed_process_is_removed_after_a_day(folder, monkeypatch):
    def die(*_):
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "replace", die)
        load()
    (temporary,) = folder.iterdir()
    load()
    assert temporary.exists()  # Its writer may still be at work.
    age(temporary, 2)
    load()
    assert [path.name for path in folder.iterdir()] == [f"{JSON}-{CURRENT}.o"]
