"""Every public name has a docstring with an example."""

import inspect
import re

import pytest

import streambird as sb

PUBLIC = {f"{module.__name__}.{name}": (module, name) for module in (sb, sb.testing) for name in module.__all__}
DOCTEST = r"^ *>>> \S"
CODE_BLOCK = r"\n\n {4,}\S"


def has_example(docstring):
    return bool(re.search(f"{DOCTEST}|{CODE_BLOCK}", inspect.cleandoc(docstring or ""), re.MULTILINE))


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_has_an_example(name):
    docstring = getattr(*PUBLIC[name]).__doc__  # `inspect.getdoc` would accept the docstring of a base class.
    assert has_example(docstring), f"give {name} a docstring with a doctest or an indented code block"


@pytest.mark.parametrize(
    ("docstring", "expected"),
    [
        (None, False),
        ("Count events.", False),
        ("Count events.\n\n    More prose, which mentions >>> in passing.\n    ", False),
        ("Count events.\n\n    >>> count()\n    1\n    ", True),
        ("Count events.\n\n    For example:\n\n        count()\n    ", True),
    ],
)
def test_what_counts_as_an_example(docstring, expected):
    assert has_example(docstring) == expected
