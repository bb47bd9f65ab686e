"""Sources that are given other topics than before."""

import pytest

from streambird.errors import UsageError
from streambird.online.bindings import check_topics
from streambird.protocol.opening import open_shards
from streambird.protocol.streaming.positions import Position, Positions
from tests.protocol.clicks import make_job


async def test_topics_count_as_swapped_only_once_they_have_been_read(tmp_path):
    async with open_shards(make_job("clicks"), f"sqlite:///{tmp_path / 'store.db'}") as shards:
        await shards.register()
        for source, topic in {"a": "two", "b": "one"}.items():
            await Positions(shards, source).begin({f"{topic}/0": Position(5, 5)})
        await check_topics(shards, {"a": "one", "b": "two"})

        for source, topic in {"a": "one", "b": "two"}.items():
            await Positions(shards, source).begin({f"{topic}/0": Position(6, 5)})
        with pytest.raises(UsageError, match="swapped"):
            await check_topics(shards, {"a": "two", "b": "one"})
