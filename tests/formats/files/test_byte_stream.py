import gzip
import random

import pyarrow as pa
import pytest

from streambird.errors import InputError
from streambird.formats.files.byte_stream import ByteStream

DATA = b"".join(b"line %d\n" % number for number in range(40))


@pytest.fixture(params=["gzip", "zstd"])
def codec(request):
    return request.param


def compress(data, codec):
    return gzip.compress(data, 1, mtime=0) if codec == "gzip" else pa.compress(data, codec, asbytes=True)


def read(folder, codec, packed, *, growing):
    path = folder / f"a.{codec}"
    path.write_bytes(packed)
    stream = ByteStream(path, growing=growing)
    return b"".join(iter(stream.read, b"")), stream.incomplete


def test_a_stream_cut_at_any_byte_is_incomplete_while_it_grows_and_an_error_otherwise(tmp_path, codec):
    member = compress(DATA, codec)
    for length in range(1, 2 * len(member) + 1):
        packed = (member * 2)[:length]
        data, incomplete = read(tmp_path, codec, packed, growing=True)
        assert (DATA * 2).startswith(data)
        assert incomplete == bool(length % len(member))
        if incomplete:
            with pytest.raises(InputError, match=f"is not a whole {codec} file"):
                read(tmp_path, codec, packed, growing=False)
        else:
            assert data == DATA * (length // len(member))


@pytest.mark.parametrize("size", [0, 100, 2**20])
def test_damage_in_the_last_bytes_of_a_growing_file_is_an_error(tmp_path, codec, size):
    packed = compress(random.Random(0).randbytes(size), codec) + b"not compressed"
    with pytest.raises(InputError, match=f"is not a whole {codec} file"):
        read(tmp_path, codec, packed, growing=True)


def test_an_empty_file_is_incomplete_only_while_it_grows(tmp_path, codec):
    assert read(tmp_path, codec, b"", growing=True) == (b"", True)
    assert read(tmp_path, codec, b"", growing=False) == (b"", False)
