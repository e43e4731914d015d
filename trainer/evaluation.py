"""Scoring a model on a dataset's split or on a labelled file. Each row counts once."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch.nn.functional import cross_entropy

from gramshard.readers.formats import detect_layouts
from gramshard.readers.inputs import expand
from gramshard.readers.labels import commonest_spellings, label_key, sort_labels
from gramshard.readers.rejects import EXAMPLES, check_rejected
from gramshard.readers.rows import read_rows
from gramshard.runtime.progress import Progress
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.errors import GramshardError
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.paths import AnyPath, StrPath, as_path
from gramshard.schemas.ragged import Ragged
from gramshard.schemas.settings import ReadSettings, require
from gramshard.trainer.checkpoints import Score
from gramshard.trainer.classifier import Classifier
from gramshard.trainer.fasttext import FastText
from gramshard.trainer.feeding import feed
from gramshard.trainer.group import Group
from gramshard.trainer.scores import Evaluation
from gramshard.trainer.stream import ShardStream

_BATCH_ROWS = 1_024
Answers = Counter[tuple[str, int]]  # rows by the source's label and the model's output


def evaluate(
    model: StrPath, data: StrPath, split: str | None = None, progress: bool = False, **reading: Any
) -> Evaluation:
    """By default a dataset's test split, or else its validation rows. `reading` is for a file."""
    classifier, path = Classifier(model), as_path(data)
    with Progress(progress) as bars:
        if (path / Manifest.FILE_NAME).exists():
            return _evaluate_split(classifier, Dataset(path), split, bars)
        require(split is None, f"--split is for a dataset, and {path} is not one.")
        return _evaluate_file(classifier, path, ReadSettings(**reading), bars)


@torch.no_grad()
def validate(model: FastText, dataset: Dataset, group: Group) -> Score | None:
    """The model's score on the `valid` split, shared out over the ranks."""
    if "valid" not in dataset.manifest.splits:
        return None
    stream = ShardStream(
        dataset.root, "valid", _BATCH_ROWS, 0, group.rank, group.size, dataset.cache_dir
    )
    totals = torch.zeros(3, dtype=torch.float64, device=group.device)
    for _, inputs, labels in feed(stream, model):
        logits = model(inputs)
        known = labels < logits.shape[1]  # a label that training never saw is simply a miss
        loss = cross_entropy(logits, labels.where(known, -1), ignore_index=-1, reduction="sum")
        totals += torch.stack([loss, known.sum(), (logits.argmax(dim=1) == labels).sum()])
    loss_sum, known_rows, right = group.add_up(totals.tolist())
    if not known_rows:
        return None
    return Score(loss=loss_sum / known_rows, accuracy=right / dataset.split("valid").rows)


def _evaluate_split(
    classifier: Classifier, dataset: Dataset, split: str | None, progress: Progress
) -> Evaluation:
    _check_same_ids(classifier, dataset)
    split = split or _held_out_split(dataset)
    progress.start("Evaluate", dataset.split(split).rows, "rows")
    answers: Answers = Counter()
    for batch in ShardStream(dataset.root, split, _BATCH_ROWS, rank=0, world_size=1):
        labels = (dataset.manifest.label_values[label][0] for label in batch.labels.tolist())
        answers.update(_answer(classifier, labels, batch.tokens, batch.bigrams))
        progress.advance(batch.global_rows)
    return _tabulate(classifier, split, answers, dataset.split(split).rejected)


def _evaluate_file(
    classifier: Classifier, path: AnyPath, settings: ReadSettings, progress: Progress
) -> Evaluation:
    layouts = detect_layouts(expand(path), settings, classifier.manifest.columns)
    progress.start("Evaluate", None, "rows")
    answers: Answers = Counter()
    rejected, examples = 0, list[str]()
    for file, rows in ((layout.path, rows) for layout in layouts for rows in read_rows(layout)):
        labels = rows.batch["label"].to_pylist()
        answers.update(_answer(classifier, labels, *classifier.encode(rows.texts)))
        rejected += len(rows.rejects)
        examples += [reject.describe(file) for reject in rows.rejects[: EXAMPLES - len(examples)]]
        progress.advance(len(rows))
    check_rejected(rejected, answers.total() + rejected, examples, settings.max_rejected)
    if not answers:
        raise GramshardError(f"No row of {path} could be used. {'; '.join(examples)}")
    return _tabulate(classifier, str(path), answers, rejected)


def _held_out_split(dataset: Dataset) -> str:
    for split in ("test", "valid"):
        if split in dataset.manifest.splits:
            return split
    raise GramshardError(
        f"{dataset.root} has no test or validation rows. Name a labelled file, or pass "
        "--split train."
    )


def _check_same_ids(classifier: Classifier, dataset: Dataset) -> None:
    own, other = classifier.manifest, dataset.manifest
    if (own.vocab.checksum, own.tokenizer.checksum, own.text) != (
        other.vocab.checksum,
        other.tokenizer.checksum,
        other.settings.text_settings,
    ):
        raise GramshardError(
            f"{dataset.root} has another vocabulary or other text settings than "
            f"{classifier.root}, so its ids mean other things. Evaluate on the file "
            f"itself, or build it with --vocab-from {classifier.root}."
        )


def _answer(
    classifier: Classifier, labels: Iterable[str], tokens: Ragged, bigrams: Ragged
) -> Iterable[tuple[str, int]]:
    pieces = classifier.logits(tokens, bigrams)
    return zip(labels, (at for logits in pieces for at in logits.argmax(1).tolist()), strict=True)


def _tabulate(classifier: Classifier, source: str, answers: Answers, rejected: int) -> Evaluation:
    rows_by_spelling: Counter[str] = Counter()
    for (spelling, _), rows in answers.items():
        rows_by_spelling[spelling] += rows
    known = classifier.known_labels
    unseen = {k: v for k, v in commonest_spellings(rows_by_spelling).items() if k not in known}
    names = {**known, **unseen}
    pairs: Counter[tuple[str, str]] = Counter()
    for (spelling, output), rows in answers.items():
        pairs[names[label_key(spelling)], classifier.labels[output]] += rows
    unseen_labels = sort_labels(unseen.values())
    return Evaluation(source, classifier.labels + unseen_labels, unseen_labels, pairs, rejected)
