"""`stream --workers N`."""

import json
import os
import signal

import pytest

from tests.cli.support import COUNTS, clicks, write_lines
from tests.online.support import PATIENCE
from tests.services.process import HOST, free_ports, wait_until
from tests.services.prometheus import get, promtool, scrape

SAYS_WHO = """
import os, pathlib
pathlib.Path({folder!r}, str(os.getpid())).write_text(str(pl.thread_pool_size()))
"""


@pytest.fixture
def children(app, tmp_path):
    """Gives the ids of a command's workers. Each leaves its own in a folder when it loads the job."""
    (folder := tmp_path / "processes").mkdir()
    app.define(SAYS_WHO.format(folder=str(folder)) + COUNTS)

    def of(parent):
        return [int(path.name) for path in folder.iterdir() if int(path.name) not in (parent.pid, os.getpid())]

    return of


def total(address, name):
    return sum(value for _, value in scrape(address, f"streambird_{name}"))


def test_workers_share_a_topic_a_port_and_a_ctrl_c(app, kafka, children):
    def sharing():
        owners = [labels["worker"] for labels, _ in scrape(address, "streambird_lag_records")]
        return len(set(owners)) == len(owners) == 2 and get(address, "/readyz")[0] == 200

    topic, address = kafka.create_topic(2), f"{HOST}:{free_ports(1)[0]}"
    with app.process(kafka.url(topic), "--workers", 3, "--metrics", address, "--log-format", "json") as parent:
        wait_until(sharing, "two workers with a partition each, and an idle one that is ready", 3 * PATIENCE)
        kafka.produce(topic, [*clicks(100), b"{"])
        wait_until(lambda: total(address, "events_total") == 100, "the metric", PATIENCE)
        assert total(address, "healthy") == 3
        assert promtool("check", "metrics", text=get(address, "/metrics")[1]) == ""
        kafka.produce(topic, clicks(50))
        for process in (parent.pid, *children(parent)):  # As a terminal or systemd sends it.
            os.kill(process, signal.SIGINT)
        lines = list(map(json.loads, parent.communicate(timeout=PATIENCE)[1].splitlines()))
    assert parent.returncode == 0
    assert {line.get("worker") for line in lines} - {None}
    assert lines[-1]["message"] == f"{app.count()} events committed, 1 rejected"


def test_until_caught_up_adds_the_totals_and_divides_the_threads(app, kafka, children, tmp_path):
    topic = kafka.create_topic(4)
    kafka.produce(topic, clicks(400))
    with app.process(kafka.url(topic), "--workers", 2, "--until-caught-up") as parent:
        assert parent.communicate(timeout=3 * PATIENCE)[1].endswith("400 events committed, 0 rejected\n")
    assert (parent.returncode, app.count()) == (0, 400)
    threads = [int((tmp_path / "processes" / str(child)).read_text()) for child in children(parent)]
    assert len(threads) == 2
    assert sum(threads) <= max(2, os.cpu_count())


def test_one_workers_error_ends_all_with_its_message_and_status(app, kafka):
    topic = kafka.create_topic(2)
    kafka.produce(topic, [b"{"] * 1000, partition=0)
    with app.process(kafka.url(topic), "--workers", 2) as parent:
        errors = parent.communicate(timeout=3 * PATIENCE)[1]
    assert (parent.returncode, errors.count("error: ")) == (1, 1)
    assert "looks like a wrong schema" in errors.splitlines()[-1]


@pytest.mark.parametrize("victim", ["parent", "worker"])
def test_no_process_outlives_one_that_is_killed(app, kafka, topic, children, victim):
    with app.process(kafka.url(topic), "--workers", 2) as parent:
        wait_until(lambda: len(children(parent)) == 2, "both workers", 3 * PATIENCE)
        os.kill(parent.pid if victim == "parent" else children(parent)[0], signal.SIGKILL)
        errors = parent.communicate(timeout=2 * PATIENCE)[1]  # The pipe ends only once they all have.
    assert "Traceback" not in errors
    if victim == "worker":
        assert parent.returncode == 1
        assert errors.endswith("was killed by signal 9\n")


def test_files_are_refused(app, tmp_path):
    log = write_lines(tmp_path / "clicks.jsonl", clicks(1))
    assert "files are streamed by one worker" in app.catch_up(log, "--workers", 2, status=2).error
