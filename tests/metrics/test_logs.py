"""With --log-format json, every line of standard error is one JSON object."""

import json
import os
import subprocess
import sys

import pytest

from tests.cli.support import COUNTS, clicks, streambird, write_job, write_lines

NOISY = """
import logging, sys, warnings
print("printed\\nin two lines", file=sys.stderr)
warnings.warn("warned")
logging.getLogger("mine").warning("forged\\n{}\\x1b[2J\\ud800")
"""


def objects(text):
    return [json.loads(line) for line in text.splitlines()]


def stream(job, *arguments):
    command = [sys.executable, "-m", "streambird", "stream", job, *arguments, "--until-caught-up"]
    environment = os.environ | {"STREAMBIRD_LOG_FORMAT": "json"}
    return subprocess.run(command, cwd=job.parent, env=environment, capture_output=True, text=True)


@pytest.mark.slow
def test_what_a_job_prints_warns_and_logs(tmp_path):
    done = stream(write_job(tmp_path / "job.py", tables=NOISY + COUNTS), write_lines(tmp_path / "a.jsonl", clicks(3)))
    lines = objects(done.stderr)
    assert done.stderr.replace("\n", "").isprintable()
    assert all({"time", "level", "message"} <= line.keys() for line in lines)
    assert [line["message"] for line in lines[:2]] == ["printed", "in two lines"]
    assert [(line["level"], line["message"]) for line in lines if line.get("logger") == "mine"] == [
        ("warning", "forged\n{}\x1b[2J\ud800")
    ]
    assert lines[-1]["message"] == "3 events committed, 0 rejected"


@pytest.mark.slow
def test_a_crash_is_one_object_with_its_traceback(tmp_path):
    breaks = "import streambird.online.daemon\nstreambird.online.daemon.stream = None\n"
    done = stream(write_job(tmp_path / "job.py", tables=breaks + COUNTS), write_lines(tmp_path / "a.jsonl", clicks(1)))
    (line,) = objects(done.stderr)
    assert (done.returncode, line["level"]) == (1, "critical")
    assert line["traceback"].startswith("Traceback")


def test_errors_and_mistakes_in_options():
    for mistake, message in [
        ([], "there is no job file none.py"),
        (["--interval", 0], "Invalid value for '--interval'"),
    ]:
        last = objects(streambird("stream", "none.py", "x", *mistake, "--log-format", "json", status=2).err)[-1]
        assert last["level"] == "error"
        assert last["message"].startswith(message)
    assert streambird("stream", "none.py", "x", status=2).error == "error: there is no job file none.py"


def test_a_backfill_logs_each_batch_as_one_object(tmp_path):
    job, events = write_job(tmp_path / "job.py"), tmp_path / "a.jsonl"
    command = "backfill", job, events, "--store", f"sqlite:///{tmp_path}/store", "--log-format", "json"
    for count, status, level, outcome in [(3, 0, "info", "published"), (2, 3, "warning", "held back")]:
        write_lines(events, clicks(count))
        (line,) = [line for line in objects(streambird(*command, status=status).err) if "batch" in line]
        assert (line["level"], line["outcome"], line["events"]) == (level, outcome, count)
