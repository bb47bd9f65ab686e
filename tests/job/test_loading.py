import sys

import pytest

from streambird import JobError, UsageError
from streambird.job.loading import load
from tests.cli.support import COUNTS, write_job

SECOND = '\nother = sb.Job("second")\nother.source("text", sb.Line).sum_by_key("all", values={"n": sb.Count()})'


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_a_file_or_a_module(tmp_path, job_name):
    write_job(tmp_path / f"{job_name}.py")
    assert load(f"{job_name}.py").name == load(job_name).name == load(f"{job_name}:job").name == "clicks"


def test_one_of_several_by_variable_or_by_name(tmp_path):
    write_job(tmp_path / "job.py", tables=COUNTS + SECOND)
    assert load("job.py:other").name == load("job.py:second").name == "second"
    with pytest.raises(JobError, match=r"several jobs: choose one, as in job\.py:clicks"):
        load("job.py")
    with pytest.raises(UsageError, match="did you mean 'second'"):
        load("job.py:secnd")


def test_a_file_named_like_a_library_does_not_hide_it(tmp_path):
    assert load(str(write_job(tmp_path / "wave.py", tables="import wave\nwave.open\n" + COUNTS))).name == "clicks"


@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        ("", "has no table"),
        ("del job", "defines no job"),
        ("1 / 0", r"job\.py:20: ZeroDivisionError: division by zero$"),
        ("def (", r"job\.py:20: SyntaxError: invalid syntax$"),
        ("import absent", r"job\.py:20: ModuleNotFoundError: No module named 'absent'$"),
        ("raise SystemExit(0)", r"job\.py:20: SystemExit"),
        (COUNTS.replace('"url"', '"uri"'), r"job\.py:20: table pages: .*uri.*the columns are ts, url, user, ms$"),
    ],
)
def test_a_wrong_job_names_its_line(tmp_path, last_line, message):
    write_job(tmp_path / "job.py", tables=last_line)
    with pytest.raises(JobError, match=message):
        load("job.py")


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("absent.py", "there is no job file absent.py"),
        ("jobs/", "there is no job file jobs/"),
        ("absent", "there is no job file or module absent"),
        ("", "there is no job file"),
        ("access.log", "access.log is not a job: the job comes first"),
        ("./access.log", "access.log is not a job: the job comes first"),
    ],
)
def test_an_address_that_is_no_job(tmp_path, address, message):
    (tmp_path / "access.log").write_text("1.2.3.4 - - [")
    with pytest.raises(JobError, match=message):
        load(address)
