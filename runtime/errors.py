"""Errors that a user can act on. The command line prints them without a traceback."""

from collections.abc import Mapping, Sequence


class GramshardError(Exception):
    """The data or the job failed. The message says where, what and the fix."""


class UsageError(GramshardError):
    """A setting is wrong whatever the data holds."""


class UnknownKeywordError(UsageError, TypeError):
    """A function of the Python API was given a keyword that it does not have."""


class UserCodeError(GramshardError):
    """A user's own function failed. The message has several lines, and holds its traceback."""


class RetryableError(GramshardError):
    """The same command may succeed later, so the work done so far is kept."""


class StorageError(RetryableError):
    """Object storage failed or refused a call."""


class EmptyFileError(GramshardError):
    """An input holds no row."""


class DamagedFileError(GramshardError):
    """A stored file is missing, or is not what its manifest describes."""


class NoLabelError(GramshardError):
    """An input has no column that could be its label."""


class AmbiguousError(GramshardError):
    """A file cannot be read without a flag.

    `settings` holds the likely value, so that detection can go on and find any other missing flags.
    """

    def __init__(self, message: str, **settings: object) -> None:
        super().__init__(message)
        self.settings = settings


def require(condition: object, message: str) -> None:
    """Raise `UsageError` with this message unless the condition is true."""
    if not condition:
        raise UsageError(message)


def flag_of(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


def require_unset(settings: Mapping[str, object], why: str) -> None:
    """Raise `UsageError` if any of these settings, which would have no effect, is not None."""
    for name, value in settings.items():
        require(value is None, f"{flag_of(name)} {why}. Leave it out.")


def require_choice(flag: str, value: object, choices: Sequence[object]) -> None:
    listed = ", ".join(map(str, choices))
    require(value in choices, f"{flag} cannot be {value}. Choose from: {listed}.")


def require_at_least(flag: str, value: float | None, least: float) -> None:
    require(value is None or value >= least, f"{flag} must be {least} or more, not {value}.")


class NoHeldOutRowsError(GramshardError):
    """Raised if a model has trained on all the rows that were to score it."""
