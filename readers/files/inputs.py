"""From the names that a user gives, which may be folders or globs, to files."""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence

from gramshard.readers.files.streams import suffix_of
from gramshard.runtime.errors import GramshardError
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.storage.files import DATA_FOLDER
from gramshard.storage.paths import AnyPath, matching

_TABLE_SUFFIXES = {
    *(".csv", ".tsv", ".tab", ".json", ".jsonl", ".ndjson"),
    *(".parquet", ".pq", ".arrow", ".feather", ".xlsx"),
}
# What systems, Excel, Spark, Hugging Face and gramshard itself leave beside data.
_CLUTTER = re.compile(
    r"\..*|~\$.*|thumbs\.db|desktop\.ini|__macosx|_success|_(common_)?metadata|_temporary"
    rf"|dataset_(infos?|dict)\.json|state\.json|{DATA_FOLDER}",
    re.IGNORECASE,
)
_NOTES = re.compile(r"(readme|licen[cs]e)(\.\w+)?", re.IGNORECASE)  # as folders, they are classes
_SPLIT_WORDS = {"train": "train|training", "valid": "valid|validation|val|dev", "test": "test"}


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
    found = sorted((match for match in matching(path) if not is_clutter(match)), key=_natural_order)
    if not found:
        raise GramshardError(f"{path}: no file matches.")
    return list(dict.fromkeys(file for match in found for file in expand(match)))


def visible_files(folder: AnyPath) -> Iterator[AnyPath]:
    for path in sorted(folder.iterdir(), key=_natural_order):
        if not is_clutter(path):
            yield from visible_files(path) if path.is_dir() else [path]


def is_clutter(path: AnyPath) -> bool:
    if _CLUTTER.fullmatch(path.name):
        return True
    if path.is_dir():
        return Manifest.stands_in(path) or ModelManifest.stands_in(path)
    return bool(_NOTES.fullmatch(path.name))


def split_named_by(name: str) -> str | None:
    for split, words in _SPLIT_WORDS.items():
        if re.search(rf"(?<![a-z])({words})(?![a-z])", name.lower()):
            return split
    return None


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


def _natural_order(path: AnyPath) -> list[tuple[str, int, str]]:
    """`part-2` comes before `part-10`."""
    return [(text, int(n or 0), n) for text, n in re.findall(r"([^0-9]*)([0-9]*)", str(path))]
