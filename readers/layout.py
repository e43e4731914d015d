"""A request to read a file, and the layout that is detected before its rows are read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import Field

from gramshard.readers.sniffing.sample import ColumnSample, name_key
from gramshard.schemas.manifest import Columns, LabelForm
from gramshard.schemas.settings import ReadSettings
from gramshard.storage.files import PathText, Struct
from gramshard.storage.paths import AnyPath, PathField


class ExtraColumns(NamedTuple):
    """What to read for each row besides its text and its classes. Columns are given as in flags."""

    target: bool = False  # whether the label is a number, for regression
    weight: str | None = None
    keep: Sequence[str] = ()
    first: Columns | None = None  # if set, the weight and the kept columns follow that file's
    required: bool = True  # whether it is an error for a later file to lack one of them

    @property
    def name_keys(self) -> set[str]:
        """The keys of the columns that were chosen by name."""
        chosen = (*self.keep, self.weight)
        return {name_key(name) for name in chosen if name and not name.isdecimal()}


NO_EXTRAS = ExtraColumns()


@dataclass(frozen=True)
class ReadRequest:
    """A file whose layout is to be detected, with the user's settings and other hints."""

    path: AnyPath
    settings: ReadSettings
    like: Columns | None  # a related file's columns, which are preferred if this file has them
    known_labels: Collection[str] | None  # a model's labels, if only the texts are to be read
    extras: ExtraColumns

    @property
    def labelled(self) -> bool:
        return self.known_labels is None

    def could_be_label(self, column: ColumnSample) -> bool:
        return column.has_numbers if self.extras.target else column.could_be_label

    @property
    def expected_names(self) -> set[str]:
        """The keys of the column names that identify a row as the header."""
        chosen = (*self.settings.text, *self.settings.label_columns)
        names = [name for name in chosen if name and not name.isdecimal()]
        if self.like and self.like.names:
            places = (*self.like.text, *self.like.labels)
            names += [self.like.names[at] for at in places]
        return {name_key(name) for name in names if not name.isdecimal()} | self.extras.name_keys

    def layout(
        self, name: str, columns: Columns, header_record: int = 0, **fields: object
    ) -> "FileLayout":
        """Return this file's layout in the text format `name`, with the requested encoding."""
        source = {"path": self.path, "format": name, "encoding": self.settings.encoding}
        table = {"columns": columns, "header_record": header_record}
        return FileLayout.model_validate(source | table | fields)


class Piece(NamedTuple):
    """One of the equal shares of a file that different workers read."""

    number: int
    total: int

    def of(self, units: int) -> range:
        """Return this piece's share of `range(units)`."""
        return range(units * self.number // self.total, units * (self.number + 1) // self.total)


class RowsAt(Struct):
    """Where a JSON document keeps its rows."""

    keys: list[str]
    by_column: bool = False  # whether each member is a column instead of a row
    names: Sequence[str] = ()  # the column names, if the rows are arrays


class FileLayout(Struct):
    """Everything that is needed to read a file's rows: its format, dialect and columns."""

    path: PathField
    format: str
    columns: Columns
    encoding: str | None = None
    delimiter: str = ""
    sheet: str = ""
    header_record: int = 0  # counted from 1; 0 without a header
    sample_labels: Sequence[str] = ()
    class_names: Sequence[str] = ()  # from the file's metadata, by label number
    remarks: Sequence[PathText] = ()  # notes for the summary on what was not read
    rows_at: RowsAt | None = None
    has_array_rows: bool = False
    has_line_rows: bool = False  # in class folders, whether a row is a line instead of a file
    quote: str | None = None
    label: str | None = None  # the label of every row, if the file's name gives one
    labels: str = Field(default="one", exclude=True)  # labels per row: one, several or none
    label_separator: str | None = Field(default=None, exclude=True)
    has_target: bool = Field(default=False, exclude=True)  # whether the label is a number
    # These select a part of the file. Records are then numbered from the start of that part.
    piece: Piece = Field(default=Piece(0, 1), exclude=True)
    excerpt: bytes | None = Field(default=None, exclude=True)  # whole lines of a text file
    quoted: bool | None = Field(default=None, exclude=True)  # detected at the start of a CSV file

    def identity(self) -> dict[str, Any]:
        """Return the fields that go into a build's key.

        A field that version 0.3.0 lacked is included only if it is set, so that stored keys match.
        """
        fields = self.model_dump(mode="json", exclude={"path"})
        for name in ("label_form", "weight", "kept", "decimal_marks"):
            if getattr(self.columns, name) in (LabelForm(), None, {}):
                del fields["columns"][name]
        later = ("rows_at", "has_array_rows", "has_line_rows", "quote", "label")
        return {name: value for name, value in fields.items() if value or name not in later}

    @property
    def is_json(self) -> bool:
        return self.format in ("JSON", "JSON Lines")

    @property
    def label_names(self) -> Sequence[str]:
        """The name for each label number, or for each position in a vector of flags."""
        names, form = self.columns.names, self.columns.label_form
        if not (form.flags and form.columns and names):
            is_named = not form.flags or len(self.class_names) == form.flags
            return self.class_names if is_named else list(map(str, range(form.flags)))
        parts = [names[at].rpartition(".") for at in form.columns]
        share_a_path = len({path for path, _, _ in parts}) == 1  # as in `scores.spam`
        return [(x[2] if share_a_path else "".join(x)) or str(at) for at, x in enumerate(parts)]
