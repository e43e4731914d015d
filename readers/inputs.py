"""Expand the input names that a user gives, which may be folders or globs, into files."""

import glob
from collections.abc import Mapping, Sequence

from gramshard.readers.files.listing import is_clutter, natural_order, split_named_by, visible_files
from gramshard.readers.files.streams import suffix_of
from gramshard.readers.formats import FORMATS
from gramshard.runtime.errors import GramshardError
from gramshard.storage.paths import AnyPath, glob_paths

_TABLE_SUFFIXES = {suffix for each in FORMATS.values() for suffix in each.suffixes}


def expand_splits(named: Mapping[str, Sequence[AnyPath]]) -> dict[str, list[list[AnyPath]]]:
    """Return the files of each name in each split.

    Validation and test files are left out of any training folder or glob, to prevent leakage.
    """
    found = {split: {path: expand(path) for path in paths} for split, paths in named.items()}
    other_splits = found.keys() - {"train"}
    other_inputs = (files for split in other_splits for files in found[split].values())
    held_out = {file.resolve() for files in other_inputs for file in files}
    for path, files in found.get("train", {}).items():
        if files != [path]:
            files[:] = [file for file in files if file.resolve() not in held_out]
            _check_one_split(path, files)
    return {split: [found[split][path] for path in paths] for split, paths in named.items()}


def expand(path: AnyPath) -> list[AnyPath]:
    """Return the files in natural order. A folder of class folders counts as one file."""
    if path.is_dir():
        return _files_in(path) or [path]
    if path.exists() or not glob.has_magic(str(path)):
        return [path]
    found = sorted(
        (match for match in glob_paths(path) if not is_clutter(match)), key=natural_order
    )
    if not found:
        raise GramshardError(f"{path}: no file matches.")
    return list(dict.fromkeys(file for match in found for file in expand(match)))


def _files_in(folder: AnyPath) -> list[AnyPath]:
    """Return the folder's data files, or an empty list if it is a folder of class folders."""
    files = list(visible_files(folder))
    tables = [file for file in files if suffix_of(file) in _TABLE_SUFFIXES]
    others = [file for file in files if suffix_of(file) not in _TABLE_SUFFIXES]
    classes = {file.parts[len(folder.parts)] for file in others if file.parent != folder}
    classes = {name for name in classes if "=" not in name}  # a partition is not a class
    if len(classes) > 1 or (classes and not tables):
        return []
    if tables and others:
        raise GramshardError(
            f"{folder} holds tables, and also {others[0].name}, which may or may not be data. "
            f"Name the files, as in '{folder}/**/*{tables[0].suffix}'."
        )
    return files


def _check_one_split(named: AnyPath, files: list[AnyPath]) -> None:
    """Raise an error if a training folder or glob is empty, or seems to hold other splits."""
    if not files:
        raise GramshardError(
            f"{named} holds only files that are also passed to --test and --valid."
        )
    wildcards = (at for at, part in enumerate(named.parts) if glob.has_magic(part))
    depth = next(wildcards, len(named.parts))
    splits = {split_named_by("/".join(file.parts[depth:])): file for file in files}
    if "train" in splits and (other := {"test", "valid"} & splits.keys()):
        split = min(other)
        raise GramshardError(
            f"{named} holds {splits[split]} as well as training files, and it would be trained on. "
            f"Pass it with --{split}, or name the training files."
        )
