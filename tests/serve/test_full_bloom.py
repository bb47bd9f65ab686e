"""A Bloom filter far past its capacity gives an error in place of a yes, however it is asked."""

import json

import numpy as np
import pytest

import streambird as sb
from tests.cli.support import write_lines
from tests.serve.support import Shop, ok, sale

TABLES = 'sales.sum_by_key("seen", key="item", values={"tills": sb.Bloom("till", capacity=100), "n": sb.Count()})'


@pytest.mark.parametrize(("capacity", "error"), [(1, 0.01), (5, 0.01), (1000, 0.01), (1000, 1e-6), (1000, 0.5)])
def test_a_filter_answers_up_to_a_little_past_its_capacity_and_not_far_past(capacity, error):
    bloom = sb.Bloom("x", capacity, error)
    for count in (capacity, capacity * 13 // 10):
        assert 0 in bloom.of(x=np.arange(count))
    with pytest.raises(sb.SpoiledValue, match=f"its capacity of {capacity:,} items"):
        assert 0 in bloom.of(x=np.arange(capacity * 20))


def test_a_full_filter_still_says_no():
    seen, answers = sb.Bloom("x", 1000).of(x=np.arange(2500)), set()
    for item in range(-50, 0):
        try:
            answers.add(item in seen)
        except sb.SpoiledValue:
            answers.add("error")
    assert answers == {False, "error"}


def test_the_command_and_the_api_name_the_key_whose_filter_is_full(tmp_path):
    shop = Shop.make(tmp_path, tables=TABLES)
    sales = [sale("01T09:00", item, till) for item, tills in (("tea", 5000), ("jam", 120)) for till in range(tills)]
    write_lines(tmp_path / "sales.jsonl", [json.dumps(one).encode() for one in sales])
    shop.command("backfill", tmp_path / "sales.jsonl")
    complaint = "value tills of table seen cannot be read for item='tea': the Bloom filter holds over 2 times"
    assert complaint in shop.command("query", "seen", "--item", "9999", status=1).error
    (row,) = shop.command("query", "seen", "item=jam", "--item", "7", "--format", "jsonl").rows
    assert row["tills"] is True
    with shop.served() as http:
        response = http.get("/api/tables/seen/rows?item=9999")
        assert response.is_error
        assert complaint in response.json()["error"]
        assert len(ok(http.get("/api/tables/seen/rows"))["rows"]) == 2
