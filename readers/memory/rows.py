"""Rows that are Python objects, such as dicts, in JSON's own types."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

_ENCODERS = {x: json.JSONEncoder(ensure_ascii=False, sort_keys=x).encode for x in (False, True)}


def fields_of(row: Any) -> Mapping[Any, Any] | None:
    """Return the fields of a dict, `beam.Row`, named tuple or dataclass, and otherwise None."""
    if isinstance(row, Mapping):
        return row
    if hasattr(row, "_asdict"):
        return dict(row._asdict())
    if dataclasses.is_dataclass(row):
        return {x.name: getattr(row, x.name) for x in dataclasses.fields(row)}
    return None


def json_line(row: Any, sort_keys: bool = True) -> bytes:
    """Return a row as a line of JSON Lines. Equal rows give equal lines, whatever their type.

    A plain tuple or list is written in round brackets, so the reader rejects it. As an array, the
    first one might be taken for a header.
    """
    value, to_json = plain(row), _ENCODERS[sort_keys]
    line = f"({to_json(value)[1:-1]})" if isinstance(value, list) else to_json(value)
    return line.encode(errors="backslashreplace")  # which is JSON's escape for a lone surrogate


def plain(value: Any) -> Any:
    """Return a value in JSON's own types."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if (fields := fields_of(value)) is not None:
        return {str(name): plain(field) for name, field in fields.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=_ENCODERS[True])
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    for method in ("tolist", "as_py", "isoformat", "to_rfc3339"):  # NumPy, Arrow, Python and Beam
        if hasattr(value, method):
            return plain(getattr(value, method)())
    return value if isinstance(value, str | int | float) else str(value)


def are_strings(rows: list[Any]) -> bool:
    """Return whether each row is a plain string, and so needs no conversion of its own."""
    return set(map(type, rows)) == {str}


def is_missing(value: Any) -> bool:
    """Return whether a `plain` value is None or NaN."""
    return value is None or value != value
