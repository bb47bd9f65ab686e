"""The format to suggest for a time whose day and month could be either way round."""

import re

_LAYOUT = re.compile(
    r"\d+([-/.])\d+([-/.])(\d+)(?:(,? |T)\d+:\d+(:\d+)?(\.\d+)?( ?[AP]M)?( ?(?:Z|[+-][\d:]+))?)?", re.I
)


def day_first(text: str) -> str:
    """A format that reads this text with the day first. It holds none of the text but its separators.

    >>> day_first("01/02/2026"), day_first("1.2.26 9:30"), day_first("01-02-2026 09:30:00.5 PM +0100")
    ('%d/%m/%Y', '%d.%m.%y %H:%M', '%d-%m-%Y %I:%M:%S.%f %p %z')
    """
    if not (match := _LAYOUT.match(text)):
        return "%d/%m/%Y"
    first, second, year, gap, seconds, fraction, half, zone = match.groups("")
    date = f"%d{first}%m{second}{'%y' if len(year) == 2 else '%Y'}"
    parts = {":%S": seconds, ".%f": fraction, "%p": half, "%z": zone}
    rest = "".join(" " * found.startswith(" ") + part for part, found in parts.items() if found)
    return f"{date}{gap}{'%I' if half else '%H'}:%M{rest}" if gap else date
