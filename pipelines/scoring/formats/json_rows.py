"""JSON Lines and JSON arrays. A row keeps its own bytes, and gains keys at its end."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.inference.writers.tables import on_one_line
from gramshard.pipelines.scoring.formats import text
from gramshard.pipelines.scoring.formats.base import Block, OutputRows, ParsedBlock
from gramshard.readers.arrow_values import as_json
from gramshard.readers.cells import Cells, string_array
from gramshard.readers.formats.json_rows import object_source, values_in
from gramshard.readers.layout import FileLayout
from gramshard.readers.transform import Transformed


class JsonLinesFile(text.TextFile):
    """Arrow parses a regular block. Any other goes through the usual reader, which is slower."""

    ROW_END = "}\n"

    def parse(self, block: Block, whole_rows: bool) -> ParsedBlock:
        if not whole_rows and (parsed := self._parse_regular(block)):
            return parsed
        cells = self.read_lines(block)
        objects = [object_source(cells.content(at)) for at in range(len(cells.records))]
        for row in (row for row in objects if any(f'"{name}"' in row for name in self.added)):
            self.refuse_taken(json.loads(row, strict=False))
        return ParsedBlock(cells, text.count_lines(block), string_array(objects))

    def encode(self, parsed: ParsedBlock, output: OutputRows) -> bytes:
        objects = _rewritten(parsed.rows, output.transformed) if output.transformed else parsed.rows
        objects = objects if output.kept.all() else objects.filter(output.kept)
        opened = pc.binary_slice(objects.view(pa.binary()), 0, -1).view(pa.string())
        comma = pc.if_else(pc.match_substring_regex(opened, r"^\{\s*$"), "", ", ")
        pieces = [opened]
        for name, column in zip(self.added, output.added, strict=True):
            pieces += [comma, f"{as_json(name)}: ", text.as_text(column, as_json)]
            comma = ", "
        return self.as_fragment(*pieces, self.ROW_END)

    def _parse_regular(self, block: Block) -> ParsedBlock | None:
        """Return None unless each line is blank, or is an object whose texts are strings."""
        from pyarrow import json as arrow_json

        data = text.data_of(block)
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1
        offsets = np.concatenate([[0], ends, [len(data)]]).astype(np.int32)
        lines = pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), data)
        with suppress(pa.ArrowException):
            lines.validate(full=True)
            lines = pc.ascii_trim_whitespace(lines)
            filled = np.flatnonzero(pc.binary_length(lines).to_numpy())
            is_dense = len(filled) and filled[-1] == len(filled) - 1
            objects = lines[: len(filled)] if is_dense else lines.take(filled)
            table = arrow_json.read_json(
                pa.BufferReader(data),
                arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                arrow_json.ParseOptions(self._schema, unexpected_field_behavior="ignore"),
            )
            texts = {at: _field(table, path) for at, path in self._text_paths.items()}
            is_object = pc.and_(pc.starts_with(objects, "{"), pc.ends_with(objects, "}"))
            is_whole = not any(column.null_count for column in texts.values())
            if is_whole and len(table) == len(objects) == is_object.true_count:
                return ParsedBlock(Cells(filled + 1, texts, [], str), len(ends), objects)
        return None

    @cached_property
    def _text_paths(self) -> dict[int, list[str]]:
        columns = self.layout.columns
        return {at: (columns.names or [])[at].split(".") for at in columns.text}

    @cached_property
    def _schema(self) -> pa.Schema:
        """The text fields. The added ones are there as null, so that a row that has one fails."""
        schemas = [pa.schema([(name, pa.null()) for name in self.added])]
        for top, *inner in self._text_paths.values():
            kind = reduce(lambda kind, name: pa.struct([(name, kind)]), inner[::-1], pa.string())
            schemas.append(pa.schema([(top, kind)]))
        return pa.unify_schemas(schemas)


class JsonArrayFile(JsonLinesFile):
    """Its elements are read as lines, and are written one to a line."""

    ROW_END = "},\n"

    def count_units(self) -> int:
        return 0

    def blocks(self, units: range | None) -> Iterator[Block]:
        held, size, number = list[str](), 0, 0
        for value in values_in(self.layout):
            held.append(on_one_line(value.source) + "\n")
            if (size := size + len(value.source)) >= text.BLOCK_BYTES:
                yield text.text_block(number, "".join(held).encode())
                held, size, number = [], 0, number + 1
        if held:
            yield text.text_block(number, "".join(held).encode())

    def compress(self, data: bytes) -> bytes:
        """JSON allows no comma after the last row, so `join` puts those between the fragments."""
        return super().compress(data.removesuffix(b",\n"))

    def join(self, fragments: Iterable[bytes]) -> Iterator[bytes]:
        yield super().compress(b"[\n")
        for number, fragment in enumerate(filter(None, fragments)):
            yield (super().compress(b",\n") if number else b"") + fragment
        yield super().compress(b"\n]\n")

    def _layout_of(self, block: Block) -> FileLayout:
        return super()._layout_of(block).model_copy(update={"format": "JSON Lines"})


def _field(table: pa.Table, path: list[str]) -> pa.StringArray:
    return reduce(pc.struct_field, path[1:], table[path[0]].combine_chunks())


def _rewritten(objects: pa.StringArray, transformed: Transformed) -> pa.StringArray:
    """Return the rows that a transform left. Only those whose values changed are encoded again."""
    rows = objects.take(transformed.kept).to_pylist()
    for name, column in transformed.changed.items():
        pairs = zip(transformed.before[name].to_pylist(), column.to_pylist(), strict=True)
        for at, (old, new) in enumerate(pairs):
            if new != old:
                rows[at] = as_json(json.loads(rows[at], strict=False) | {name: new})
    return string_array(rows)
