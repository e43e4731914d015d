"""Convert Arrow columns of any type to types that both Arrow's kernels and Python support."""

import base64
import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from gramshard.runtime.ragged import offsets_of

_LIST_VIEWS = (pa.ListViewType, pa.LargeListViewType)
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, *_LIST_VIEWS)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS) and not types.is_map(kind)


def to_plain_types(column: pa.Array) -> pa.Array:
    """Return the column without dictionaries, views or extension types, at any depth.

    Times become ISO 8601 text, because Python's `datetime` holds no nanoseconds. Dictionary values
    are converted before they are decoded, because Arrow cannot decode a dictionary of views.
    """
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return to_plain_types(column.storage)
    if types.is_dictionary(kind):
        return to_plain_types(column.dictionary).take(column.indices)
    if types.is_run_end_encoded(kind):
        return to_plain_types(pc.run_end_decode(column))
    if types.is_map(kind):
        return to_plain_types(column.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if types.is_struct(kind) and kind.num_fields:
        fields = list(map(to_plain_types, column.flatten()))
        return pa.StructArray.from_arrays(fields, [x.name for x in kind], mask=column.is_null())
    if is_list(kind):
        offsets = offsets_of(pc.list_value_length(column).fill_null(0).to_numpy())
        items = to_plain_types(column.flatten())
        return pa.LargeListArray.from_arrays(offsets, items, mask=column.is_null())
    if types.is_string_view(kind) or (types.is_temporal(kind) and not types.is_interval(kind)):
        return column.cast(pa.large_string())
    return column.cast(pa.large_binary()) if types.is_binary_view(kind) else column


def python_rows(table: pa.Table) -> list[dict[str, Any]]:
    """Return each row as a dictionary of plain Python values."""
    columns = [to_plain_types(column.combine_chunks()) for column in table.columns]
    return list(pa.table(columns, table.schema.names).to_pylist())


def _as_text(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


as_json = json.JSONEncoder(ensure_ascii=False, default=_as_text).encode
