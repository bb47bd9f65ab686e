"""Checks for your own monoids, values and jobs. A failed check raises `Counterexample` with a small failing case.

>>> sb.testing.check_laws(sb.Max("x"), [{"x": 1}, {"x": 2}], runs=5)
"""

from streambird.testing.laws import check_laws
from streambird.testing.search import Counterexample
from streambird.testing.splits import check_splits

__all__ = ["Counterexample", "check_laws", "check_splits"]
