"""Telling a file of fastText's from a model's folder. It is quick to import."""

from gramshard.runtime.errors import require
from gramshard.storage.paths import AnyPath

MAGIC = (793_712_314).to_bytes(4, "little")


def is_fasttext_file(path: AnyPath) -> bool:
    """Return whether the path is a file that is named as fastText's are, or starts as they do."""
    if not path.is_file():
        return False
    if path.suffix.lower() in (".bin", ".ftz"):
        return True
    with path.open("rb") as source:
        return source.read(len(MAGIC)) == MAGIC


def refuse_fasttext_file(path: AnyPath, needed_by: str) -> None:
    """Raise a `UsageError` if the path is a fastText file, which `needed_by` cannot take."""
    require(
        not is_fasttext_file(path),
        f"{needed_by} needs a model that gramshard trained, and {path} is a fastText file, which "
        "can only predict.",
    )
