"""The error for a package that an extra, or the small serving install, has left out."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from gramshard.runtime.errors import GramshardError


@contextmanager
def explaining_missing_packages() -> Iterator[None]:
    """Say what to install, if the block fails to import one of gramshard's requirements."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0].replace("_", "-")
        if not (target := _install_target(package)):
            raise
        raise GramshardError(
            f"This needs {package}, which is not installed. In a clone: pip install {target}"
        ) from error


def _install_target(package: str) -> str | None:
    """Return what pip must install to bring this package, by gramshard's own metadata."""
    from importlib.metadata import distributions  # which is slow to import

    lines = (line for own in distributions(name="gramshard") for line in own.requires or ())
    for line in lines:
        if re.match(rf"{re.escape(package)}(?![\w-])", line):
            if not (extra := re.search(r'extra == "(\w+)"', line)):
                return "."
            if extra[1] not in ("dev", "bench"):
                return f"'.[{extra[1]}]'"
    return None
