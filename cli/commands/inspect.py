"""`gramshard inspect`, `show`, `verify` and `diff`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from gramshard.cli.flags import DatasetArgument, HtmlOption, JsonOption
from gramshard.cli.terminal import note, say, say_json
from gramshard.runtime.errors import DamagedFileError, require
from gramshard.runtime.messages import counted, printable

if TYPE_CHECKING:
    from gramshard.storage.document import Document
    from gramshard.storage.paths import AnyPath

_ROWS_BY_DEFAULT = 10


def inspect(
    target: Annotated[str, typer.Argument(metavar="DATASET", help="Or a model, or one shard.")],
    json: JsonOption = False,
    html: HtmlOption = None,
) -> None:
    """Describe a dataset, and say what is wrong with it."""
    from gramshard.cli.reports import datasets
    from gramshard.inspection.tables import model_facts
    from gramshard.schemas.model_manifest import ModelManifest
    from gramshard.storage.paths import as_path

    path = as_path(target)
    path = path.parent if path.name in ("manifest.json", "model.json") else path
    is_shard = path.is_file()
    is_model = not is_shard and (path / ModelManifest.FILE_NAME).is_file()
    require(not (html and (is_shard or is_model)), "--html is for a dataset, or for eval.")
    if is_shard:
        from gramshard.inspection.single_shard import describe_shard

        (say_json if json else datasets.print_shard)(describe_shard(path))
    elif is_model:
        model = ModelManifest.load(path)
        say_json(model.model_dump(mode="json")) if json else datasets.print_lines(
            model_facts(model)
        )
    else:
        _inspect_dataset(path, json, None if html is None else as_path(html))


def _inspect_dataset(root: "AnyPath", json: bool, page: "AnyPath | None") -> None:
    from gramshard.cli.reports.datasets import print_dataset
    from gramshard.inspection.findings import find_problems
    from gramshard.schemas.manifest import Manifest
    from gramshard.schemas.statistics import load_statistics

    manifest = Manifest.load(root)
    statistics = load_statistics(root, manifest)
    if statistics is None:
        note("It holds no statistics, so duplicates are unknown. Build it with --overwrite.")
    if page:
        from gramshard.inspection.pages import check_page_path, write_dataset_page
        from gramshard.schemas.dataset import Dataset

        check_page_path(page)
        write_dataset_page(Dataset(root), page)
        note(f"Wrote {page}.")
    if json:
        findings = {"findings": list(map(asdict, find_problems(manifest, statistics)))}
        measured = statistics.model_dump(mode="json") if statistics else {}
        say_json(manifest.model_dump(mode="json") | measured | findings)
    elif not page:
        print_dataset(manifest, statistics)


def show(
    dataset: DatasetArgument,
    split: Annotated[str, typer.Option(metavar="NAME", help="train, valid or test.")] = "train",
    row: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="This row, counted from 0.")
    ] = None,
    label: Annotated[str | None, typer.Option(metavar="NAME", help="Rows with it.")] = None,
    bucket: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Rows of this bucket, from 0.")
    ] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="NAME", help="Rows of this shard: its file, or number.")
    ] = None,
    token: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Rows that hold it. Repeatable.")
    ] = None,
    sample: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="This many rows, drawn at random.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Of --sample. By default 0.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="How many rows: 10, or 1 with --row.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every row.")] = False,
    json: JsonOption = False,
) -> None:
    """Print rows as tokens, with their origins, in the order of the input."""
    from gramshard.inspection.rows import RowFilter, decode_rows
    from gramshard.schemas.dataset import Dataset

    is_sampled = sample is not None
    require(not is_sampled or (limit is None and not everything), "--sample sets the limit itself.")
    require(is_sampled or seed is None, "--seed is for --sample. Leave it out.")
    require(limit is None or not everything, "Give --limit or --all, not both.")
    if limit is None:
        limit = sample if is_sampled else _ROWS_BY_DEFAULT if row is None else 1
    selection = RowFilter(
        label=label,
        bucket=bucket,
        shard=shard,
        tokens=token or (),
        seed=(seed or 0) if is_sampled else None,
    )
    for found in decode_rows(
        Dataset(dataset), split, row or 0, None if everything else limit, selection
    ):
        if json:
            say_json(found)
        else:
            labels = ", ".join(found.get("labels", [found["label"]]))
            texts = labels, " ".join(found["tokens"]), f"{found['file']}:{found['record']}"
            print(found["row"], *map(printable, texts), sep="\t")


def verify(target: Annotated[str, typer.Argument(metavar="DATASET", help="Or a model.")]) -> None:
    """Check every file, and that every row is there once. Each fault is named."""
    from gramshard.inspection.verification import file_fault, find_faults, leftovers, stray_files
    from gramshard.schemas.dataset import Dataset
    from gramshard.schemas.model_manifest import ModelManifest
    from gramshard.storage.paths import as_path

    root = as_path(target)
    document: Document
    if (root / ModelManifest.FILE_NAME).is_file():
        document, rows = ModelManifest.load(root), ""
        faults = list(filter(None, (file_fault(root, file) for file in document.files())))
        faults += stray_files(root, document)
    else:
        dataset = Dataset(root)
        document, faults = dataset.manifest, find_faults(dataset, show_progress=True)
        rows = f"{counted(sum(x.rows for x in dataset.manifest.splits.values()), 'row')} in "
    for path in leftovers(root, document):
        note(f"{path} is a stray left by an unfinished job, and does no harm.")
    for fault in faults:
        note(fault)
    if faults:
        raise DamagedFileError(
            f"{root} has {counted(len(faults), 'fault')}. Move any strays away. For anything else, "
            "make it again with --overwrite."
        )
    say(f"{root} is sound: {rows}{counted(len(document.files()), 'file')}.")


def diff(
    before: Annotated[str, typer.Argument(metavar="A", help="A dataset.")],
    after: Annotated[str, typer.Argument(metavar="B", help="Another.")],
    json: JsonOption = False,
) -> None:
    """Say what changed between two datasets: settings, rows, labels, vocabulary and lengths."""
    from gramshard.cli.reports.datasets import print_changes
    from gramshard.inspection.differences import compare
    from gramshard.schemas.dataset import Dataset

    (say_json if json else print_changes)(compare(Dataset(before), Dataset(after)))
