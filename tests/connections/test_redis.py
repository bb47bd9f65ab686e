from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest

import streambird as sb
from streambird.errors import StoreError, StoreUnavailable
from streambird.job import periods
from streambird.job.loading import load
from streambird.protocol.expiry import Expiry
from streambird.store import open_store
from tests.cli.support import clicks, streambird, write_lines
from tests.connections.manual import PASSWORD, add_users
from tests.services import redis_cluster, redis_server
from tests.services.process import HOST, free_ports, wait_until
from tests.services.redis_server import tls_settings


@pytest.fixture(scope="module", params=["rediss", "rediss+cluster"])
def secure_redis(request, certificates):
    """Gives URLs of a Redis with TLS and the manual's users, none of whom may use CONFIG."""
    cluster = "cluster" in request.param
    server = redis_cluster(3, certificates) if cluster else redis_server(**tls_settings(certificates, *free_ports(1)))
    with server as started:
        nodes = started if cluster else [started]
        for node in nodes:
            add_users(node)
            node.client.execute_command("ACL", "SETUSER", "nobody", "on", f">{PASSWORD}")
            node.client.config_set("requirepass", PASSWORD)

        def url(user, password=PASSWORD, host=HOST, authority=certificates.authority):
            address = f"{user}:{quote(password, safe='')}@{host}:{nodes[0].settings['tls_port']}"
            return f"{request.param}://{address}" + (f"?ssl_ca_certs={authority}" if authority else "")

        yield url


def failure(url, status=1):
    result = streambird("stream", "job.py", "events.jsonl", "--until-caught-up", "--store", url, status=status)
    assert "s3cret" not in result.err
    return result.error


def test_the_manuals_writer_can_do_everything_and_its_reader_only_read(secure_redis):
    writer, reader = ("--store", secure_redis("writer")), ("--store", secure_redis("reader"))
    write_lines(Path("events.jsonl"), [*clicks(200), b"bad"])
    streambird("stream", "job.py", "events.jsonl", "--until-caught-up", *writer)
    write_lines(Path("events.jsonl"), clicks(300))
    assert "1 published" in streambird("backfill", "job.py", "events.jsonl", *writer).err
    assert streambird("query", "job.py", "pages", "--format", "jsonl", *reader).rows == [{"url": "/", "n": 300}]
    assert "bad" in streambird("rejects", "job.py", *reader).out
    streambird("status", "job.py", *reader)
    with sb.connect(load("job.py"), reader[1]) as client:
        assert client.get("pages", "/")["n"] == 300
    assert "ACL" in streambird("reset", "job.py", "--yes", *reader, status=1).error
    streambird("check", "job.py", *writer)
    streambird("reset", "job.py", "--yes", *writer)
    assert "not in the store yet" in streambird("check", "job.py", *writer).err


def test_the_manuals_users_can_choose_a_database(own_redis):
    add_users(own_redis)
    url = f"{quote(PASSWORD, safe='')}@{HOST}:{urlsplit(own_redis.url).port}/2"
    assert "1 published" in streambird("backfill", "job.py", "events.jsonl", "--store", f"redis://writer:{url}").err
    assert "version 1" in streambird("status", "job.py", "--store", f"redis://reader:{url}").out


def test_a_password_alone_is_the_default_user(secure_redis):
    assert "1 published" in streambird("backfill", "job.py", "events.jsonl", "--store", secure_redis("")).err


def test_a_refusal_names_its_cause(secure_redis, certificates):
    assert "refused the user name or password" in failure(secure_redis("writer", "wrong-s3cret"))
    assert "refused the user name or password" in failure(secure_redis("", ""))
    assert "ACL" in failure(secure_redis("nobody"))
    assert "not trusted" in failure(secure_redis("writer", authority=None))
    assert "not trusted" in failure(secure_redis("writer", authority=certificates.other_authority))
    assert "mismatch" in failure(secure_redis("writer", host="127.1"))  # The same address by another name.
    assert "ssl_*" in failure(secure_redis("writer", authority="job.py"))
    assert "none.pem is not found" in failure(secure_redis("writer", authority="none.pem"), status=2)
    assert "must start with rediss" in failure(secure_redis("writer").replace("rediss", "redis"), status=2)


async def test_the_client_does_not_take_a_refusal_for_an_outage(secure_redis):
    for url in (secure_redis("reader", "wrong-s3cret"), secure_redis("reader", authority=None)):
        async with sb.connect(load("job.py"), url) as client:
            with pytest.raises(StoreError) as raised:
                await client.get("pages", "/")
            assert not isinstance(raised.value, StoreUnavailable)
            assert "s3cret" not in repr([raised.value, vars(client), vars(client.shards.store)])


def test_a_client_certificate_is_sent(own_redis, certificates):
    (port,) = free_ports(1)
    own_redis.restart(**tls_settings(certificates, port) | {"tls_auth_clients": "yes"})
    url = f"rediss://{HOST}:{port}?ssl_ca_certs={certificates.authority}"
    assert f"Redis at {HOST}:{port}" in failure(url)
    streambird("backfill", "job.py", "events.jsonl", "--store", f"{url}&ssl_certfile={certificates.client}")


def test_a_server_that_quotes_the_login_does_not_leak_it(own_redis):
    own_redis.stop()
    own_redis.start(rename_command=["HELLO", "GREET"])
    assert "unknown command" in failure(f"redis://app:s3cret@{HOST}:{own_redis.port}?protocol=3")


@pytest.mark.parametrize("scheme", ["redis", "redis+cluster"])
def test_a_url_that_would_turn_replies_into_text_is_refused(scheme):
    with pytest.raises(sb.UsageError, match="decode_responses"):
        sb.connect(load("job.py"), f"{scheme}://{HOST}:{free_ports(1)[0]}?decode_responses=True")


async def test_a_worker_stops_when_redis_begins_to_evict(own_redis):
    async with sb.connect(load("job.py"), own_redis.url) as client:
        expiry, now = Expiry(client.shards), periods.now()
        await expiry.advance(now)
        own_redis.client.config_set("maxmemory-policy", "allkeys-lru")
        with pytest.raises(StoreError, match="noeviction"):
            await expiry.advance(now + 60_000)


async def test_the_manuals_writer_can_read_the_clock(secure_redis):
    store = open_store(secure_redis("writer"), "clicks", 60)
    assert periods.now() <= await store.clock() <= periods.now()
    await store.close()


def test_a_database_that_is_no_number_is_not_taken_for_the_first(own_redis):
    assert "the number of a database" in failure(f"{own_redis.url}/db2", status=2)


@pytest.mark.parametrize(
    ("setting", "said"), [("maxmemory", "it is full. Raise its maxmemory"), ("min-replicas-to-write", "fewer replicas")]
)
def test_a_redis_that_takes_no_writes_is_not_said_to_be_down(own_redis, setting, said):
    own_redis.client.config_set(setting, 1)
    error = streambird("backfill", "job.py", "events.jsonl", "--store", own_redis.url, status=1).error
    assert said in error
    assert "the store is up" not in error


def test_a_redis_that_cannot_save_says_so(own_redis):
    (own_redis.folder / "dump.rdb").mkdir()
    own_redis.client.config_set("save", "3600 1")
    own_redis.client.bgsave()
    wait_until(lambda: own_redis.client.info()["rdb_last_bgsave_status"] == "err", "the save to fail")
    assert failure(own_redis.url).endswith("it cannot save to its disk, which may be full. Its log has the reason")
