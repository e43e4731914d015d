"""Who may write to an output folder, and how a new result takes the place of an old one."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gramshard.schemas.document import Document
from gramshard.schemas.errors import DamagedFileError, GramshardError
from gramshard.schemas.files import DATA_FOLDER, StoredFile

# What an interrupted job, or a file browser, leaves behind.
_LEFTOVER = re.compile(rf"{DATA_FOLDER}|\..+\.(unfinished|work-[0-9a-f]{{16}})|\.DS_Store")


def data_folder(root: Path, key: str) -> Path:
    return root / f"data-{key}"


def check_vacant(root: Path, allowed: Iterable[str] = ()) -> None:
    """Refuse a folder that cannot be written or that holds someone else's files."""
    nearest = next(path for path in (root, *root.parents) if path.exists())
    if not nearest.is_dir():
        raise GramshardError(f"{nearest} is a file. Give -o a new or empty folder.")
    if not os.access(nearest, os.W_OK):
        raise GramshardError(f"{nearest} cannot be written to. Give -o another folder.")
    names = {path.name for path in root.iterdir()} if root.exists() else set()
    if foreign := sorted(name for name in names - {*allowed} if not _LEFTOVER.fullmatch(name)):
        raise GramshardError(
            f"{root} holds something else ({foreign[0]}). Give -o a new or empty folder."
        )


def needs_writing(root: Path, kind: type[Document], key: str, overwrite: bool) -> bool:
    """False if `root` holds the result that `key` names. Raises if it is not ours to fill."""
    if not kind.stands_in(root):
        check_vacant(root)
        return True
    if overwrite:
        return True
    advice = "Pass --overwrite to replace it, or give -o another folder."
    finished = kind.load(root)
    if finished.key != key:
        raise GramshardError(
            f"{root} holds a {kind.KIND} made from other inputs or settings. {advice}"
        )
    for file in finished.files():
        if not (root / file.path).is_file():
            raise DamagedFileError(f"{root / file.path} is missing. {advice}")
    return False


def commit(root: Path, document: Document) -> None:
    """Point `root` at the new files in one step, then delete those of the result it replaces."""
    replaced = _listed_files(root, type(document))
    document.save(root)
    kept = {file.path for file in document.files()}
    stale = [root / file.path for file in replaced if file.path not in kept]
    for path in stale:
        path.unlink(missing_ok=True)
    for folder in {path.parent for path in stale}:
        with suppress(OSError):  # it still holds a file that is not ours
            folder.rmdir()


def _listed_files(root: Path, kind: type[Document]) -> list[StoredFile]:
    try:
        return kind.load(root).files()
    except GramshardError:  # with no readable list, nothing is known to be ours
        return []
