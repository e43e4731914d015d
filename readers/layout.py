"""What is known of a file before its rows are read, and what is asked of it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import Field

from gramshard.readers.sample import name_key
from gramshard.schemas.files import NamingText, Record
from gramshard.schemas.manifest import Columns
from gramshard.schemas.paths import AnyPath, PathField
from gramshard.schemas.settings import ReadSettings


@dataclass(frozen=True)
class Request:
    path: AnyPath
    settings: ReadSettings
    like: Columns | None  # of a related file, to be preferred where this one has them
    answers: Collection[str] | None  # if the file is read without labels: those a model can give

    @property
    def labelled(self) -> bool:
        return self.answers is None

    @property
    def expected_names(self) -> set[str]:
        """Names that, if a row holds them, mark it as the header."""
        chosen = (*self.settings.text, self.settings.label)
        names = [name for name in chosen if name and not name.isdecimal()]
        if self.like and self.like.names:
            places = (*self.like.text, self.like.label)
            names += [self.like.names[at] for at in places if at is not None]
        return {name_key(name) for name in names if not name.isdecimal()}


class Piece(NamedTuple):
    """One of the equal shares of a file that different workers read."""

    number: int
    total: int

    def of(self, units: int) -> range:
        return range(units * self.number // self.total, units * (self.number + 1) // self.total)


class Layout(Record):
    path: PathField
    format: str
    columns: Columns
    encoding: str | None = None
    delimiter: str = ""
    sheet: str = ""
    header_record: int = 0  # counted from 1; 0 without a header
    sample_labels: Sequence[str] = ()
    class_names: Sequence[str] = ()  # from the file's metadata, by label number
    remarks: Sequence[NamingText] = ()  # on what was left out, for the summary
    labels: str = Field(default="one", exclude=True)  # to a row: one, several or none
    label_separator: str | None = Field(default=None, exclude=True)
    # To read less than the file. Its records then count from the start of that.
    piece: Piece = Field(default=Piece(0, 1), exclude=True)
    excerpt: bytes | None = Field(
        default=None, exclude=True
    )  # that piece of a text file: whole lines
    quoted: bool | None = Field(default=None, exclude=True)  # as judged at the start of a CSV file
