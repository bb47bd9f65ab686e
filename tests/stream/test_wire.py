"""Records read as columns are those that aiokafka's own writer was given."""

import pytest
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from hypothesis import given
from hypothesis import strategies as st

from streambird.stream import wire

sized = st.sampled_from([1, 55, 64, 8185, 8192, 2**20]).flatmap(lambda n: st.integers(n - 1, n + 9)).map(bytes)
payloads = st.none() | st.binary() | sized
headers = st.lists(st.tuples(st.text(max_size=5), st.none() | st.binary()), max_size=2)
records = st.lists(
    st.tuples(st.integers(1, 10**6), st.integers(0, 2**44), payloads, payloads, headers), min_size=1, max_size=6
)


def batch(base, written):
    builder, offset, expected = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, -1, 2**30), 0, []
    for step, timestamp, key, value, some_headers in written:
        builder.append(offset, timestamp, key, value, some_headers)
        expected.append((base + offset, timestamp, value, key))
        offset += step
    return wire.Batch(bytes(builder.build())[61:], len(written), base, written[0][1], True), expected


@given(st.lists(records, max_size=3))
def test_any_keys_values_headers_times_and_gaps(batches):
    built = [batch(2**40 * number, written) for number, written in enumerate(batches)]
    offsets, timestamps, values, keys = wire.columns([one for one, _ in built], keyed=True)
    assert list(zip(offsets.tolist(), timestamps.tolist(), values, keys, strict=True)) == [
        r for _, some in built for r in some
    ]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-3], lambda data: data + b"\0", lambda data: data[:5] + b"\x7e" + data[6:]]
)
def test_malformed_records_raise(damage):
    whole, _ = batch(0, [(1, 0, None, b"value", [])] * 2)
    with pytest.raises(ValueError):
        wire.columns([whole._replace(data=damage(whole.data))])
