"""The versions of installed packages."""

from functools import cache


@cache
def installed_version(package: str) -> str:
    from importlib.metadata import PackageNotFoundError, version  # which is slow to import

    try:
        return version(package)
    except PackageNotFoundError:  # other tokenizers need no spaCy, and a checkout no install
        return "not installed"
