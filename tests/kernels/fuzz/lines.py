"""Compares the kernels that find lines with `bytes.split`."""

from streambird.formats import text

_BOM = b"\xef\xbb\xbf"
_TOKENS = [b"\n", b"\n", b"\r\n", b"\r", _BOM, _BOM[:1], _BOM[:2], b"\x8a", b"\x0b", b"\x00", b"x", b"\n" * 50]


def generate(rng):
    parts = [rng.choice([*_TOKENS, rng.randbytes(rng.randrange(70)), b"x" * 12]) for _ in range(rng.randrange(12))]
    return [b"".join(parts) + rng.choice([b"\n", b"\n", b""])]


def check(items):
    (data,) = items
    *whole, rest = data.split(b"\n")
    expected = [line.removesuffix(b"\r").removeprefix(_BOM) for line in whole]
    assert text.cut(data, text.line_starts(data)).to_list() == expected
    return not rest
