"""Top keys on /metrics."""

import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from streambird.errors import UsageError
from streambird.job.loading import load
from streambird.serve.gauges import parse_exports
from tests.serve.support import MARKUP, Shop, sale
from tests.services.process import program

pytestmark = pytest.mark.slow


def samples(http, name):
    families = text_string_to_metric_families(http.get("/metrics").raise_for_status().text)
    return [(sample.labels, sample.value) for family in families for sample in family.samples if sample.name == name]


def test_the_top_keys(shop):
    with shop.served(exports=["items:top=2,last=100y,value=paid,value=ms.p99,sort=n", "tills"]) as http:
        values, partial = samples(http, "streambird_top_value"), samples(http, "streambird_top_partial")
    assert values[0][0] == {"job_name": "shop", "table": "items", "last": "100y", "key_item": "tea", "value": "paid"}
    assert {(labels["key_item"], labels["value"]): value for labels, value in values} == pytest.approx(
        {("tea", "paid"): 17.5, ("tea", "ms.p99"): 10, (MARKUP, "paid"): 5, (MARKUP, "ms.p99"): 10}, rel=0.01
    )
    assert [(labels["table"], labels["last"], value) for labels, value in partial] == [
        ("items", "100y", 1),
        ("tills", "1h", 0),
    ]


def test_odd_keys_stay_text_and_apart(tmp_path):
    keys = [None, "", "null", 'a"} 1\nforged{b="\\', "x" * 300 + "1", "x" * 300 + "2"]
    shop = Shop.make(tmp_path).stream(tmp_path / "log.jsonl", [sale("01T10:00", key) for key in keys])
    with shop.served(exports=["tills:last=100y,group=item"]) as http:
        found = {
            (labels.get("key_item", ""), labels.get("null")) for labels, _ in samples(http, "streambird_top_value")
        }
    assert len(found) == len(keys)
    assert found >= {("", "item"), ("", None), ("null", None), (keys[3], None)}
    assert max(len(text) for text, _ in found) < 220


def test_requests_are_timed_under_few_labels(shop):
    with shop.served() as http:
        for path in ("/api/tables/items/rows", "/api/tables/tills/rows", "/a", "/b"):
            http.get(path)
        counts = samples(http, "streambird_http_request_seconds_count")
    assert {(labels["handler"], labels["code"]): n for labels, n in counts} == {("rows", "200"): 2, ("other", "404"): 2}


@pytest.mark.services
def test_promtool_finds_nothing(shop):
    with shop.served(exports=["items:last=100y", "tills:last=100y", "shop:last=100y"]) as http:
        http.get("/healthz")
        text = http.get("/metrics").raise_for_status().text
    done = subprocess.run([program("promtool"), "check", "metrics"], input=text, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("exports", "words"),
    [
        (["itmes"], "did you mean 'items'"),
        (["items:tops=3"], "did you mean 'top'"),
        (["items:top=few"], "top=N"),
        (["items:top=0"], "1 or more"),
        (["items:last=soon"], "period"),
        (["items:last=10m"], "buckets are of 1h"),
        (["items:last=1h,last=30d"], "last= twice"),
        (["items:sort=ms"], "ms.p50"),
        (["items:group=till"], "key column"),
        (["shop:value=latest"], "no number of table shop"),
        (["items", "items:top=3"], "twice"),
        (["items:top=2000"], "12,000 series"),
    ],
)
def test_wrong_exports(shop, exports, words):
    with pytest.raises(UsageError, match=words):
        parse_exports(load(shop.job), exports)


@pytest.mark.parametrize(
    ("buckets", "last"),
    [('every="1m"', "1h"), ('every="1d"', "1d"), ('every=["1m", "6h", "1d"], keep={"1m": "10m"}', "6h")],
)
def test_the_default_range_suits_the_buckets(tmp_path, buckets, last):
    shop = Shop.make(tmp_path, tables=f'sales.sum_by_key("shop", {buckets}, values=dict(n=sb.Count()))')
    assert parse_exports(load(shop.job), ["shop"])[0].labels["last"] == last
