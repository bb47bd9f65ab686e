"""The errors that users see. Each message names the cause and the place, and says what to do."""


class StreambirdError(Exception):
    """Anything that streambird reports by itself. The command line exits with status 1."""


class UsageError(StreambirdError, ValueError):
    """A wrong argument or option. The command line exits with status 2."""


class JobError(UsageError):
    """A job that is wrong in itself, or that disagrees with the stored one."""


class SpoiledValue(StreambirdError):
    """One key's value that cannot be read: it has passed a limit, or a user's `plus` has failed on it."""


class InputError(StreambirdError):
    """A file or topic that cannot be read as a whole. One bad record is a reject, not an error."""


class StoreError(StreambirdError):
    """A store that refuses us, or that holds something unexpected."""


class JobNotInStore(StoreError):
    """A store that has never seen the job. It is most often the wrong store, so its zeros are no answer."""

    @classmethod
    def named(cls, job: str) -> "JobNotInStore":
        return cls(
            f"this store has never seen job {job}. Check the job's name and the store's URL, with its database number "
            "or path. If they are right, no `stream` or `backfill` has run yet, or the store was reset or wiped"
        )


class StoreUnavailable(StoreError):
    """A store that is away, slow or full. A write may or may not have happened, and trying again is safe."""


class StoreImpaired(StoreUnavailable):
    """A store that is up, but full, read-only or cut off from its primary. The message says how to mend that."""


class ResetUnderWay(StoreUnavailable):
    """A store whose job is being reset, or whose reset was cut short."""


class RegistryUnavailable(StreambirdError):
    """A schema registry that is away or failing. It is no fault of any record, and trying again is safe."""
