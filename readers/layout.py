"""What is known of a file before its rows are read, and what is asked of it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import Field

from gramshard.readers.sniffing.sample import name_key
from gramshard.schemas.manifest import Columns, LabelForm
from gramshard.schemas.settings import ReadSettings
from gramshard.storage.files import PathText, Struct
from gramshard.storage.paths import AnyPath, PathField


@dataclass(frozen=True)
class ReadRequest:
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
        chosen = (*self.settings.text, *self.settings.label_columns)
        names = [name for name in chosen if name and not name.isdecimal()]
        if self.like and self.like.names:
            places = (*self.like.text, *self.like.labels)
            names += [self.like.names[at] for at in places]
        return {name_key(name) for name in names if not name.isdecimal()}


class Piece(NamedTuple):
    """One of the equal shares of a file that different workers read."""

    number: int
    total: int

    def of(self, units: int) -> range:
        return range(units * self.number // self.total, units * (self.number + 1) // self.total)


class RowsAt(Struct):
    """Where a JSON document keeps its rows."""

    keys: list[str]
    by_column: bool = False  # each member there is a column, and not a row
    names: Sequence[str] = ()  # of the places in rows that are arrays


class FileLayout(Struct):
    path: PathField
    format: str
    columns: Columns
    encoding: str | None = None
    delimiter: str = ""
    sheet: str = ""
    header_record: int = 0  # counted from 1; 0 without a header
    sample_labels: Sequence[str] = ()
    class_names: Sequence[str] = ()  # from the file's metadata, by label number
    remarks: Sequence[PathText] = ()  # on what was left out, for the summary
    rows_at: RowsAt | None = None
    has_array_rows: bool = False
    has_line_rows: bool = False  # of class folders: a row is a line, and not a file
    quote: str | None = None
    label: str | None = None  # of every row, from the file's name
    labels: str = Field(default="one", exclude=True)  # to a row: one, several or none
    label_separator: str | None = Field(default=None, exclude=True)
    # To read less than the file. Its records then count from the start of that.
    piece: Piece = Field(default=Piece(0, 1), exclude=True)
    excerpt: bytes | None = Field(default=None, exclude=True)  # of a text file: whole lines
    quoted: bool | None = Field(default=None, exclude=True)  # as judged at the start of a CSV file

    def identity(self) -> dict[str, Any]:
        """For a build's key. A field that 0.3.0 lacked counts only where it is in use."""
        fields = self.model_dump(mode="json", exclude={"path"})
        if self.columns.label_form == LabelForm():
            del fields["columns"]["label_form"]
        later = ("rows_at", "has_array_rows", "has_line_rows", "quote", "label")
        return {name: value for name, value in fields.items() if value or name not in later}

    @property
    def label_names(self) -> Sequence[str]:
        """By number, or by place among flags."""
        names, form = self.columns.names, self.columns.label_form
        if not (form.flags and form.columns and names):
            is_named = not form.flags or len(self.class_names) == form.flags
            return self.class_names if is_named else list(map(str, range(form.flags)))
        parts = [names[at].rpartition(".") for at in form.columns]
        share_a_path = len({path for path, _, _ in parts}) == 1  # as in `scores.spam`
        return [(x[2] if share_a_path else "".join(x)) or str(at) for at, x in enumerate(parts)]
