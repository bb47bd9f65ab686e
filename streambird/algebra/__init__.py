"""The values that a table can hold. Each prepares events, adds states in a commutative monoid, and presents the sum.

`value` has the contract, and `exact`, `lists` and `sketches` have the built-in values. `monoid` and `fold` run a user's
monoid. A user's own `Value` imports `blobs` and `items` from here.
"""

from streambird.columns import blobs, items

__all__ = ["blobs", "items"]
