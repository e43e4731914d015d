"""The values of kept columns, whose types are known only once every file has been read.

Until then a value is its exact text, with a bit for each type that can hold it without loss. A
column gets the first type that can hold all its values, however its rows were divided into batches.
"""

import base64
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from gramshard.readers.arrow_values import as_json, to_plain_types
from gramshard.schemas.manifest import KeptType

_TYPES: tuple[KeptType, ...] = get_args(KeptType)
_BOOL, _INT, _UINT, _FLOAT, _STRING = (1 << at for at in range(len(_TYPES)))
_ANY = (1 << len(_TYPES)) - 1  # as a null has
_RANGES = {_INT: (-(2**63), 2**63 - 1), _UINT: (0, 2**64 - 1), _FLOAT: (-(2**53), 2**53)}
_LONGEST_NUMBER = 100


class JsonNumber(str):
    """A number in a JSON file, as it was written."""

    __slots__ = ()


def kept_from_text(cells: pa.StringArray) -> pa.StructArray:
    """Return the cells of a text file as kept values. An empty cell is null."""
    return kept_from_arrow(pc.if_else(pc.equal(cells, ""), None, cells))


def kept_from_arrow(column: pa.Array) -> pa.StructArray:
    """Return a column of any type as kept values."""
    if isinstance(column.type, pa.UuidType):
        return kept_from_python(column.to_pylist())
    column = to_plain_types(column)
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        column.validate(full=True)  # this checks that they are UTF-8
        return _kept(column.cast(pa.string()), np.where(column.is_null(), _ANY, _STRING))
    return kept_from_python(column.to_pylist())


def kept_from_python(values: Sequence[Any]) -> pa.StructArray:
    """Return values of any types as kept values. A list or a mapping becomes its JSON text."""
    found = list(map(_text_and_types, values))
    texts = [text and text.encode("utf-8", "backslashreplace") for text, _ in found]
    return _kept(pa.array(texts, pa.string()), [types for _, types in found])


class KeptTypes(BaseModel):
    """For each kept column, the bits of the types that can hold all its values so far."""

    bits: dict[str, int] = {}

    @classmethod
    def of(cls, rows: pa.RecordBatch) -> Self:
        columns = {name: kept.field("types").to_numpy() for name, kept in kept_in(rows).items()}
        return cls(bits={name: int(np.bitwise_and.reduce(x)) for name, x in columns.items()})

    def add(self, other: "KeptTypes") -> None:
        for name, bits in other.bits.items():
            self.bits[name] = self.bits.get(name, _ANY) & bits

    @property
    def narrowest(self) -> dict[str, KeptType]:
        """Each column's type. A column of nulls is text."""
        bits = {name: _STRING if x == _ANY else x for name, x in self.bits.items()}
        return {name: _TYPES[(x & -x).bit_length() - 1] for name, x in bits.items()}


def typed_columns(rows: pa.RecordBatch, types: Mapping[str, str]) -> pa.StructArray:
    """Return the rows' kept columns with these types. One that their file lacks is null."""
    kept = kept_in(rows)
    texts = (kept[x].field("text") if x in kept else pa.nulls(len(rows)) for x in types)
    columns = [text.cast(kind) for text, kind in zip(texts, types.values(), strict=True)]
    return pa.StructArray.from_arrays(columns, list(types))


def kept_in(rows: pa.RecordBatch) -> dict[str, pa.StructArray]:
    """Return the kept values of a batch from `read_rows`, by column name."""
    if "columns" not in rows.schema.names:
        return {}
    return dict(zip(rows["columns"].type.names, rows["columns"].flatten(), strict=True))


def _kept(texts: pa.StringArray, types: Any) -> pa.StructArray:
    return pa.StructArray.from_arrays([texts, np.asarray(types, np.uint8)], ["text", "types"])


def _text_and_types(value: Any) -> tuple[str | None, int]:
    match value:
        case bool():
            return str(value).lower(), _BOOL | _STRING
        case int():
            fitting = (bit for bit, (low, high) in _RANGES.items() if low <= value <= high)
            return str(value), sum(fitting) | _STRING
        case float() if math.isfinite(value):
            return repr(value), _FLOAT | _STRING
        case None | float():  # JSON, and so a WebDataset shard, has no NaN or infinity
            return None, _ANY
        case JsonNumber():
            text, types = _text_and_types(_with_numbers(value))
            return str(value), types if text else _STRING
        case list() | dict():
            return as_json(_with_numbers(value)), _STRING
        case bytes():
            return base64.b64encode(value).decode(), _STRING
    return str(value), _STRING


def _with_numbers(value: Any) -> Any:
    """Return a parsed JSON value with numbers in place of their spellings."""
    if isinstance(value, list):
        return list(map(_with_numbers, value))
    if isinstance(value, dict):
        return {name: _with_numbers(field) for name, field in value.items()}
    if not isinstance(value, JsonNumber):
        return value
    is_exact = len(value) <= _LONGEST_NUMBER and value != "-0"
    return json.loads(value) if is_exact else str(value)
