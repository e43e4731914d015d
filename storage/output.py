"""Output folders: checking that one may be written, and replacing its result atomically."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from gramshard.runtime.errors import DamagedFileError, GramshardError, RetryableError
from gramshard.storage.document import Document
from gramshard.storage.files import DATA_FOLDER, UNFINISHED, Struct, checksum
from gramshard.storage.output_guard import Version, check_unchanged, locked_folder, version_of
from gramshard.storage.paths import AnyPath, PathField, children, fetch_each

# What an interrupted job, or a file browser, leaves behind.
LEFTOVER = re.compile(rf"{DATA_FOLDER}|{UNFINISHED}|\..+\.work-[0-9a-f]{{16}}|\.DS_Store")


class Output(Struct):
    """A folder that a job will write, and its state when the job began."""

    root: PathField
    data: PathField  # for the new files
    document: PathField
    replaces: Version  # the document's version when the job began

    @classmethod
    def of(cls, root: AnyPath, kind: type[Document], key: str) -> Self:
        """Choose a data folder that the current result does not use, in case the job fails."""
        document = root / kind.FILE_NAME
        replaces, taken = version_of(document), folders_in_use(root, kind)
        usual, spare = data_folders(root, key)
        data = spare if usual in taken else usual
        return cls(root=root, data=data, document=document, replaces=replaces)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's lock, after checking that no other job has written it since."""
        with locked_folder(self.root):
            self.check_unchanged()
            yield

    def check_unchanged(self) -> None:
        check_unchanged(self.document, self.replaces)

    def commit(self, document: Document) -> None:
        """Point the folder at the new files in one step, then delete those that they replace."""
        finished = _finished(self.root, type(document))
        if finished == document:  # a runner may repeat the step
            return
        self.check_unchanged()
        document.save(self.root)
        kept = {file.path for file in document.files()}
        replaced = finished.files() if finished else []
        stale = [self.root / file.path for file in replaced if file.path not in kept]
        list(fetch_each(self.root, lambda path: path.unlink(missing_ok=True), stale))
        for folder in {path.parent for path in stale}:
            with suppress(OSError):  # it still holds a file that is not ours
                folder.rmdir()


def data_folders(root: AnyPath, key: str) -> tuple[AnyPath, AnyPath]:
    """Return a key's usual data folder, and a spare for replacing a result of the same key."""
    return root / f"data-{key}", root / f"data-{checksum(key.encode())}"


def folders_in_use(root: AnyPath, kind: type[Document]) -> set[AnyPath]:
    """Return the data folders that the finished result in `root` points to."""
    finished = _finished(root, kind)
    return {(root / file.path).parent for file in finished.files()} if finished else set()


def check_empty(root: AnyPath, allowed: Iterable[str] = ()) -> None:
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


def damaged_files(root: AnyPath, document: Document) -> list[AnyPath]:
    """Return the files that are missing or have the wrong size. `verify` checks their contents."""
    sizes = {root / file.path: file.bytes for file in document.files()}
    present = (path for folder in {path.parent for path in sizes} for path in children(folder))
    whole = {path for path in present if path in sizes and path.stat().st_size == sizes[path]}
    return [path for path in sizes if path not in whole]


def needs_writing(root: AnyPath, kind: type[Document], key: str, overwrite: bool) -> bool:
    """Return False if `root` holds the result for `key`. Raise if it must not be written to."""
    if not kind.exists_in(root):
        check_empty(root)
        return True
    if overwrite:
        return True
    advice = "Pass --overwrite to replace it, or give -o another folder."
    finished = kind.load(root)
    if finished.key != key:
        raise GramshardError(
            f"{root} holds a {kind.KIND} made from other inputs or settings. {advice}"
        )
    if damaged := damaged_files(root, finished):
        raise DamagedFileError(f"{damaged[0]} is missing or damaged. {advice}")
    return False


def _finished(root: AnyPath, kind: type[Document]) -> Document | None:
    try:
        return kind.load(root)
    except RetryableError:
        raise
    except GramshardError:  # without a readable manifest, no file is known to be ours
        return None
