"""Avro messages, and the registry that knows their schemas."""

import pickle
import threading
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest

import streambird as sb
from streambird.errors import RegistryUnavailable
from streambird.formats import ROW, TIME, Decoder, Registry
from tests.formats.support import bare, check_mangling, decode, logical, record
from tests.services.certificates import Certificates
from tests.services.process import HOST, free_ports, wait_until
from tests.services.registry_server import registry_server

NOW = datetime(2026, 1, 1, tzinfo=UTC)
OLD = record("Hit", n="int", page="string")
NEW = record(
    "Hit",
    n="long",
    url={"type": "string", "default": "?", "aliases": ["page"]},
    user={"type": ["string", "null"], "default": "nobody"},
)
ORDER = record(
    "Order",
    ts=logical("long", "timestamp-millis"),
    id=logical("string", "uuid"),
    price=logical("bytes", "decimal", precision=9, scale=2),
    state={"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]},
    tags={"type": "map", "values": "double"},
    items={"type": "array", "items": record("Item", sku=["null", "string"])},
)
AN_ORDER = bare(
    ORDER, ts=NOW, id=UUID(int=1), price=Decimal("9.95"), state="PAID", tags={"a": 1.5}, items=[{"sku": "é"}]
)


@dataclass
class Hit:
    n: int
    url: str | None
    user: str | None


@dataclass
class Item:
    sku: str | None


@dataclass
class Order:
    ts: datetime
    id: str
    price: Decimal
    state: str
    tags: dict[str, float]
    items: list[Item]


@pytest.fixture
def server():
    with registry_server() as server:
        yield server


def hits(url, schema=None, **options):
    return Decoder(Hit, format=sb.Avro(schema)).using(Registry(url, **options))


def rows(decoded):
    return decoded.events.drop(ROW, TIME).rows()


def test_logical_and_nested_types():
    assert rows(decode(Decoder(Order, format=sb.Avro(ORDER)), [AN_ORDER])) == [
        (NOW, str(UUID(int=1)), Decimal("9.95"), "PAID", [{"key": "a", "value": 1.5}], [{"sku": "é"}])
    ]


@pytest.mark.parametrize("item", ["null", "Unit", record("Empty")], ids=["nulls", "by name", "empty records"])
@pytest.mark.parametrize("wanted", [None, record("Hit", n="int")], ids=["read", "skipped"])
def test_a_forged_count_of_items_that_take_no_bytes_is_a_reject(server, item, wanted):
    schema = record("Hit", unit=record("Unit", none="null"), items={"type": "array", "items": item}, n="int")
    frame = server.register(schema)
    values = [frame + bare(record("Count", n="long"), n=count) + b"\0\2" for count in (3, 10**6, 1000)]
    decoded = decode(hits(server.url, wanted), values)
    assert (decoded.events["n"].to_list(), decoded.rejects[ROW].to_list()) == ([1, 1], [1])
    assert "over 1,000 items" in decoded.rejects["reason"].item()


def test_bytes_that_look_blank_are_a_record():
    assert rows(decode(Decoder(Hit, format=sb.Avro(record("Hit", n="int"))), [b" ", None])) == [(16, None, None)]


@pytest.mark.parametrize(("schema", "first"), [(None, (1, None, None)), (NEW, (1, "/a", "nobody"))])
def test_old_and_new_schemas_in_one_topic(server, schema, first):
    values = [
        server.register(OLD) + bare(OLD, n=1, page="/a"),
        server.register(NEW) + bare(NEW, n=2, url="/b", user=None),
    ]
    decoder = hits(server.url, schema)
    assert rows(decode(decoder, values * 2)) == rows(decode(decoder, values)) * 2 == [first, (2, "/b", None)] * 2
    assert server.requests == 2


@pytest.mark.parametrize("resolved", [False, True])
def test_a_schema_that_refers_to_another(server, resolved):
    item = ORDER["fields"][-1]["type"]["items"]
    server.register(item, "shop/item")
    referring = ORDER | {
        "fields": [*ORDER["fields"][:-1], {"name": "items", "type": {"type": "array", "items": "Item"}}]
    }
    frame = server.register(referring, references=[{"name": "Item", "subject": "shop/item", "version": 1}])
    decoder = Decoder(Order, format=sb.Avro(ORDER if resolved else None)).using(Registry(server.url))
    assert decode(decoder, [frame + AN_ORDER]).events["items"].to_list() == [[{"sku": "é"}]]


def test_wrong_frames_are_rejects(server):
    body, other = bare(OLD, n=1, page="/"), server.register({}, schemaType="JSON")
    frame = server.register(OLD)
    decoded = decode(hits(server.url), [b"{}", b"\0\0\0\0\x63" + body, other + body, frame + body + b"x", frame + body])
    assert decoded.events[ROW].to_list() == [4]
    for reason, words in zip(decoded.rejects["reason"], ["zero byte", "schema 99", "schema 1", "left"], strict=True):
        assert words in reason


def test_a_deep_record_is_a_reject():
    chain = record("Hit", n="int", next=["null", "Hit"])
    decoded = decode(Decoder(Hit, format=sb.Avro(chain)), [b"\2\2" * 500_000 + b"\2\0", b"\2\2\2\0"])
    assert (decoded.rejects[ROW].to_list(), decoded.events[ROW].to_list()) == ([0], [1])


@pytest.mark.parametrize(
    "outage", [(500, '{"error_code": 50001}'), (429, ""), (404, "<html>"), (200, "<html>"), (401, "")]
)
def test_a_registry_that_is_away_makes_no_reject(server, outage):
    decoder, first, second = hits(server.url), *(server.register(OLD) + bare(OLD, n=n, page="") for n in (1, 2))
    decode(decoder, [first])
    server.outage = outage
    assert decode(decoder, [first]).events.height == 1
    with pytest.raises(RegistryUnavailable):
        decode(decoder, [first, second])
    server.outage = None
    assert decode(decoder, [first, second]).events["n"].to_list() == [1, 2]


def test_a_retrying_client_waits_for_the_registry(server):
    message, server.outage = server.register(OLD) + bare(OLD, n=1, page=""), (503, "")

    def recover():
        wait_until(lambda: server.requests > 1, "a second try")
        server.outage = None

    threading.Thread(target=recover).start()
    assert decode(pickle.loads(pickle.dumps(hits(server.url, retry_seconds=60))), [message]).events.height == 1


def test_a_password_and_a_private_authority(tmp_path):
    certificates = Certificates(tmp_path)
    with registry_server(certificates.server, "ann:s3cret/@") as server:
        values = [server.register(OLD) + bare(OLD, n=1, page="")]
        right, wrong = (server.url.replace("//", f"//ann:{password}@") for password in ("s3cret%2F%40", "s3cret"))
        decoder = hits(right, ca=certificates.authority)
        assert decode(decoder, values).events.height == 1
        assert decoder.describe() == Decoder(Hit, format=sb.Avro()).describe()
        for url, ca, words in [(wrong, certificates.authority, "401"), (right, certificates.other_authority, "trust")]:
            with pytest.raises(sb.InputError, match=words) as raised:
                decode(hits(url, ca=ca), values)
            assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    "url", ["ann:s3cret@{}", "http://ann:s3cret/x@{}", "http://ann:1#s3cret@{}", "http://ann:s3cret@{}"]
)
def test_no_error_shows_the_password(url):
    with pytest.raises(sb.StreambirdError) as raised:
        Registry(url.format(f"{HOST}:{free_ports(1)[0]}")).schemas(1)
    assert "s3cret" not in str(raised.value)


def test_with_no_schema_and_no_registry_the_option_is_named():
    with pytest.raises(sb.UsageError, match="--schema-registry"):
        decode(Decoder(Hit, format=sb.Avro()), [b"\0\0\0\0\1\2"])


@pytest.mark.parametrize("schema", ["hit.avsc", {"type": "record"}, '"string"'])
def test_a_wrong_schema(schema):
    with pytest.raises(sb.JobError, match="Avro takes"):
        sb.Avro(schema)


def test_mangled_messages(server):
    check_mangling(Decoder(Order, time="ts", format=sb.Avro(ORDER)), AN_ORDER)
    framed = Decoder(Order, time="ts", format=sb.Avro()).using(Registry(server.url))
    check_mangling(framed, server.register(ORDER) + AN_ORDER)
