"""Concatenating Parquet files without decoding them, which Arrow cannot do.

Pages hold no file offsets, so they are copied as they are, and only the footer is rewritten. It is
in Thrift's compact protocol. The field numbers are those of `parquet.thrift`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

_MAGIC = b"PAR1"
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_FILE_ROWS, _ROW_GROUPS = 3, 4  # of FileMetaData
_COLUMNS, _GROUP_OFFSET, _ORDINAL = 1, 5, 7  # of RowGroup
_CHUNK_OFFSET, _COLUMN_METADATA = 2, 3  # of ColumnChunk
_PAGE_OFFSETS = (9, 10, 11)  # of ColumnMetaData: its first data, index and dictionary page
_LAST_ORDINAL = 2**15 - 1
Edit = Callable[[bytes], bytes]


def concatenate(files: Iterable[bytes]) -> Iterator[bytes]:
    """Yield one file with the row groups of all these, which have one schema and no page index."""
    yield _MAGIC
    footer, groups, rows, shift = b"", list[bytes](), 0, 0
    for file in files:
        start = len(file) - 8 - int.from_bytes(file[-8:-4], "little")
        own = {number: value for number, _, value in _fields(file[start:-8])}
        footer = footer or file[start:-8]
        if _integer(own[_FILE_ROWS]):
            for group in _items(own[_ROW_GROUPS]):
                groups.append(_moved_group(group, shift, min(len(groups), _LAST_ORDINAL)))
            rows, shift = rows + _integer(own[_FILE_ROWS]), shift + start - len(_MAGIC)
            yield file[len(_MAGIC) : start]
    edits = {_FILE_ROWS: lambda _: _as_integer(rows), _ROW_GROUPS: lambda _: _as_list(groups)}
    footer = _edited(edits, footer)
    yield footer + len(footer).to_bytes(4, "little") + _MAGIC


def _moved_group(group: bytes, shift: int, ordinal: int) -> bytes:
    def move(offset: bytes) -> bytes:
        """An offset of 0 means that there is none."""
        return _as_integer(_integer(offset) and _integer(offset) + shift)

    move_pages = partial(_edited, dict.fromkeys(_PAGE_OFFSETS, move))
    move_chunk = partial(_edited, {_CHUNK_OFFSET: move, _COLUMN_METADATA: move_pages})
    edits: dict[int, Edit] = {
        _COLUMNS: lambda chunks: _as_list(list(map(move_chunk, _items(chunks)))),
        _GROUP_OFFSET: move,
        _ORDINAL: lambda _: _as_integer(ordinal),
    }
    return _edited(edits, group)


def _edited(edits: Mapping[int, Edit], struct: bytes) -> bytes:
    """Return a struct in which the values of some fields are replaced."""
    fields = _fields(struct)
    return b"".join(header + edits.get(n, bytes)(value) for n, header, value in fields) + b"\0"


def _fields(data: bytes, at: int = 0) -> Iterator[tuple[int, bytes, bytes]]:
    """Yield the number, the header and the encoded value of each field of the struct at `at`."""
    number = 0
    while data[at]:
        step, kind, start = data[at] >> 4, data[at] & 15, at + 1
        if step:
            number += step
        else:
            number, start = _integer(data, start), _varint(data, start)[1]
        end = start if kind in (_TRUE, _FALSE) else _end_of(data, start, kind)
        yield number, data[at:start], data[start:end]
        at = end


def _items(data: bytes, at: int = 0) -> Iterator[bytes]:
    """Yield the encoded elements of the list at `at`."""
    size, kind, at = _list_header(data, at)
    for _ in range(size):
        start, at = at, _end_of(data, at, kind)
        yield data[start:at]


def _end_of(data: bytes, at: int, kind: int) -> int:
    if kind in (_I16, _I32, _I64):
        return _varint(data, at)[1]
    if kind == _BINARY:
        return sum(_varint(data, at))
    if kind in (_LIST, _SET):
        return _list_header(data, at)[2] + sum(map(len, _items(data, at)))
    if kind == _STRUCT:
        return at + sum(len(header) + len(value) for _, header, value in _fields(data, at)) + 1
    return at + {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}[kind]  # Parquet uses no map


def _list_header(data: bytes, at: int) -> tuple[int, int, int]:
    """Return a list's size, its elements' type, and where they start."""
    size, start = _varint(data, at + 1) if data[at] >> 4 == 15 else (data[at] >> 4, at + 1)
    return size, data[at] & 15, start


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Return an unsigned number, and where it ends."""
    value = shift = 0
    while data[at] & 128:
        value, shift, at = value | (data[at] & 127) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def _integer(data: bytes, at: int = 0) -> int:
    """Decode a signed number that is not negative."""
    return _varint(data, at)[0] >> 1


def _as_varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _as_varint(value >> 7)


def _as_integer(value: int) -> bytes:
    return _as_varint(value << 1)


def _as_list(structs: list[bytes]) -> bytes:
    size = len(structs)
    header = bytes([min(size, 15) << 4 | _STRUCT]) + (_as_varint(size) if size >= 15 else b"")
    return header + b"".join(structs)
