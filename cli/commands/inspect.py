"""`gramshard inspect`, `show`, `verify` and `diff`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from gramshard.cli import flags
from gramshard.cli.terminal import note, say, say_json
from gramshard.runtime.errors import DamagedFileError, require
from gramshard.runtime.messages import counted, printable

if TYPE_CHECKING:
    from gramshard.storage.document import Document
    from gramshard.storage.paths import AnyPath

_DEFAULT_LIMIT = 10


def inspect(
    target: Annotated[
        str,
        typer.Argument(metavar="DATASET", help="A dataset, a model, a shard or a scored corpus."),
    ],
    json: flags.JsonOption = False,
    html: flags.HtmlOption = None,
) -> None:
    """Describe a dataset, and report problems such as leakage, duplicates and class imbalance."""
    from gramshard.cli.reports import datasets
    from gramshard.inspection import scores
    from gramshard.inspection.tables import describe_model
    from gramshard.schemas.model_manifest import ModelManifest
    from gramshard.storage.paths import as_path

    path = as_path(target)
    path = path.parent if path.name in ("manifest.json", "model.json") else path
    is_shard = path.is_file()
    is_model = not is_shard and (path / ModelManifest.FILE_NAME).is_file()
    require(not (html and (is_shard or is_model)), "--html needs a dataset. For a model, use eval.")
    if not is_shard and scores.is_scored_corpus(path):
        require(not html, "--html needs a dataset. A scored corpus has --json.")
        found = scores.load_scores(path)
        say_json(found.model_dump(mode="json")) if json else datasets.print_scores(found)
    elif is_shard:
        from gramshard.inspection.single_shard import describe_shard

        (say_json if json else datasets.print_shard)(describe_shard(path))
    elif is_model and json:
        say_json(ModelManifest.load(path).model_dump(mode="json"))
    elif is_model:
        datasets.print_lines(describe_model(ModelManifest.load(path)))
    else:
        _inspect_dataset(path, json, None if html is None else as_path(html))


def _inspect_dataset(root: "AnyPath", json: bool, page: "AnyPath | None") -> None:
    from gramshard.cli.reports.datasets import print_dataset
    from gramshard.inspection.findings import find_problems
    from gramshard.inspection.padding import load_with_real_padding

    manifest, statistics = load_with_real_padding(root)
    if statistics is None:
        note("The dataset has no statistics, so duplicates are unknown. Rebuild with --overwrite.")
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
    dataset: flags.DatasetArgument,
    split: Annotated[
        str, typer.Option(metavar="NAME", help="The split: train, valid or test.")
    ] = "train",
    row: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Start at this row, counted from 0.")
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only rows with this label.")
    ] = None,
    bucket: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Only this length bucket, counted from 0."),
    ] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this shard, by file name or number.")
    ] = None,
    token: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="Only rows with this token. Repeatable."),
    ] = None,
    sample: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Print a random sample of N rows.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="The seed for --sample. By default 0.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Rows to print. By default 10, or 1 with --row."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Print every row.")] = False,
    json: flags.JsonOption = False,
) -> None:
    """Print a dataset's rows in input order, with their labels, tokens, sources and columns."""
    from gramshard.inspection.rows import RowFilter, decode_rows, extra_texts, label_text
    from gramshard.schemas.dataset import Dataset

    has_limit = limit is not None
    require(sample is None or not (has_limit or everything), "--sample takes no --limit or --all.")
    require(sample is not None or seed is None, "--seed is for --sample. Leave it out.")
    require(not (has_limit and everything), "Give --limit or --all, not both.")
    if sample is not None:
        limit, seed = sample, seed or 0
    elif not (has_limit or everything):
        limit = _DEFAULT_LIMIT if row is None else 1
    selection = RowFilter(label=label, bucket=bucket, shard=shard, tokens=token or (), seed=seed)
    for found in decode_rows(Dataset(dataset), split, row or 0, limit, selection):
        if json:
            say_json(found)
        else:
            source = f"{found['file']}:{found['record']}"
            texts = label_text(found), " ".join(found["tokens"]), source, *extra_texts(found)
            print(found["row"], *map(printable, texts), sep="\t")


def verify(
    target: Annotated[str, typer.Argument(metavar="DATASET", help="A dataset or a model.")],
) -> None:
    """Check that no file is missing or damaged, and that every row is stored exactly once."""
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
        note(f"{path} is a stray left by an unfinished job. It is harmless.")
    for fault in faults:
        note(fault)
    if faults:
        raise DamagedFileError(
            f"{root} has {counted(len(faults), 'fault')}. Move any stray files away. To repair "
            "anything else, build or train it again with --overwrite."
        )
    say(f"{root} is valid: {rows}{counted(len(document.files()), 'file')}.")


def diff(
    before: Annotated[str, typer.Argument(metavar="A", help="A dataset.")],
    after: Annotated[str, typer.Argument(metavar="B", help="The dataset to compare it with.")],
    json: flags.JsonOption = False,
) -> None:
    """Compare two datasets: their settings, rows, labels, vocabulary and lengths."""
    from gramshard.cli.reports.datasets import print_changes
    from gramshard.inspection.differences import compare
    from gramshard.schemas.dataset import Dataset

    (say_json if json else print_changes)(compare(Dataset(before), Dataset(after)))
