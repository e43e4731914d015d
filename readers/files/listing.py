"""List a folder's data files, skipping those that other programs leave beside them."""

import re
from collections.abc import Iterator

from gramshard.schemas.manifest import Manifest
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.storage.files import DATA_FOLDER
from gramshard.storage.paths import AnyPath

# Operating systems, Excel, Spark, Hugging Face and gramshard itself leave these beside data.
_CLUTTER = re.compile(
    r"\..*|~\$.*|thumbs\.db|desktop\.ini|__macosx|_success|_(common_)?metadata|_temporary"
    rf"|dataset_(infos?|dict)\.json|state\.json|{DATA_FOLDER}",
    re.IGNORECASE,
)
_NOTES = re.compile(r"(readme|licen[cs]e)(\.\w+)?", re.IGNORECASE)  # as folders, they are classes
_SPLIT_WORDS = {"train": "train|training", "valid": "valid|validation|val|dev", "test": "test"}


def visible_files(folder: AnyPath) -> Iterator[AnyPath]:
    """Yield the data files in the folder and its subfolders, in natural order."""
    for path in sorted(folder.iterdir(), key=natural_order):
        if not is_clutter(path):
            yield from visible_files(path) if path.is_dir() else [path]


def is_clutter(path: AnyPath) -> bool:
    """Return whether the path is a hidden file, metadata, a README, or gramshard's own output."""
    if _CLUTTER.fullmatch(path.name):
        return True
    if path.is_dir():
        return Manifest.exists_in(path) or ModelManifest.exists_in(path)
    return bool(_NOTES.fullmatch(path.name))


def split_named_by(name: str) -> str | None:
    """Return the split that a file or folder name mentions, or None."""
    for split, words in _SPLIT_WORDS.items():
        if re.search(rf"(?<![a-z])({words})(?![a-z])", name.lower()):
            return split
    return None


def natural_order(path: AnyPath) -> list[tuple[str, int, str]]:
    """Return a sort key that puts `part-2` before `part-10`."""
    return [(text, int(n or 0), n) for text, n in re.findall(r"([^0-9]*)([0-9]*)", str(path))]
