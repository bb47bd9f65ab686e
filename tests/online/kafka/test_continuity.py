"""Where a job begins in a topic, and what it does when the topic is not as it left it."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from aiokafka import AIOKafkaProducer

from tests.cli.support import click, clicks, streambird, write_lines
from tests.services.process import HOST, free_ports


def doubts(app):
    return {span["partial"] for span in app.query()["coverage"]} - {None}


def test_restarts_with_no_new_input_change_nothing(app, kafka, topic):
    kafka.produce(topic, clicks(5))
    app.catch_up(kafka.url(topic))
    for _ in range(3):
        assert "0 events committed" in app.catch_up(kafka.url(topic)).err
    assert app.count() == 5


def test_an_empty_topic_is_caught_up(app, kafka, topic):
    app.catch_up(kafka.url(topic))
    answer = app.query()
    assert (answer["rows"], answer["coverage"]) == ([], [])


def test_start_latest_matters_only_once_and_shows_in_the_coverage(app, kafka, topic):
    kafka.produce(topic, clicks(3))
    app.catch_up(kafka.url(topic), "--start", "latest")
    kafka.produce(topic, clicks(2))
    app.catch_up(kafka.url(topic), "--start", "latest")
    app.catch_up(kafka.url(topic), "--start", "earliest")
    assert (app.count(), doubts(app)) == (2, {"the stream began later"})


def test_start_at_a_time_leaves_later_days_whole(app, kafka, topic):
    async def produce():
        async with AIOKafkaProducer(bootstrap_servers=kafka.address) as producer:
            for day in range(4):
                at = datetime(2026, 1, 1, 12, tzinfo=UTC) + timedelta(day)
                await producer.send_and_wait(topic, click(at.isoformat()), timestamp_ms=int(at.timestamp() * 1000))

    asyncio.run(produce())
    app.catch_up(kafka.url(topic), "--start", "2026-01-02T06:00")
    assert app.count() == 3
    spans = [(span["from"][:10], span["partial"]) for span in app.query("--from", "2026-01-02")["coverage"]]
    assert spans == [("2026-01-02", "the stream began later"), ("2026-01-03", None)]


def test_offsets_lost_to_retention_are_named_and_a_backfill_mends_them(app, kafka, topic, tmp_path):
    events = [click(f"2026-01-01T10:{minute:02}:00Z") for minute in range(30)]
    kafka.produce(topic, events[:10])
    app.catch_up(kafka.url(topic))
    kafka.produce(topic, events[10:])
    kafka.delete_records(topic, 0, before=20)
    error = app.catch_up(kafka.url(topic), status=1).error
    assert f"10 offsets of {topic}/0 (10 to 19)" in error
    assert "--accept-loss" in error
    app.catch_up(kafka.url(topic), "--accept-loss")
    assert (app.count(), doubts(app)) == (20, {"the stream skipped lost offsets"})
    app.command("backfill", write_lines(tmp_path / "all.jsonl", events))
    assert app.count() == 30
    assert not any("lost offsets" in doubt for doubt in doubts(app))


@pytest.mark.parametrize("count", [4, 10, 15])
def test_a_recreated_topic_is_refused(app, kafka, topic, count):
    kafka.produce(topic, clicks(10))
    app.catch_up(kafka.url(topic))
    kafka.recreate(topic)
    kafka.produce(topic, clicks(count, first=100))
    assert "created again" in app.catch_up(kafka.url(topic), status=1).error
    assert app.count() == 10
    app.catch_up(kafka.url(topic), "--accept-loss")
    assert (app.count(), doubts(app)) == (10 + count, {"the log was replaced"})


def test_a_topic_recreated_under_a_live_worker_is_refused(app, kafka, topic):
    kafka.produce(topic, clicks(10))
    with app.worker(kafka.url(topic)) as worker:
        app.wait_for(10)
        kafka.recreate(topic)
        kafka.produce(topic, clicks(15, first=100))
        assert "created again" in str(worker.failure())
    assert app.count() == 10


def test_partitions_added_to_a_live_topic_count_from_their_start(app, kafka, topic):
    app.catch_up(kafka.url(topic), "--start", "latest")
    with app.worker(kafka.url(topic)) as worker:
        worker.wait_for_partitions(topic, 1)
        kafka.add_partitions(topic, 3)
        kafka.produce(topic, clicks(9))
        app.wait_for(9)


def test_a_missing_topic_is_one_line(app, kafka, topic):
    result = app.catch_up(kafka.url(topic + "x"), status=1)
    assert result.err == result.error + "\n"
    assert f"no topic is named '{topic}x': did you mean '{topic}'?" in result.error
    assert "never seen" in app.command("status", status=1).error


def test_an_unreachable_broker_is_one_line(app, tmp_path):
    address = f"{HOST}:{free_ports(1)[0]}"
    events = write_lines(tmp_path / "events.jsonl", clicks(1))
    for result in (
        app.catch_up(f"kafka://{address}/topic", status=1),
        streambird("replay", events, f"kafka://{address}/topic", status=1),
        streambird("replay", events, f"kafka://{address}/topic", "--partitions", 2, status=1),
    ):
        assert result.err == f"error: cannot reach Kafka at {address}: check the address, and that it is running\n"
