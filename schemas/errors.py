"""Errors that a user can act on. The command line prints them without a traceback."""


class GramshardError(Exception):
    """The data or the job failed. The message says where, what and the fix."""


class UsageError(GramshardError):
    """A setting is wrong whatever the data holds."""


class PassingError(GramshardError):
    """The same command may well succeed later, so its work is kept."""


class StorageError(PassingError):
    """Object storage failed or refused a call."""


class EmptyFileError(GramshardError):
    """An input holds no row."""


class DamagedFileError(GramshardError):
    """A stored file is missing, or is not what its manifest describes."""


class NoLabelError(GramshardError):
    """An input has no column that could be its label."""


class AmbiguousError(GramshardError):
    """A file needs a flag. With the likely `settings` for it, the next such need can be found."""

    def __init__(self, message: str, **settings: object) -> None:
        super().__init__(message)
        self.settings = settings
