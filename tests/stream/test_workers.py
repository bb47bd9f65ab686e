"""Workers come, go, crash and lose their store, and each event still counts once."""

import signal
from urllib.request import urlopen

import pytest
from prometheus_client import REGISTRY

from tests.cli.support import COUNTS, click, clicks
from tests.services.process import HOST, free_ports, wait_until
from tests.stream.proxy import losing_reply
from tests.stream.support import PATIENCE, Deployment


def metric(name, app, **labels):
    return REGISTRY.get_sample_value(name, {"job_name": app.name, **labels})


def test_sigkill_in_the_midst_of_commits_loses_and_repeats_nothing(app, kafka):
    topic = kafka.create_topic(2)
    for turn in range(3):
        # A new group does not wait for the dead worker's session to run out.
        with app.process(kafka.url(topic), "--interval", 1, "--group", f"{app.name}-{turn}"):
            kafka.produce(topic, clicks(50))
            app.wait_for(turn * 300 + 50)
            kafka.produce(topic, clicks(250))
    kafka.produce(topic, clicks(100))
    app.catch_up(kafka.url(topic))
    assert app.count() == 1000


def test_metrics_are_served_and_sigterm_is_a_clean_exit(app, kafka, topic):
    kafka.produce(topic, clicks(3))
    address = f"{HOST}:{free_ports(1)[0]}"
    with app.process(kafka.url(topic), "--metrics", address) as process:
        app.wait_for(3)
        line = f'streambird_events_total{{job_name="{app.name}",source="clicks"}} 3.0'.encode()
        wait_until(lambda: line in urlopen(f"http://{address}/metrics").read(), "the metric", PATIENCE)
        kafka.produce(topic, clicks(2))
        process.terminate()
        assert process.wait(PATIENCE) == 0
        assert process.stderr.read().endswith(f"{app.count()} events committed, 0 rejected\n")
    app.catch_up(kafka.url(topic))
    assert app.count() == 5


def test_workers_join_and_leave_a_group(app, kafka):
    topic = kafka.create_topic(4)
    kafka.produce(topic, clicks(200))
    with app.worker(kafka.url(topic), interval=2) as first:
        first.wait_for_partitions(topic, 4)
        with app.worker(kafka.url(topic)) as second:
            second.wait_for_partitions(topic, 2)
            kafka.produce(topic, clicks(100))
            first.stop.set()
            kafka.produce(topic, clicks(100))
            app.wait_for(400)
    assert app.count() == 400
    assert second.done.result().events > 0


def test_a_stopped_worker_resumes_after_another_took_over(app, kafka, topic):
    with app.process(kafka.url(topic), "--interval", 1000) as zombie:
        kafka.produce(topic, clicks(1))
        app.wait_for(1)
        kafka.produce(topic, clicks(9))
        zombie.send_signal(signal.SIGSTOP)
        kafka.produce(topic, clicks(5))
        app.catch_up(kafka.url(topic))
        assert app.count() == 15
        zombie.send_signal(signal.SIGCONT)
        kafka.produce(topic, clicks(1))
        app.wait_for(16)
        zombie.terminate()
        assert zombie.wait(PATIENCE) == 0
    assert app.count() == 16


def test_a_revoked_partition_loses_its_lag_gauge(app, kafka):
    def gauges():
        lags = (metric("streambird_lag_records", app, source="clicks", partition=f"{topic}/{n}") for n in range(2))
        return [lag for lag in lags if lag is not None]

    topic = kafka.create_topic(2)
    kafka.produce(topic, clicks(2))
    with app.worker(kafka.url(topic)):
        wait_until(lambda: len(gauges()) == 2, "both gauges", PATIENCE)
        with app.worker(kafka.url(topic)):
            wait_until(lambda: len(gauges()) == 1, "one gauge to go", PATIENCE)
            assert gauges() == [0]


@pytest.mark.parametrize("fault", ["away", "full"])
def test_the_worker_waits_for_redis(tmp_path, job_name, own_redis, kafka, topic, fault):
    app = Deployment(tmp_path, job_name, own_redis.url)
    kafka.produce(topic, clicks(4))
    with app.worker(kafka.url(topic)):
        app.wait_for(4)
        own_redis.client.save()
        if fault == "away":
            own_redis.stop()
        else:
            own_redis.client.config_set("maxmemory", 1)
        kafka.produce(topic, clicks(5))
        wait_until(lambda: metric("streambird_store_retries_total", app), "a retry", PATIENCE)
        if fault == "away":
            own_redis.start()
        else:
            own_redis.client.config_set("maxmemory", 0)
        app.wait_for(9)


def test_a_commit_whose_reply_is_lost_counts_once(tmp_path, job_name, own_redis, kafka, topic):
    kafka.produce(topic, [click(url="/only-in-the-commit")] * 10)
    with losing_reply(own_redis.port, b"/only-in-the-commit") as (port, lost):
        app = Deployment(tmp_path, job_name, f"redis://{HOST}:{port}")
        app.catch_up(kafka.url(topic))
        assert lost.is_set()
        assert app.count() == 10


def test_a_wipe_under_an_idle_worker_heals(tmp_path, job_name, own_redis, kafka, topic):
    app = Deployment(tmp_path, job_name, own_redis.url)
    kafka.produce(topic, clicks(10))
    with app.worker(kafka.url(topic)):
        app.wait_for(10)
        own_redis.client.flushall()
        app.wait_for(10)
        own_redis.client.flushall()
        kafka.produce(topic, clicks(5))
        app.wait_for(15)


def test_a_wipe_does_not_move_the_start(tmp_path, job_name, own_redis, kafka, topic):
    app = Deployment(tmp_path, job_name, own_redis.url)
    kafka.produce(topic, clicks(10))
    with app.worker(kafka.url(topic), start="latest"):
        wait_until(lambda: app.status()["partitions"], "the start", PATIENCE)
        kafka.produce(topic, clicks(2))
        app.wait_for(2)
        own_redis.client.flushall()
        app.wait_for(2)


def test_a_quiet_topic_shows_its_last_event(app, kafka):
    topic = kafka.create_topic(2)
    with app.worker(kafka.url(topic), interval=0.25):
        kafka.produce(topic, clicks(3), partition=0)
        app.wait_for(3)


def test_a_newer_job_stops_the_workers_of_the_older(app, kafka, topic):
    kafka.produce(topic, clicks(2))
    with app.worker(kafka.url(topic)) as old:
        app.wait_for(2)
        app.define("clicks = clicks.filter(pl.col('url') != '/health')\n" + COUNTS)
        app.catch_up(kafka.url(topic), "--group", f"{app.name}-new")
        assert "a newer version" in str(old.failure())
    app.define()
    assert "--revert" in app.catch_up(kafka.url(topic), status=2).error
    app.catch_up(kafka.url(topic), "--revert")
    assert app.count() == 2


def test_a_reset_leaves_a_job_with_a_longer_name_alone(app, kafka, topic, tmp_path):
    other = Deployment(tmp_path, app.name + "2", app.store)
    kafka.produce(topic, clicks(3))
    app.catch_up(kafka.url(topic))
    other.catch_up(kafka.url(topic))
    app.command("reset", "--yes")
    assert (app.count(), other.count()) == (0, 3)
    app.catch_up(kafka.url(topic))
    assert app.count() == 3


def test_expired_buckets_go_and_offsets_stay(app, kafka, topic, monkeypatch):
    app.define(COUNTS.replace("every=", 'keep="2d", every='))
    kafka.produce(topic, clicks(3))
    with monkeypatch.context() as patch:
        patch.setattr("streambird.job.periods.now", lambda: 1_767_312_000_000)  # The day after the clicks.
        app.catch_up(kafka.url(topic))
        assert app.count() == 3
    app.catch_up(kafka.url(topic))
    answer = app.query("--from", "2026-01-01", "--to", "2026-01-02")
    assert (answer["rows"], [span["layer"] for span in answer["coverage"]]) == ([], ["expired"])
    assert app.status()["partitions"][0]["offset"] == 3
