"""From the names that a user gives, which may be folders or globs, to files."""

import glob
from collections.abc import Mapping, Sequence

from gramshard.readers.files.listing import is_clutter, natural_order, split_named_by, visible_files
from gramshard.readers.files.streams import suffix_of
from gramshard.readers.formats import FORMATS
from gramshard.runtime.errors import GramshardError
from gramshard.storage.paths import AnyPath, matching

_TABLE_SUFFIXES = {suffix for each in FORMATS.values() for suffix in each.suffixes}


def expand_splits(named: Mapping[str, Sequence[AnyPath]]) -> dict[str, list[list[AnyPath]]]:
    """Each name's files. No folder or glob brings in rows that are meant to be held out."""
    found = {split: {path: expand(path) for path in paths} for split, paths in named.items()}
    held_out = {
        file.resolve()
        for split in found.keys() - {"train"}
        for files in found[split].values()
        for file in files
    }
    for path, files in found.get("train", {}).items():
        if files != [path]:
            files[:] = [file for file in files if file.resolve() not in held_out]
            _check_one_split(path, files)
    return {split: [found[split][path] for path in paths] for split, paths in named.items()}


def expand(path: AnyPath) -> list[AnyPath]:
    """Files in the order of their names. A folder of class folders counts as one file."""
    if path.is_dir():
        return _files_in(path) or [path]
    if path.exists() or not glob.has_magic(str(path)):
        return [path]
    found = sorted((match for match in matching(path) if not is_clutter(match)), key=natural_order)
    if not found:
        raise GramshardError(f"{path}: no file matches.")
    return list(dict.fromkeys(file for match in found for file in expand(match)))


def _files_in(folder: AnyPath) -> list[AnyPath]:
    """The folder's data files; or none, if it is rather a folder of class folders."""
    files = list(visible_files(folder))
    tables = [file for file in files if suffix_of(file) in _TABLE_SUFFIXES]
    others = [file for file in files if suffix_of(file) not in _TABLE_SUFFIXES]
    classes = {file.parts[len(folder.parts)] for file in others if file.parent != folder}
    classes = {name for name in classes if "=" not in name}  # a partition's files hold rows
    if len(classes) > 1 or (classes and not tables):
        return []
    if tables and others:
        raise GramshardError(
            f"{folder} holds tables, and also {others[0].name}, which may or may not be data. "
            f"Name the files, as in '{folder}/**/*{tables[0].suffix}'."
        )
    return files


def _check_one_split(named: AnyPath, files: list[AnyPath]) -> None:
    if not files:
        raise GramshardError(f"{named} holds no file but those of --test and --valid.")
    depth = next(
        (at for at, part in enumerate(named.parts) if glob.has_magic(part)), len(named.parts)
    )
    splits = {split_named_by("/".join(file.parts[depth:])): file for file in files}
    if "train" in splits and (other := {"test", "valid"} & splits.keys()):
        split = min(other)
        raise GramshardError(
            f"{named} holds {splits[split]} as well as training files, and it would be trained on. "
            f"Pass it with --{split}, or name the training files."
        )
