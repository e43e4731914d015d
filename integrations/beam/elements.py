"""Reads a PCollection's elements as texts for a model."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gramshard.readers.cells import string_array
from gramshard.readers.formats.json_rows import fields_by_path
from gramshard.readers.labels import cell_text
from gramshard.readers.memory.rows import fields_of, plain
from gramshard.readers.sniffing.sample import name_key
from gramshard.runtime.errors import GramshardError, require
from gramshard.runtime.messages import listed
from gramshard.schemas.manifest import Columns
from gramshard.schemas.settings import column_names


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
        return [plain(element)]
    if fields_of(element) is not None:
        cells = {name_key(path): cell for path, cell in fields_by_path(plain(element))}
        if not any(name_key(name) in cells for name in names):
            raise GramshardError(
                f"A row has no field {listed(list(names))}. It has: {listed(list(cells))}. "
                "Name its text field with `text`."
            )
        return [cell_text(cells.get(name_key(name))) for name in names]
    if isinstance(element, list | tuple) and len(element) == len(names) > 1:
        return [cell_text(plain(text)) for text in element]
    raise GramshardError(
        f"An element must be a text, or a row with the field {listed(list(names))}, and one is "
        f"{element!r:.60}. In RunInference, keyed elements need Beam's KeyedModelHandler."
    )
