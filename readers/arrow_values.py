"""Arrow columns of any type, as types that Arrow's kernels and Python can both take."""

import base64
import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from gramshard.runtime.ragged import offsets_of

_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LISTS) and not types.is_map(kind)


def plain(column: pa.Array) -> pa.Array:
    """Without dictionaries, views or extensions, at any depth, and with times as ISO 8601 text.

    Python's `datetime` holds no nanoseconds, and Arrow cannot decode a dictionary of views.
    """
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return plain(column.storage)
    if types.is_dictionary(kind):
        return plain(column.dictionary).take(column.indices)
    if types.is_run_end_encoded(kind):
        return plain(pc.run_end_decode(column))
    if types.is_map(kind):
        return plain(column.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if types.is_struct(kind) and kind.num_fields:
        fields = list(map(plain, column.flatten()))
        return pa.StructArray.from_arrays(fields, [x.name for x in kind], mask=column.is_null())
    if is_list(kind):
        offsets = offsets_of(pc.list_value_length(column).fill_null(0).to_numpy())
        return pa.LargeListArray.from_arrays(
            offsets, plain(column.flatten()), mask=column.is_null()
        )
    if types.is_string_view(kind) or (types.is_temporal(kind) and not types.is_interval(kind)):
        return column.cast(pa.large_string())
    return column.cast(pa.large_binary()) if types.is_binary_view(kind) else column


def python_rows(table: pa.Table) -> list[dict[str, Any]]:
    columns = [plain(column.combine_chunks()) for column in table.columns]
    return list(pa.table(columns, table.schema.names).to_pylist())


def _as_text(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


as_json = json.JSONEncoder(ensure_ascii=False, default=_as_text).encode
