"""An export without `--follow`, to both kinds of target."""

import decimal

import polars as pl
import pytest

import streambird as sb
from streambird.client.spelling import plain
from streambird.export.target import TargetError
from streambird.job.questions.question import Question
from tests.algebra import every_value
from tests.export.support import InKafka, assert_holds, export
from tests.protocol.clicks import Site, at, clicks, make_job


async def test_it_writes_what_differs_and_deletes_what_is_gone(site, place):
    await site.stream(clicks(1, 1, 2, 30) + clicks(1, page=None) + clicks(2, page="null"))
    assert (await export(site, place, by="1h"))[:2] == (5, 0)
    await assert_holds(place, {("/", 1): 2, ("/", 2): 1, ("/", 30): 1, (None, 1): 1, ("null", 2): 1})
    assert (await export(site, place, by="1h"))[:2] == (0, 0)
    await site.backfill(clicks(1, 2) + clicks(2, page="null"), allow_shrink=True)
    assert (await export(site, place, by="1h")).deleted == 1
    await assert_holds(place, {("/", 1): 1, ("/", 2): 1, ("/", 30): 1, ("null", 2): 1})


async def test_ranges_of_whole_periods_build_up_one_target(site, place):
    await site.stream(clicks(1, 25, 49))
    await export(site, place, by="1d", start=at(0), end=at(24))
    await export(site, place, by="1d", start=at(48))
    await assert_holds(place, {("/", 0): 1, ("/", 48): 1})
    with pytest.raises(TargetError, match="--take-over"):  # It would cut a whole day's row short.
        await export(site, place, by="1d", start=at(2))


class Tally(sb.Monoid[int]):
    def zero(self):
        return 0

    def prepare(self, time):
        return 1

    def plus(self, a, b):
        return a + b

    def present(self, n):
        return n * PRICE["cents"]


PRICE = {}


def by_present(cents):
    PRICE["cents"] = cents
    return {"values": {"price": sb.Fold("ts", Tally())}}


def by_precision(digits):
    decimal.setcontext(decimal.Context(prec=digits))
    return {"values": {"third": sb.Count().then(lambda n: str(decimal.Decimal(n) / 9))}}


FORMULAS = {
    "expression": lambda cents: {"derive": {"price": pl.col("n") * cents}},
    "function": lambda cents: {"derive": {"price": pl.col("n").map_elements(lambda n: sum([cents] * n), pl.Int64)}},
    "then": lambda cents: {"values": {"price": sb.Count().then(lambda n: n * cents)}},
    "present": by_present,
    "precision": by_precision,
    "k": lambda k: {"values": {"top": sb.TopK(pl.col("ts").dt.hour(), k=k)}},
}


@pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)
async def test_some_periods_are_refused_after_a_change_to_a_formula_until_all_are_exported(open_site, place, formula):
    site = await open_site(**formula(2))
    await site.stream(clicks(1, 2, 3, 25, 26, 27))
    await export(site, place, by="1d")
    assert (await export(await open_site(**formula(2)), place, by="1d", start=at(24))).written == 0
    site = await open_site(**formula(3))
    with pytest.raises(TargetError, match="how the job computes its columns"):
        await export(site, place, by="1d", start=at(24))
    assert (await export(site, place, by="1d")).written == 2
    assert (await export(site, place, by="1d", start=at(24))).written == 0


async def test_some_periods_need_a_version_if_a_formula_cannot_be_inspected(open_site, table, job_name, tmp_path):
    def priced(version=None):
        price = sb.Count().then(lambda n: n * sum(int(file.read_text()) for file in tmp_path.glob("*.rate")))
        job = make_job(job_name, values={"price": price})
        job.version = version
        return open_site(job)

    (tmp_path / "a.rate").write_text("2")
    await (site := await priced()).stream(clicks(1, 25))
    assert (await export(site, table, by="1d")).written == 2
    with pytest.raises(sb.JobError, match="price depends on what cannot be inspected"):
        await export(site, table, by="1d", start=at(24))
    site = await priced(1)
    await export(site, table, by="1d")
    assert (await export(site, table, by="1d", start=at(24))).written == 0
    with pytest.raises(TargetError, match="how the job computes its columns"):
        await export(await priced(2), table, by="1d", start=at(24))


async def test_another_exports_rows_are_replaced_only_on_request(site, place):
    await site.stream(clicks(1, 25) + clicks(1, page="/a"))
    await export(site, place, by="1h")
    with pytest.raises(TargetError, match="--take-over"):
        await export(site, place, by="1d", where={"page": "/"})
    await assert_holds(place, {("/", 1): 1, ("/", 25): 1, ("/a", 1): 1})
    await export(site, place, by="1d", where={"page": "/"}, end=at(24), take_over=True)
    await assert_holds(place, {("/", 0): 1})
    await export(site, place, by="1d", where={"page": "/"})
    await assert_holds(place, {("/", 0): 1, ("/", 24): 1})


async def test_another_database_of_the_same_redis_is_another_store(site, table, redis_url, tmp_path):
    await site.stream(clicks(1, 2))
    await export(site, table)
    async with sb.connect(site.client.job, f"{redis_url}/3", timeout=60) as client:
        staging = Site(client, tmp_path, [])
        await staging.stream(clicks(1))
        with pytest.raises(TargetError, match="--take-over"):
            await export(staging, table)
    await assert_holds(table, {"/": 2})


async def test_top_replaces_the_last_ranking(site, table):
    await site.stream(clicks(1, 30) + clicks(1, page="/a"))
    await export(site, table, top=1)
    await assert_holds(table, {"/": 2})
    await site.stream(clicks(2, 3, page="/a"))
    await export(site, table, top=1)
    await assert_holds(table, {"/a": 3})


async def test_a_total_has_one_row(site, place):
    for events, total in (([], 0), (clicks(1, 2), 2)):
        await site.stream(events)
        await export(site, place, group="none")
        await assert_holds(place, [{"n": total}], list)


async def test_every_kind_of_value_arrives_as_query_prints_it(open_site, job_name, place):
    job, values = sb.Job(job_name), every_value.job.tables["shops"].values
    job.source("clicks", every_value.Sale, time="ts").sum_by_key("pages", key="shop", values=values)
    site = await open_site(job)
    await site.stream([{"ts": at(1), "shop": "north", "item": "tea", "count": n, "price": "2.25"} for n in (3, 4)])
    await export(site, place)
    (printed,) = plain((await site.client.answer(Question.of(job.tables["pages"]), printable=True)).to_dicts())
    if not isinstance(place, InKafka):  # PostgreSQL has a column for each field, and decimals that are numbers.
        for name in ("Histogram", "CountMin", "Bloom", "Quantiles", "MinHash"):
            printed |= {f"{name}.{field}": value for field, value in printed.pop(name).items()}
        printed |= {"Sum": 4.5, "Max": 2.25}
    await assert_holds(place, [printed], list)
