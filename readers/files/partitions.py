"""Labels that a file's name gives: `good=a.txt`, and partition folders such as `label=food/`."""

import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from gramshard.storage.paths import AnyPath, StrPath, as_path, matching

_NULL = "__HIVE_DEFAULT_PARTITION__"


def labelled_path(name: StrPath) -> tuple[str | None, AnyPath]:
    """The label, if this is `LABEL=FILE` and not itself the name of something."""
    given = isinstance(name, str) and re.fullmatch(r"((?:(?!://)[^=])+)=(.+)", name, re.DOTALL)
    if not given or Path(given[0]).exists() or any(matching(Path(given[0]))):
        return None, as_path(name)
    path = as_path(given[2])
    return given[1], path.expanduser() if isinstance(path, Path) else path


def partitions_of(file: AnyPath) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in file.parts[:-1])
    return {unquote(key): unquote(x) * (x != _NULL) for key, is_pair, x in pairs if key and is_pair}


def varying_partitions(files: Iterable[AnyPath]) -> list[str]:
    """The keys that are columns. One that all files share, such as `seed=1`, tells nothing."""
    values: dict[str, set[str]] = {}
    for key, value in (pair for file in files for pair in partitions_of(file).items()):
        values.setdefault(key, set()).add(value)
    return [key for key in values if len(values[key]) > 1]
