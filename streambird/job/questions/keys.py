"""Parses and checks the parts of a question that come as text, on the command line and over HTTP alike."""

from collections.abc import Sequence

import polars as pl

from streambird.algebra.sketches.probe import Probed
from streambird.errors import UsageError
from streambird.job.questions.question import Question
from streambird.job.table import Table


def parse_keys(table: Table, keys: Sequence[str], nulls: Sequence[str] = ()) -> dict[str, str | None]:
    """Return a question's `where`, given texts of the form COLUMN=VALUE and the names of columns that are null.

    The value `null` means null, except in a text column, where it is the text "null".
    """
    pairs = [key.partition("=") for key in keys]
    if wrong := [column for column, equals, _ in pairs if not equals]:
        raise UsageError(f"a key is written COLUMN=VALUE, unlike {wrong[0]!r}")
    where = {name: None if text == "null" and table.key.get(name) != pl.String else text for name, _, text in pairs}
    where |= dict.fromkeys(nulls)
    if len(where) < len(pairs) + len(nulls):
        raise UsageError("give each key column once")
    return where


def check_item(questions: list[Question]) -> None:
    """Raise UsageError if an item is asked about, but none of the tables has a value that can answer."""
    values = [value for question in questions for value in question.table.values.values()]
    if questions[0].item is not None and not any(isinstance(value, Probed) for value in values):
        raise UsageError("there is no CountMin or Bloom here to ask about --item; a key is chosen with COLUMN=VALUE")
