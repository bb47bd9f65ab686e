"""Values: each is a way to prepare events, a commutative monoid, and a way to present the sum.

A `Value` of your own imports `blobs` and `items` from here.
"""

from streambird.columns import blobs, items

__all__ = ["blobs", "items"]
