"""An expression is accepted only if each row's result follows from that row, in every run."""

import pickle
import threading
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import polars_hash
import pytest

import streambird as sb
from streambird.job.expressions import trees


@dataclass
class Event:
    n: int
    text: str
    tags: list[str]


EVENTS = [Event(3, "b", ["x", "y", "x", "w"]), Event(1, "a", ["z"]), Event(3, "c", ["y", "y"])]
n, text, tags, item = pl.col("n"), pl.col("text"), pl.col("tags"), pl.element()
category = text.cast(pl.Categorical)


def events():
    job = sb.Job("rows")
    return job, job.source("events", Event)


def batches(column, function, dtype=pl.Float64):
    return column.map_batches(lambda values: pl.Series(function(values)).cast(dtype), dtype, is_elementwise=True)


REFUSED = {
    "codes of a Categorical": [
        category.to_physical(),
        category.cat.physical(),
        n.cast(pl.UInt32).cat.to(pl.Categorical),
        tags.cast(pl.List(pl.Categorical)).to_physical(),
        tags.list.eval(item.cast(pl.Categorical).to_physical()),
        pl.struct(category).struct.with_fields(pl.field("text").to_physical()),
    ],
    "is random": [
        tags.list.sample(1),
        tags.list.sample(1, seed=1),
        tags.list.eval(item.shuffle()),
        tags.list.eval(item.sample(1)),
        tags.list.eval(item.rank("random")),
        tags.list.agg(item.shuffle().first()),
        tags.list.eval(item.filter(item.shuffle() == "x")),
    ],
    "Polars' version": [
        text.hash(),
        pl.when(n > 1).then(text.hash() % 10).name.keep(),
        pl.struct(n).struct.with_fields(pl.field("n").hash()),
        tags.list.agg(item.hash().max()),
        tags.list.agg(item.hash().std()),
        tags.list.agg(item.hash().quantile(0.5)),
        tags.list.agg(item.approx_n_unique()),
    ],
    "Polars does not define": [
        tags.list.unique().list.first(),
        tags.list.unique().list.join(","),
        tags.list.unique().list.eval(item.str.to_uppercase()).list.head(2),
        tags.list.unique().list.eval(item.cum_count()),
        tags.list.agg(item.mode().first()),
        tags.list.agg(item.unique().str.join(",")),
        tags.list.eval(item.value_counts(sort=True)).list.get(0),
        tags.list.eval(item.sort_by(item.str.len_chars())),
        tags.list.unique().map_elements(lambda values: values[0], pl.String),
        pl.struct(tags.list.unique()),
    ],
    "set_sorted": [n.set_sorted()],
    "each row alone": [
        batches(n, lambda values: values - values.mean()),
        batches(n, lambda values: values.cum_sum()),
        batches(n, lambda values: values.is_first_distinct()),
        batches(n, lambda values: values.fill_null(strategy="forward")),
        batches(n, lambda values: np.random.default_rng(len(values)).random(len(values))),
        batches(text, lambda values: values.rank()),
        batches(tags, lambda values: values.list.len() / len(values)),
        batches(pl.struct(n, text), lambda values: values.struct["n"].shift()),
        *(batches(n.cast(dtype), lambda values: values.rank()) for dtype in (pl.Date, pl.Datetime, pl.Decimal(9, 2))),
        tags.list.eval(batches(item, lambda values: values.rank())),
        pl.fold(0, lambda a, b: a + b.cum_sum(), [n]),
    ],
    "from that row alone": [
        pl.fold(0, lambda a, b: a + b, [n.shift()]),
        pl.fold(0, lambda a, b: a + b, [n]).cum_sum(),
        n.is_in(n.implode()),
        n.map_batches(lambda values: values, pl.Int64),
    ],
}


@pytest.mark.parametrize(("reason", "column"), [(why, column) for why, all_ in REFUSED.items() for column in all_])
def test_what_depends_on_the_run_or_on_other_rows_is_refused(reason, column):
    with pytest.raises(sb.JobError, match=reason):
        events()[1].with_columns(new=column)


@pytest.mark.parametrize(
    "column",
    [
        n.is_in(pl.Series([1, 2]).implode()),
        pl.lit(pl.Series([[1, 2]])).list.contains(n),
        n > pl.lit(pl.Series([1, 2])).max(),
        pl.fold(0, lambda a, b: a + b, [n, n * 2]) + 1,
        pl.fold(0, lambda a, b: a + b, pl.selectors.integer()),
        pl.reduce(lambda a, b: a + b, [text, text]),
        pl.cum_reduce(lambda a, b: a + b, [n, n.alias("m")]).struct.field("m"),
        pl.fold(0.0, lambda a, b: a + b, [n.cast(pl.Float64)]) < float("inf"),
        text.cast(pl.Enum(["a", "b", "c"])).to_physical(),
        category.cast(pl.String).str.len_chars().to_physical(),
        category == "a",
        polars_hash.col("text").nchash.xxh3_64() % 10,
        tags.list.unique().list.len(),
        tags.list.unique().list.sort().list.first(),
        tags.list.unique().list.filter(item != "x").list.n_unique(),
        tags.list.unique(maintain_order=True).list.join(","),
        tags.list.agg(item.mode().min()),
        text.is_in(tags.list.unique()),
        np.log(n),
        batches(n, lambda values: values * 2),
        batches(text, lambda values: [{"a": 1, "b": 2, "c": 3}[value] for value in values]),
        *(
            batches(pl.when(n > 0).then(pl.lit(value)), lambda values: values.is_null())
            for value in (date.min, datetime(2026, 1, 1), timedelta(1), Decimal(1), True, b"a", [[1]], {"a": [1]})
        ),
    ],
)
def test_what_is_harmless_is_accepted_and_gives_what_polars_gives(column):
    job, stream = events()
    stream.with_columns(new=column).sum_by_key("t", "new", values={"events": sb.Count()})
    expected = pl.DataFrame(EVENTS).select(new=column).group_by("new").len().rows()
    assert sorted(sb.run(job, EVENTS)["t"].rows()) == sorted(expected)


def test_an_unordered_list_is_sorted_as_a_new_column_and_refused_as_a_value():
    job, stream = events()
    joined = stream.with_columns(tags.list.unique()).with_columns(tags.list.join(""))
    joined.sum_by_key("t", "tags", values={"events": sb.Count()})
    assert sb.run(job, EVENTS)["t"].rows() == [("wxy", 1), ("y", 1), ("z", 1)]
    with pytest.raises(sb.JobError, match="does not define"):
        stream.sum_by_key("u", values={"lists": sb.HyperLogLog(tags.list.unique())})


def test_other_threads_can_pickle_while_a_function_is_taken_out_of_an_expression():
    pickled = []
    with trees._dumps_replaced(lambda _: b""):
        thread = threading.Thread(target=lambda: pickled.append(pickle.dumps("text")))
        thread.start()
        thread.join()
    assert pickled == [pickle.dumps("text")] != [b""]
