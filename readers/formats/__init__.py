"""The input formats. A file has the first in this list that matches it, so binary ones lead."""

from gramshard.readers.formats import (
    class_folders,
    columnar,
    delimited,
    json_rows,
    lines,
    spreadsheet,
)

_IN_ORDER = [
    class_folders.CLASS_FOLDERS,
    *(columnar.PARQUET, columnar.ARROW),
    spreadsheet.EXCEL,
    *(json_rows.JSON_LINES, json_rows.JSON),
    lines.FASTTEXT,
    *(delimited.CSV, delimited.LINES, delimited.LABEL_AND_TEXT),
]
FORMATS = {each.name: each for each in _IN_ORDER}
