"""Who may write to an output folder, and how a new result takes the place of an old one."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gramshard.schemas.document import Document
from gramshard.schemas.errors import DamagedFileError, GramshardError
from gramshard.schemas.files import DATA_FOLDER, UNFINISHED, StoredFile
from gramshard.schemas.paths import AnyPath, children, fetch_each

# What an interrupted job, or a file browser, leaves behind.
LEFTOVER = re.compile(rf"{DATA_FOLDER}|{UNFINISHED}|\..+\.work-[0-9a-f]{{16}}|\.DS_Store")


def data_folder(root: AnyPath, key: str) -> AnyPath:
    return root / f"data-{key}"


def check_vacant(root: AnyPath, allowed: Iterable[str] = ()) -> None:
    """Refuse a folder that cannot be written or that holds someone else's files."""
    _check_writable(root)
    names = {path.name for path in children(root)}
    if foreign := sorted(name for name in names - {*allowed} if not LEFTOVER.fullmatch(name)):
        raise GramshardError(
            f"{root} holds something else ({foreign[0]}). Give -o a new or empty folder."
        )


def _check_writable(root: AnyPath) -> None:
    nearest = root
    while not nearest.exists():
        if nearest == nearest.parent:
            raise GramshardError(f"There is no bucket {nearest}. Create it, or give -o another.")
        nearest = nearest.parent
    if not nearest.is_dir():
        raise GramshardError(f"{nearest} is a file. Give -o a new or empty folder.")
    if isinstance(nearest, Path) and not os.access(nearest, os.W_OK):
        raise GramshardError(f"{nearest} cannot be written to. Give -o another folder.")


def missing_files(root: AnyPath, document: Document) -> list[AnyPath]:
    listed = [root / file.path for file in document.files()]
    present = {path for folder in {path.parent for path in listed} for path in children(folder)}
    return [path for path in listed if path not in present]


def needs_writing(root: AnyPath, kind: type[Document], key: str, overwrite: bool) -> bool:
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
    if missing := missing_files(root, finished):
        raise DamagedFileError(f"{missing[0]} is missing. {advice}")
    return False


def commit(root: AnyPath, document: Document) -> None:
    """Point `root` at the new files in one step, then delete those of the result it replaces."""
    replaced = _listed_files(root, type(document))
    document.save(root)
    kept = {file.path for file in document.files()}
    stale = [root / file.path for file in replaced if file.path not in kept]
    list(fetch_each(root, lambda path: path.unlink(missing_ok=True), stale))
    for folder in {path.parent for path in stale}:
        with suppress(OSError):  # it still holds a file that is not ours
            folder.rmdir()


def _listed_files(root: AnyPath, kind: type[Document]) -> list[StoredFile]:
    try:
        return kind.load(root).files()
    except GramshardError:  # with no readable list, nothing is known to be ours
        return []
