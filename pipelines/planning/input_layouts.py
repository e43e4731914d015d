"""What a build asks of each input file's columns."""

from gramshard.readers.layout import ExtraColumns, FileLayout
from gramshard.runtime.errors import GramshardError
from gramshard.runtime.messages import counted, listed
from gramshard.schemas.manifest import Columns
from gramshard.schemas.settings import BuildSettings


def extra_columns(settings: BuildSettings, first: Columns | None, split: str) -> ExtraColumns:
    """Return what to read from a file of this split. `first` is None for the first file."""
    is_required = split == "train"
    return ExtraColumns(
        settings.is_regression, settings.weight, settings.keep_column, first, is_required
    )


def check_pair(settings: BuildSettings, layout: FileLayout) -> None:
    """Raise an error if the build is of sentence pairs, and the file does not give two texts."""
    texts = list(map(layout.columns.describe, layout.columns.text))
    if settings.pair and len(texts) != 2:
        raise GramshardError(
            f"--pair needs two text columns, and {layout.path} is read with "
            f"{counted(len(texts), 'text column')}: {listed(texts)}. Pass --text once for each "
            "text of the pair."
        )
