"""Read JSON rows, which are objects or arrays. A nested key is named by its path, as in `a.b`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from gramshard.readers.cells import Cells, Row, batch_rows, string_array
from gramshard.readers.files.streams import suffix_of
from gramshard.readers.formats.base import FileStart, Format
from gramshard.readers.formats.json_documents import document_values, find_rows
from gramshard.readers.formats.json_values import BROKEN, Value, line_values
from gramshard.readers.label_sets import DISPUTED
from gramshard.readers.labels import cell_text
from gramshard.readers.layout import FileLayout, ReadRequest
from gramshard.readers.limits import check_width
from gramshard.readers.rejects import Reject
from gramshard.readers.sniffing.columns import choose_columns
from gramshard.readers.sniffing.header import split_header
from gramshard.readers.sniffing.sample import UNNAMED, label_rank, name_key, take_sample
from gramshard.readers.sniffing.table import SampleTable
from gramshard.runtime.errors import EmptyFileError, GramshardError
from gramshard.schemas.manifest import Columns

_SUFFIXES = (".json", ".jsonl", ".ndjson")
_JSON_START = re.compile(r'\s*((\[\s*)?\{\s*"[^"\n]*"\s*:|\[\s*\[\s*")')
_key_of = lru_cache(maxsize=1_024)(name_key)


def _has_one_row_per_line(start: str) -> bool:
    """Return False if the text is one array, or holds objects that span several lines."""
    if re.match(r"\s*\[\s*[^\s\[{].*\]\s*\n\s*\[", start):
        return True
    return not re.match(r"\s*(\[|\{[ \t]*\n|\{.*[{\[,][ \t]*\n\s+\")", start)


def read(layout: FileLayout, wanted: list[int], batch_chars: int) -> Iterator[Cells]:
    keys = list(map(name_key, layout.columns.names or ()))
    rows = (_row(value, keys, layout) for value in values_in(layout))
    return batch_rows(rows, layout, wanted, batch_chars)


def values_in(layout: FileLayout) -> Iterator[Value]:
    """Yield the file's JSON values, one for each row after any header."""
    if layout.format == "JSON":
        values = document_values(layout.path, layout.encoding, layout.rows_at)
    else:
        values = line_values(layout.path, layout.encoding, layout.excerpt)
    header_record = layout.header_record
    return (x for x in values if x.record > header_record) if header_record else values


def fault_of(value: Value, layout: FileLayout) -> str | None:
    """Return the reason to reject this value, or None if it is a valid row."""
    if value.parsed is BROKEN:
        return "broken JSON"
    if layout.has_array_rows:
        is_whole = isinstance(value.parsed, list) and len(value.parsed) == layout.columns.width
        return None if is_whole else "wrong number of fields"
    return None if value.source.startswith(("{", '"')) else "not a JSON object"


def object_source(source: str) -> str:
    """Return the JSON of a valid row as an object. A row that is a string becomes its `text`."""
    return source if source.startswith("{") else f'{{"text": {source}}}'


def _describe(json_format: str, request: ReadRequest) -> FileLayout:
    path, rows_at = request.path, find_rows(request)
    name = "JSON" if rows_at else json_format
    remarks = [f"its rows are under {'.'.join(rows_at.keys)}"] if rows_at and rows_at.keys else []
    no_columns = Columns(width=0, names=None, text=[], label=None)
    layout = request.layout(name, no_columns, rows_at=rows_at, remarks=remarks)
    values = take_sample(values_in(layout), lambda value: len(value.source))
    if not values:
        raise EmptyFileError(f"{path} is empty.")
    arrays = [value for value in values if isinstance(value.parsed, list)]
    if 2 * len(arrays) > len(values):
        return _describe_arrays(request, layout, arrays)
    names = _names_in(values, request)
    keys = list(map(name_key, names))
    rows = (_row(value, keys, layout) for value in values)
    cells = [row.values for row in rows if isinstance(row, Row)]
    table = SampleTable(str(path), string_array(names).to_pylist(), cells, len(names))
    return layout.model_copy(update={"columns": choose_columns(table, request)})


def _describe_arrays(request: ReadRequest, layout: FileLayout, values: list[Value]) -> FileLayout:
    rows = [value.parsed for value in values]
    if layout.rows_at and len(names := list(layout.rows_at.names)) == len(rows[0]):
        header, table = None, SampleTable(str(request.path), names, rows, len(names))
    else:
        header, texts = split_header([list(map(cell_text, row)) for row in rows], request)
        table = replace(texts, rows=rows if header is None else rows[header + 1 :])
    header_record = 0 if header is None else values[header].record
    found = {"columns": choose_columns(table, request), "header_record": header_record}
    return layout.model_copy(update=found | {"has_array_rows": True})


def _names_in(values: list[Value], request: ReadRequest) -> list[str]:
    """Return the column names. An object that may hold labels, like spaCy's `cats`, is one."""
    names: dict[str, str] = {}
    inner_keys: dict[str, set[str]] = defaultdict(set)
    fields = [field for value in values for field in fields_by_path(value.parsed)]
    parents = {name.rpartition(".")[0] for name, _ in fields}
    kept = set(map(name_key, request.extras.keep))
    for name, field in fields:
        if name in parents and field in ([], DISPUTED):
            continue
        if not isinstance(field, dict) or name_key(name) in kept:
            names.setdefault(name_key(name), name)
        elif not any(isinstance(x, dict | list) or _is_word(x) for x in field.values()):
            inner_keys[name] |= field.keys()
    for name, keys in inner_keys.items():
        looks_like_labels = label_rank(name) < UNNAMED and len(keys) > 1
        if looks_like_labels or name_key(name) in request.expected_names:
            names.setdefault(name_key(name), name)
    check_width(request.path, len(names))
    starts_broken = values[0].parsed is BROKEN
    if not names or (starts_broken and sum(x.parsed is not BROKEN for x in values) < 2):
        cause = "broken JSON" if starts_broken else "no JSON objects"
        raise GramshardError(
            f"{request.path} holds {cause}: {values[0].source[:60]} ... "
            'Each row must be an object or an array: {"text": ..., "label": ...}.'
        )
    if (first := request.extras.first) and first.names:  # a rare key may first appear in later rows
        names |= {name_key(x): x for x in map(first.names.__getitem__, first.kept.values())}
    return list(names.values())


def _is_word(value: Any) -> bool:
    return isinstance(value, str) and not re.fullmatch(r"[-+\d.eE]+", value)


def fields_by_path(parsed: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the path and the value of each field of a row, at any depth."""
    if isinstance(parsed, str):  # the file is a list of texts to predict labels for
        yield "text", parsed
    elif isinstance(parsed, dict):
        for name, value in parsed.items():
            if isinstance(value, list) and value and isinstance(value[0], dict):
                yield from _fields_through(value, f"{prefix}{name}.")
                continue
            yield prefix + name, value
            if isinstance(value, dict):
                yield from fields_by_path(value, f"{prefix}{name}.")


def _fields_through(objects: list[Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """Yield each path through a list of objects, with its plain values collected in a list.

    A value that is itself a list or an object is a whole annotation. If those of one path differ,
    its value is `DISPUTED`.
    """
    found: dict[str, list[Any]] = defaultdict(list)
    fields = (x for item in objects if isinstance(item, dict) for x in fields_by_path(item, prefix))
    for name, value in fields:
        found[name].append(value)
    for name, values in found.items():
        if not isinstance(values[0], list | dict):
            yield name, values
        else:
            spellings = {" ".join(sorted(cell_text(value).split())) for value in values}
            yield name, values[0] if len(spellings) == 1 else DISPUTED


def _row(value: Value, keys: list[str], layout: FileLayout) -> Row | Reject:
    if fault := fault_of(value, layout):
        return Reject(value.record, fault, value.source)
    if layout.has_array_rows:
        return Row(value.record, value.parsed, value.source)
    fields = {_key_of(name): field for name, field in fields_by_path(value.parsed)}
    values = list(map(fields.get, keys))
    if "[]" in value.source:  # a path through an empty list leads to an empty list
        parents = (fields.get(key.rpartition(".")[0]) for key in keys)
        values = [parent if parent == [] else x for x, parent in zip(values, parents, strict=True)]
    return Row(value.record, values, value.source)


def _is_json(start: FileStart) -> bool:
    looks_like_it = _JSON_START.match(start.text) or suffix_of(start.path) in _SUFFIXES
    return bool(looks_like_it) and not start.settings.delimiter


_SETTINGS = ["text", "label", "header", "encoding", "rows"]
JSON = Format("JSON", _is_json, partial(_describe, "JSON"), read, _SETTINGS, _SUFFIXES)
JSON_LINES = JSON._replace(
    name="JSON Lines",
    matches=lambda start: _is_json(start) and _has_one_row_per_line(start.text),
    describe=partial(_describe, "JSON Lines"),
    splits_by="lines",
)
