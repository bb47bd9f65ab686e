"""What both stores raise, beside the errors that users catch."""

from streambird.errors import StoreUnavailable


class StoreImpaired(StoreUnavailable):
    """A store that is up, but full, read-only or cut off from its primary. The message says how to mend that."""
