"""This module suggests a format for a time whose day and month could be either way round."""

import re

_LAYOUT = re.compile(
    r"\d+([-/.])\d+([-/.])(\d+)(?:(,? |T)\d+:\d+(:\d+)?(\.\d+)?( ?[AP]M)?( ?(?:Z|[+-][\d:]+))?)?", re.I
)


def day_first(text: str) -> str:
    """Return a `strptime` format that reads this text with the day first. Only separators are copied from the text.

    >>> day_first("01/02/2026"), day_first("1.2.26 9:30"), day_first("01-02-2026 09:30:00.5 PM +0100")
    ('%d/%m/%Y', '%d.%m.%y %H:%M', '%d-%m-%Y %I:%M:%S.%f %p %z')
    """
    if not (match := _LAYOUT.match(text)):
        return "%d/%m/%Y"
    first, second, year, separator, seconds, fraction, am_pm, zone = match.groups("")
    date = f"%d{first}%m{second}{'%y' if len(year) == 2 else '%Y'}"
    parts = {":%S": seconds, ".%f": fraction, "%p": am_pm, "%z": zone}
    rest = "".join(" " * found.startswith(" ") + part for part, found in parts.items() if found)
    return f"{date}{separator}{'%I' if am_pm else '%H'}:%M{rest}" if separator else date
