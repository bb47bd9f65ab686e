"""Checks for your own monoids, values and jobs. Each raises `Counterexample`, shrunk as far as it will go."""

from streambird.testing.laws import check_laws
from streambird.testing.search import Counterexample
from streambird.testing.splits import check_splits

__all__ = ["Counterexample", "check_laws", "check_splits"]
