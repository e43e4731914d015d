"""The formats that a corpus can be read from and written back in."""

import pyarrow as pa

from gramshard.pipelines.scoring.formats.base import CorpusFile
from gramshard.pipelines.scoring.formats.columnar import ArrowFile, ParquetFile
from gramshard.pipelines.scoring.formats.json_rows import JsonArrayFile, JsonLinesFile
from gramshard.pipelines.scoring.formats.text import CsvFile, LinesFile
from gramshard.readers.layout import FileLayout
from gramshard.runtime.errors import GramshardError

_FORMATS: dict[str, type[CorpusFile]] = {
    "Parquet": ParquetFile,
    "Arrow": ArrowFile,
    "JSON Lines": JsonLinesFile,
    "JSON": JsonArrayFile,
    "CSV": CsvFile,
    **dict.fromkeys(("lines", "fastText", "label and text"), LinesFile),
}


def open_corpus_file(layout: FileLayout, added: dict[str, pa.DataType]) -> CorpusFile:
    """Return the file, if it can be written again with these columns `added`."""
    if layout.format not in _FORMATS or layout.rows_at or layout.has_array_rows:
        raise GramshardError(
            f"score cannot write {layout.format} in the layout of {layout.path}. Save it as JSON "
            "Lines, CSV or Parquet, or label it with predict --file."
        )
    file = _FORMATS[layout.format](layout, added)
    file.refuse_taken(layout.columns.names or ())
    return file
