"""This kernel reads the usual spellings of ISO 8601 times."""

from streambird.kernels.native import Bytes, Ints, kernel
from streambird.kernels.words import locate

OTHER, LOCAL, ZONED = range(3)

_DASH, _COLON, _POINT, _PLUS, _SPACE, _ZERO, _T, _Z = b"-:.+ 0TZ"
_INVALID = -(10**6)


@kernel
def iso(views: Bytes, buffers: Ints, count: int, micros: Ints, kinds: Bytes) -> int:
    """Write each row's microseconds since 1970 and its kind, and return how many rows were read.

    A row is a date such as 2026-01-31. It may go on with T or a space, a time such as 14:05:09 with up to nine
    decimals, and an optional Z, +01, +0100 or +01:00. A row with a zone is ZONED. One without is LOCAL, and its
    microseconds are those on its own clock. Any other row is OTHER, and is left to slower readers.
    """
    found = 0
    for row in range(count):
        data, at, end = locate(views, buffers, row)
        micros[row], kinds[row] = 0, OTHER
        if end - at == 10 or end - at >= 19:
            days, valid = _date(data, at)
            time, at = _clock(data, at + 10, end)
            ahead, kind = _offset(data, at, end)
            if valid and time >= 0 and kind != OTHER:
                micros[row], kinds[row] = (days * 1440 - ahead) * 60_000_000 + time, kind
                found += 1
    return found


def _two_digits(data: Bytes, at: int) -> int:
    """Return the number that two digits spell. Other bytes give a number so negative that any sum with it is too."""
    tens, ones = data[at] - _ZERO, data[at + 1] - _ZERO
    return int(10 * tens + ones) if 0 <= tens <= 9 and 0 <= ones <= 9 else _INVALID


def _date(data: Bytes, at: int) -> tuple[int, bool]:
    """Return a date's days since 1970, and whether it is a valid date in the years 1000 to 8999."""
    year, month, day = (
        100 * _two_digits(data, at) + _two_digits(data, at + 2),
        _two_digits(data, at + 5),
        _two_digits(data, at + 8),
    )
    leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    length = 28 + leap if month == 2 else 30 + (month + (month >> 3) & 1)
    valid = data[at + 4] == _DASH and data[at + 7] == _DASH and 1000 <= year < 9000
    years, months = year - (month < 3), (month + 9) % 12  # From March, so that the leap day comes last.
    days = 365 * years + years // 4 - years // 100 + years // 400 + (153 * months + 2) // 5 + day - 719_469
    return days, bool(valid and 1 <= month <= 12 and 1 <= day <= length)


def _clock(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Return the microseconds since midnight, which are negative for an invalid time, and the position after it."""
    if at == end:
        return 0, at
    hour, minute, second = _two_digits(data, at + 1), _two_digits(data, at + 4), _two_digits(data, at + 7)
    punctuated = (data[at] == _T or data[at] == _SPACE) and data[at + 3] == _COLON and data[at + 6] == _COLON
    if not (punctuated and 0 <= hour < 24 and 0 <= minute < 60 and 0 <= second < 60):
        return _INVALID, at
    nanos, unit, at = 0, 10**9, at + 9
    if at + 1 < end and data[at] == _POINT and _ZERO <= data[at + 1] <= _ZERO + 9:
        at += 1
        while at < end and unit > 1 and _ZERO <= data[at] <= _ZERO + 9:
            unit //= 10
            nanos, at = nanos + unit * (data[at] - _ZERO), at + 1
    return ((hour * 60 + minute) * 60 + second) * 10**6 + nanos // 1000, at


def _offset(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Return the minutes by which a time's zone is ahead of UTC, and the time's kind."""
    if at == end or (at + 1 == end and data[at] == _Z):
        return 0, LOCAL if at == end else ZONED
    if not (end - at >= 3 and (data[at] == _PLUS or data[at] == _DASH)):
        return 0, OTHER
    hours, minutes = _two_digits(data, at + 1), 0 if end - at == 3 else _two_digits(data, end - 2)
    spelled = end - at == 3 or end - at == 5 or (end - at == 6 and data[at + 3] == _COLON)
    valid = spelled and 0 <= hours < 24 and 0 <= minutes < 60
    return (60 * hours + minutes) * (1 if data[at] == _PLUS else -1), ZONED if valid else OTHER
