"""Take labels from a file's name, as in `good=a.txt`, or its folder, as in `label=food/`."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from gramshard.readers.layout import FileLayout, ReadRequest
from gramshard.readers.sniffing.sample import UNNAMED, label_rank, name_key
from gramshard.runtime.errors import AmbiguousError, NoLabelError
from gramshard.storage.paths import AnyPath, StrPath, as_path, glob_paths

_NULL = "__HIVE_DEFAULT_PARTITION__"


def labelled_path(name: StrPath) -> tuple[str | None, AnyPath]:
    """Split `LABEL=FILE` into a label and a path.

    The label is None if the name has another form, or if it matches an existing file as it is.
    """
    given = isinstance(name, str) and re.fullmatch(r"((?:(?!://)[^=])+)=(.+)", name, re.DOTALL)
    if not given or Path(given[0]).exists() or any(glob_paths(Path(given[0]))):
        return None, as_path(name)
    path = as_path(given[2])
    return given[1], path.expanduser() if isinstance(path, Path) else path


def partitions_of(file: AnyPath) -> dict[str, str]:
    """Return the keys and values of the `key=value` folders above the file."""
    pairs = (folder.partition("=") for folder in file.parts[:-1])
    values = {unquote(key): value for key, equals, value in pairs if key and equals}
    return {key: "" if value == _NULL else unquote(value) for key, value in values.items()}


def varying_partitions(files: Iterable[AnyPath]) -> list[str]:
    """Return the partition keys whose values differ between the files, which count as columns.

    A value that all files share, such as `seed=1`, says nothing about their rows.
    """
    values: dict[str, set[str]] = {}
    for key, value in (pair for file in files for pair in partitions_of(file).items()):
        values.setdefault(key, set()).add(value)
    return [key for key in values if len(values[key]) > 1]


def label_partition(
    request: ReadRequest,
    folders: Collection[str],
    varying: Sequence[str],
    describe: Callable[[ReadRequest], FileLayout],
) -> str | None:
    """Return the partition key that holds the label, or None if no key does.

    The keys and the file's own label column are ranked together by name.
    """
    like = request.like
    wanted = request.settings.label_columns or [(like.label_form.partition or "") if like else ""]
    if any(wanted):
        return next((key for key in folders if name_key(key) == name_key(wanted[0])), None)
    if not (keys := sorted((key for key in varying if key in folders), key=label_rank)):
        return None
    ranks = {key: label_rank(key) for key in keys}
    if ranks[keys[0]] > 0:
        # A key that is named like a label also wins if the file's own label column is ambiguous.
        losing = (NoLabelError, AmbiguousError) if ranks[keys[0]] < UNNAMED else (NoLabelError,)
        with suppress(*losing):
            own = describe(request).columns
            name = own.names[own.labels[0]] if own.names else str(own.labels[0] + 1)
            ranks[name] = label_rank(name)
    best = [name for name in ranks if ranks[name] == min(ranks.values())]
    if len(best) > 1:
        cause = f"{request.path}: several columns and folders could be the label."
        raise AmbiguousError(f"{cause} Pass --label one of: {', '.join(best)}.", label=best[0])
    return best[0] if best[0] in keys else None
