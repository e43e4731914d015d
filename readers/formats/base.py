"""The interface of an input format, and the file start that a format is recognized by."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from gramshard.readers.cells import Cells
from gramshard.readers.files.streams import open_bytes, open_text, suffix_of
from gramshard.readers.layout import FileLayout, ReadRequest
from gramshard.runtime.errors import GramshardError
from gramshard.schemas.settings import ReadSettings
from gramshard.storage.paths import AnyPath

_START_BYTES, _START_CHARS = 512, 2**16


@dataclass(frozen=True)
class FileStart:
    """The start of a file, decompressed, and read only when a format asks for it."""

    path: AnyPath
    settings: ReadSettings

    @cached_property
    def data(self) -> bytes:
        with open_bytes(self.path) as source:
            return source.read(_START_BYTES)

    @cached_property
    def text(self) -> str:
        """The start as text. Reading it raises an error if the file is in an unsupported format."""
        path, suffix = self.path, suffix_of(self.path)
        if self.data.startswith(b"\xd0\xcf\x11\xe0"):
            raise GramshardError(
                f"{path} is an old or encrypted Excel file. Save it as .xlsx or CSV."
            )
        if self.data[257:262] == b"ustar":
            raise GramshardError(
                f"{path} is a tar archive. Unpack it, and name its files or folder."
            )
        if self.data and suffix in (".parquet", ".arrow", ".feather", ".xlsx"):
            raise GramshardError(f"{path} is damaged, or is not a valid {suffix} file.")
        with open_text(path, self.settings.encoding) as source:
            text = source.read(_START_CHARS)
        if text.count("\0") > len(text) / 4:
            raise GramshardError(
                f"{path} is not UTF-8 text. Name its encoding, as in --encoding utf-16-le."
            )
        return text


class Format(NamedTuple):
    """An input format. `readers.formats.FORMATS` lists them."""

    name: str  # as the manifest and `FileLayout.format` give it
    matches: Callable[[FileStart], bool]
    describe: Callable[[ReadRequest], FileLayout]
    read: Callable[[FileLayout, list[int], int], Iterator[Cells]]  # called like `read_cells`
    settings: Sequence[str] = ("text", "label")  # the reading settings that apply to it
    suffixes: Sequence[str] = ()  # the extensions that identify a file in a folder as a table
    splits_by: Literal["lines", "batches"] | None = None  # how workers can share one large file
