"""`gramshard inspect`, `show` and `verify`."""

from typing import Annotated

import typer

from gramshard.cli.flags import DatasetArgument, JsonOption
from gramshard.cli.terminal import counted, note, printable, say, say_json
from gramshard.schemas.errors import DamagedFileError

_ROWS_BY_DEFAULT = 10


def inspect(dataset: DatasetArgument, json: JsonOption = False) -> None:
    """Describe a dataset: its splits, labels, buckets and vocabulary."""
    from gramshard.cli.reports import print_manifest
    from gramshard.schemas.manifest import Manifest
    from gramshard.schemas.paths import as_path

    manifest = Manifest.load(as_path(dataset))
    if json:
        say_json(manifest.model_dump(mode="json"))
    else:
        print_manifest(manifest)


def show(
    dataset: DatasetArgument,
    split: Annotated[str, typer.Option(metavar="NAME", help="train, valid or test.")] = "train",
    row: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="This row, counted from 0.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="How many rows: 10, or 1 with --row.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every row.")] = False,
    json: JsonOption = False,
) -> None:
    """Print rows as tokens, in the order of the input."""
    from gramshard.inspection.rows import decode_rows
    from gramshard.schemas.dataset import Dataset

    if limit is None:
        limit = _ROWS_BY_DEFAULT if row is None else 1
    for decoded in decode_rows(Dataset(dataset), split, row or 0, None if everything else limit):
        if json:
            say_json(decoded)
        else:
            texts = (
                ", ".join(decoded.get("labels", [decoded["label"]])),
                " ".join(decoded["tokens"]),
            )
            print(decoded["row"], *map(printable, texts), sep="\t")


def verify(dataset: DatasetArgument) -> None:
    """Check every file's checksum, and that every row is there once."""
    from gramshard.inspection.verification import find_faults
    from gramshard.schemas.dataset import Dataset

    opened = Dataset(dataset)
    if faults := find_faults(opened, show_progress=True):
        for fault in faults:
            note(fault)
        raise DamagedFileError(
            f"{dataset} has {counted(len(faults), 'fault')}. Build it again with --overwrite."
        )
    rows = sum(split.rows for split in opened.manifest.splits.values())
    files = len(opened.manifest.files())
    say(f"{dataset} is sound: {counted(rows, 'row')} in {counted(files, 'file')}.")
