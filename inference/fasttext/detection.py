"""Telling a file of fastText's from a model's folder. It is quick to import."""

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
