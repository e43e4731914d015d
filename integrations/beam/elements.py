"""Reads a PCollection's elements: as lines of JSON for a build, or as texts for a model."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gramshard.readers.cells import string_array
from gramshard.readers.labels import cell_text
from gramshard.readers.sniffing.sample import name_key
from gramshard.runtime.errors import GramshardError, require
from gramshard.runtime.messages import listed
from gramshard.schemas.manifest import Columns
from gramshard.schemas.settings import column_names

_to_json = json.JSONEncoder(ensure_ascii=False, sort_keys=True).encode


def fields_of(element: Any) -> Mapping[Any, Any] | None:
    """Return the fields of a dict, `beam.Row`, named tuple or dataclass, and otherwise None."""
    if isinstance(element, Mapping):
        return element
    if hasattr(element, "_asdict"):
        return dict(element._asdict())
    if dataclasses.is_dataclass(element):
        return {x.name: getattr(element, x.name) for x in dataclasses.fields(element)}
    return None


def json_line(element: Any) -> bytes:
    """Return an element as a line of JSON Lines. Equal rows give equal lines, whatever their type.

    A plain tuple or list is written in round brackets, so the reader rejects it. As an array, the
    first one might be taken for a header.
    """
    value = _plain(element)
    line = f"({_to_json(value)[1:-1]})" if isinstance(value, list) else _to_json(value)
    return line.encode(errors="backslashreplace")  # which is JSON's escape for a lone surrogate


def _plain(value: Any) -> Any:
    """Return a value in JSON's own types."""
    if value is None or isinstance(value, str | int | float):
        return value
    if (fields := fields_of(value)) is not None:
        return {str(name): _plain(field) for name, field in fields.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=_to_json)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    for method in ("tolist", "isoformat", "to_rfc3339"):  # NumPy's, Python's and Beam's own types
        if hasattr(value, method):
            return _plain(getattr(value, method)())
    return str(value)


def require_names(keyword: str, columns: Any) -> None:
    """Refuse columns that are given by position."""
    given = columns if isinstance(columns, list | tuple) else [columns]
    require(
        not any(isinstance(column, int) for column in given),
        f"The fields of a PCollection's rows have no order, so give `{keyword}` as names.",
    )


def text_names(chosen: str | Sequence[str], trained: Columns | None) -> Sequence[str]:
    """Return the names of the text columns: the chosen ones, or else those of the training rows."""
    if chosen:
        return column_names(chosen)
    return [trained.names[at] for at in trained.text] if trained and trained.names else ["text"]


def text_fields(elements: Sequence[Any], names: Sequence[str]) -> list[pa.StringArray]:
    """Return the elements' texts as one array for each column, trimmed as a build trims them."""
    rows = [_texts_of(element, names) for element in elements]
    width = max(map(len, rows))
    # An element that is one joined text stands in the last column, whatever shares its batch.
    columns = zip(*([""] * (width - len(row)) + row for row in rows), strict=True)
    return [pc.utf8_trim_whitespace(string_array(list(column))) for column in columns]


def _texts_of(element: Any, names: Sequence[str]) -> list[str]:
    if isinstance(element, str | bytes):
        return [_plain(element)]
    if fields_of(element) is not None:
        cells = _cells_of(element)
        if not any(name_key(name) in cells for name in names):
            raise GramshardError(
                f"A row has no field {listed(list(names))}. It has: {listed(list(cells))}. "
                "Name its text field with `text`."
            )
        return [cell_text(_plain(cells.get(name_key(name)))) for name in names]
    if isinstance(element, list | tuple) and len(element) == len(names) > 1:
        return [cell_text(_plain(text)) for text in element]
    raise GramshardError(
        f"An element must be a text, or a row with the field {listed(list(names))}, and one is "
        f"{element!r:.60}. In RunInference, keyed elements need Beam's KeyedModelHandler."
    )


def _cells_of(row: Any, prefix: str = "") -> dict[str, Any]:
    """Return a row's values by their `name_key`. A nested field is named by its path, as `a.b`."""
    cells: dict[str, Any] = {}
    for name, value in (fields_of(row) or {}).items():
        cells |= {name_key(f"{prefix}{name}"): value} | _cells_of(value, f"{prefix}{name}.")
    return cells
