"""scikit-learn's `X` as a table of texts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from gramshard.readers.formats.columnar import as_cells
from gramshard.readers.memory.rows import are_strings, fields_of, plain
from gramshard.readers.memory.tables import (
    ArrowRows,
    ObjectRows,
    column_array,
    naming_columns,
    open_rows,
)
from gramshard.readers.sniffing.table import SampleTable
from gramshard.runtime.errors import require
from gramshard.schemas.settings import column_names


class Features(NamedTuple):
    """The columns of `X`."""

    table: pa.Table
    is_named: bool  # whether `X` had names for them, as a list or an array has not
    source: ArrowRows | None = None  # it knows which names were integers

    @classmethod
    def of(cls, X: Any) -> "Features":
        require(not isinstance(X, str), 'X must hold a text for each row, as in ["..."].')
        require(not hasattr(X, "toarray"), "X must hold raw text. Leave the vectorizer out.")
        rows = open_rows(X)
        if isinstance(rows, ArrowRows):
            batches = list(rows.batches)
            return cls(pa.Table.from_batches(batches) if batches else pa.table({}), True, rows)
        if isinstance(rows, ObjectRows):
            objects = [fields_of(row) or {} for row in rows.rows]
            names = {name: None for row in objects for name in row}
            columns = {str(x): column_array([row.get(x) for row in objects]) for x in names}
            return cls(pa.table(columns), True)
        arrays = list(map(column_array, _columns_of(list(rows))))
        own = getattr(X, "name", None)
        first = own if own and isinstance(own, str) else "text"
        made_up = [f"text {at + 1}" if at else first for at in range(len(arrays))]
        return cls(pa.table(arrays, made_up), False)

    def positions_of(self, text: Any) -> list[int]:
        """Return the positions of the columns that `text` names, or else of all of them."""
        names = self.table.schema.names
        text = naming_columns({"text": text}, self.source)["text"] if self.source else text
        header = SampleTable("X", names, [], len(names))
        if chosen := [at for x in column_names(text) for at in header.positions_of(x, "--text")]:
            return chosen
        for name, column in zip(names, self.table.columns, strict=True):
            is_text = "string" in str(column.type) or column.null_count == len(column)
            advice = "Name the text columns with --text, or leave that column out of X."
            require(is_text, f'The column "{name}" of X holds {column.type}, not text. {advice}')
        return list(range(len(names)))

    def texts(self, positions: Sequence[int]) -> pa.Table:
        """Return these columns as strings, with "" for a missing text."""
        chosen = self.table.select(positions)
        columns = [[as_cells(chunk, False) for chunk in x.chunks] for x in chosen.columns]
        return pa.table([pa.chunked_array(x, pa.string()) for x in columns], chosen.schema.names)


def _columns_of(rows: list[Any]) -> list[list[Any]]:
    if are_strings(rows):
        return [rows]
    cells = [row if isinstance(row, list) else [row] for row in map(plain, rows)]
    require(len({*map(len, cells)}) <= 1, "Every row of X must have as many texts.")
    return list(map(list, zip(*cells, strict=True)))
