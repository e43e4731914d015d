"""The registry of input formats.

A file has the first format that matches it, so binary formats come before text formats. CSV matches
any file.
"""

from gramshard.readers.formats.class_folders import CLASS_FOLDERS
from gramshard.readers.formats.columnar import ARROW, PARQUET
from gramshard.readers.formats.delimited import CSV, LABEL_AND_TEXT, LINES
from gramshard.readers.formats.json_rows import JSON, JSON_LINES
from gramshard.readers.formats.lines import FASTTEXT
from gramshard.readers.formats.spreadsheet import EXCEL

_BINARY = [PARQUET, ARROW, EXCEL]
_TEXT = [JSON_LINES, JSON, FASTTEXT, CSV, LINES, LABEL_AND_TEXT]
FORMATS = {each.name: each for each in [CLASS_FOLDERS, *_BINARY, *_TEXT]}
