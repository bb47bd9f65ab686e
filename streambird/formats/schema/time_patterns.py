"""The spellings of a time are regular expressions here, with groups named after `strptime`'s directives.

Polars' own parser is not used because its formats differ from Python's: it reads `.91` under `.%f` as 91 ns.
"""

import functools
import re

from streambird.errors import JobError

MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905

_MONTH_NAME = "|".join(f"{month[:3]}(?:{month[3:]})?" for month in MONTHS)
_OFFSET = "Z|[+-](?:[01][0-9]|2[0-3])(?::?[0-5][0-9])?"
_TWELVE = "1[0-2]|0?[1-9]"
_SIXTY = "[0-5]?[0-9]"
_DIRECTIVES = {
    "Y": "(?P<Y>[0-9]{4})",
    "y": "(?P<y>[0-9]{2})",
    "m": f"(?P<m>{_TWELVE})",
    "b": f"(?P<b>{_MONTH_NAME})",
    "B": f"(?P<b>{_MONTH_NAME})",
    "d": "(?P<d>3[01]|[12][0-9]|[0 ]?[1-9])",
    "j": "(?P<j>[0-9]{1,3})",
    "a": "[a-z]{3}",
    "A": "[a-z]+day",
    "H": "(?P<H>2[0-3]|[01]?[0-9])",
    "I": f"(?P<I>{_TWELVE})",
    "p": "(?P<p>[ap])m",
    "M": f"(?P<M>{_SIXTY})",
    "S": f"(?P<S>60|{_SIXTY})",
    "f": "(?P<f>[0-9]+)",
    "z": f"(?P<z>{_OFFSET})",
    "Z": "(?P<Z>UTC|GMT)",
    "%": "%",
}


@functools.cache
def pattern_for(format: str) -> str:
    """Return the regular expression for a `strptime` format."""

    def translate(piece: re.Match[str]) -> str:
        if not piece[0].startswith("%"):
            return " +" if piece[0].isspace() else re.escape(piece[0])
        if piece[0][1:] not in _DIRECTIVES:
            known = " ".join(f"%{directive}" for directive in _DIRECTIVES)
            raise JobError(f"Field(format={format!r}): {piece[0]} is not one of {known}")
        return _DIRECTIVES[piece[0][1:]]

    pattern = "(?i)^" + re.sub(r"%.?| +|[^%\s]", translate, format) + "$"
    groups = re.findall(r"\(\?P<(.)>", pattern)
    if len(set(groups)) < len(groups) or not {"Y", "y"} & set(groups):
        raise JobError(f"Field(format={format!r}) must have a year (%Y or %y), and no part twice")
    return pattern


_ISO = "(?i)^{Y}[-/.]{m}[-/.]{d}(?:[T ]{H}:{M}(?::{S}(?:[.,]{f})?)?(?: ?{Z})?(?: ?{z})?)?$"
_MAIL = "(?i)^(?:{a}, )?{d}[- ]{b}[- ]{Y}(?: {H}:{M}(?::{S})?(?: {Z})?(?: ?{z})?)?$"
_APACHE = "%d/%b/%Y:%H:%M:%S %z"

# These spellings need no format, because the day and the month cannot be confused in any of them.
UNAMBIGUOUS = (_ISO.format_map(_DIRECTIVES), pattern_for(_APACHE), _MAIL.format_map(_DIRECTIVES))
