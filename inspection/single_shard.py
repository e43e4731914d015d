"""One shard, described from its own bytes, with or without its dataset."""

from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.runtime.errors import DamagedFileError, GramshardError
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.shards import tar_rows
from gramshard.schemas.shards.files import ROW_SCHEMA, UNREADABLE
from gramshard.storage.files import checksum
from gramshard.storage.paths import AnyPath

_SHOWN_VALUES = 3


def describe_shard(path: AnyPath) -> dict[str, Any]:
    with path.open("rb") as source:
        start = source.read(2**12)  # avoids loading a large file that is not a shard
    is_tar = start[12:16] in (b".cls", b".jso")
    if not (is_tar or (start.startswith(b"ARROW1") and b"bigrams" in start)):
        raise GramshardError(f"{path} is not a gramshard dataset, model or shard.")
    data = path.read_bytes()
    entry = _manifest_entry(path, data)
    rows, extras = _decode(path, data)
    lengths = pc.list_value_length(rows["tokens"]).to_numpy()
    counts = sorted(Counter(rows["label"].drop_null().to_pylist()).items())
    names = entry.pop("labels", None)
    return {
        "path": str(path),
        "format": "arrow" if start.startswith(b"ARROW1") else "webdataset",
        "bytes": len(data),
        "rows": len(rows),
        "tokens": int(lengths.sum()),
        "shortest": int(lengths.min()),
        "longest": int(lengths.max()),
        "label_counts": {names[label] if names else str(label): n for label, n in counts},
        **extras,
        **entry,
    }


def _manifest_entry(path: AnyPath, data: bytes) -> dict[str, Any]:
    """Return what the enclosing dataset's manifest says about the shard, if there is one."""
    whole = path.resolve()
    root, name = whole.parent.parent, f"{whole.parent.name}/{whole.name}"
    if not Manifest.exists_in(root):
        return {}
    manifest = Manifest.load(root)
    for split, described in manifest.splits.items():
        for shard in (shard for shard in described.shards if shard.path == name):
            if checksum(data) != shard.checksum:
                raise DamagedFileError(f"{path} is damaged: its checksum does not match.")
            entry = {"dataset": str(root), "split": split, "bucket": shard.bucket}
            return entry | {"labels": manifest.labels}
    return {}


def _decode(path: AnyPath, data: bytes) -> tuple[pa.Table, dict[str, Any]]:
    """Return the columns that every shard has, and a description of the others."""
    with suppress(*UNREADABLE):
        if data.startswith(b"ARROW1"):
            table = pa.ipc.open_file(data).read_all()
            table.validate(full=True)
            columns = dict(zip(table.schema.names, table.columns, strict=True))
        else:
            members = data.removesuffix(tar_rows.END_OF_ARCHIVE)
            columns = tar_rows.decode_columns(members, ROW_SCHEMA)
        rows = pa.table(columns, schema=ROW_SCHEMA)
        rows.validate(full=True)
        required = rows.drop_columns("label").columns
        if len(rows) and not any(column.null_count for column in required):
            return rows, _describe_extras(columns)
    raise DamagedFileError(f"{path} is damaged, or is not one of gramshard's shards.")


def _describe_extras(columns: dict[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if "target" in columns:
        targets = np.asarray(columns["target"], np.float64)
        found |= {"target_mean": float(targets.mean()), "target_std": float(targets.std())}
    if "weight" in columns:
        found["weight_sum"] = float(np.asarray(columns["weight"], np.float64).sum())
    if "columns" in columns:
        first = columns["columns"][:_SHOWN_VALUES]
        first = first if isinstance(first, list) else first.to_pylist()
        found["columns"] = {name: [row[name] for row in first] for name in first[0]}
    return found
