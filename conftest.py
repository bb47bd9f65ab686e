import polars as pl
import pytest

import streambird as sb


@pytest.fixture(autouse=True, scope="session")
def names_for_doctests(doctest_namespace):
    doctest_namespace.update(pl=pl, sb=sb)
