"""Turning a model's answers for batches of rows into an evaluation, for each kind of model."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch

from gramshard.readers.labels import commonest_spellings, label_key, sort_labels
from gramshard.schemas.ragged import Array, Ragged
from gramshard.trainer.classifier import Classifier, like_lengths
from gramshard.trainer.scores import Evaluation, LabelSetEvaluation, MaskEvaluation, Mistake
from gramshard.trainer.serving import MaskFiller

_MISTAKES, _QUOTED_CHARS = 50, 1_000


class Rows(NamedTuple):
    numbers: Array
    tokens: Ragged
    bigrams: Ragged
    labels: list[str]  # as the source spells them
    label_rows: Array  # the row that each belongs to
    quote: Callable[[int], tuple[str, str]]  # a row's text, and where it is


class Source(NamedTuple):
    name: str
    batches: Iterator[Rows]
    rejects: Counter[str]  # complete once the batches are


def score_labels(classifier: Classifier, source: Source) -> Evaluation:
    answers: Counter[tuple[str, int]] = Counter()  # by the source's label and the model's output
    mistakes: list[Mistake] = []
    for rows in filter(lambda rows: rows.labels, source.batches):
        pieces = classifier.probabilities(classifier.features(rows.tokens, rows.bigrams))
        sureness, outputs = map(
            torch.cat, zip(*(piece.max(dim=1) for piece in pieces), strict=True)
        )
        answers.update(zip(rows.labels, outputs.tolist(), strict=True))
        mistakes += islice(_mistakes(classifier, rows, sureness, outputs.tolist()), _MISTAKES)
        mistakes = sorted(mistakes, key=lambda mistake: -mistake.probability)[:_MISTAKES]
    spellings: Counter[str] = Counter()
    for (spelling, _), count in answers.items():
        spellings[spelling] += count
    names, unseen = _name_labels(classifier, spellings)
    pairs: Counter[tuple[str, str]] = Counter()
    for (spelling, output), count in answers.items():
        pairs[names[label_key(spelling)], classifier.labels[output]] += count
    return Evaluation(
        source.name, classifier.labels + unseen, unseen, pairs, source.rejects.total(), mistakes
    )


def _mistakes(
    classifier: Classifier, rows: Rows, sureness: torch.Tensor, outputs: list[int]
) -> Iterator[Mistake]:
    """The surest first."""
    names = {x: classifier.known_labels.get(label_key(x), x) for x in set(rows.labels)}
    for at in sureness.argsort(descending=True, stable=True).tolist():
        label, answer = names[rows.labels[at]], classifier.labels[outputs[at]]
        if label != answer:
            text, place = rows.quote(at)
            yield Mistake(label, answer, float(sureness[at]), text[:_QUOTED_CHARS], place)


def score_label_sets(
    classifier: Classifier, source: Source, top_k: int, threshold: float
) -> LabelSetEvaluation:
    counts = torch.zeros(3, len(classifier.labels), dtype=torch.int64)  # right, answered, true
    right_at_rank = torch.zeros(min(top_k, len(classifier.labels)), dtype=torch.int64)
    unseen: Counter[str] = Counter()
    total = exact = 0
    for piece, true in _with_true_labels(classifier, source, unseen):
        known, answered = true[:, :-1], piece >= threshold
        counts += torch.stack([known & answered, answered, known]).sum(dim=1)
        right_at_rank += known.gather(1, piece.topk(len(right_at_rank)).indices).sum(dim=0)
        exact += int(((known == answered).all(dim=1) & ~true[:, -1]).sum())
        total += len(piece)
    names, unseen_labels = _name_labels(classifier, unseen)
    missed = Counter(names[label_key(spelling)] for spelling in unseen.elements())
    by_label = dict(zip(classifier.labels, map(tuple, counts.T.tolist()), strict=True))
    return LabelSetEvaluation(
        source=source.name,
        rows=total,
        rejected=source.rejects.total(),
        threshold=threshold,
        unseen_labels=unseen_labels,
        exact_rows=exact,
        counts=by_label | {label: (0, 0, missed[label]) for label in unseen_labels},
        right_at_rank=right_at_rank.tolist(),
    )


def _with_true_labels(
    classifier: Classifier, source: Source, unseen: Counter[str]
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Probabilities, and the truth in their shape. One more column stands for all `unseen`."""
    outputs = {label: at for at, label in enumerate(classifier.labels)}
    places = {key: outputs[label] for key, label in classifier.known_labels.items()}
    for rows in source.batches:
        listed = zip(rows.label_rows.tolist(), rows.labels, strict=True)
        spellings = {(row, label_key(label)): label for row, label in listed}
        unseen.update(label for (_, key), label in spellings.items() if key not in places)
        pairs = np.array([(row, places.get(key, len(outputs))) for row, key in spellings])
        done = 0
        for piece in classifier.probabilities(classifier.features(rows.tokens, rows.bigrams)):
            true = torch.zeros(len(piece), len(outputs) + 1, dtype=torch.bool)
            own = pairs[(pairs[:, 0] >= done) & (pairs[:, 0] < done + len(piece))]
            true[own[:, 0] - done, own[:, 1]] = True
            done += len(piece)
            yield piece, true


@torch.no_grad()
def score_masks(filler: MaskFiller, source: Source) -> MaskEvaluation:
    model, total, ranks = filler.model, 0, Counter[int]()
    for rows in source.batches:
        total += len(rows.tokens)
        for chosen in like_lengths(rows.tokens.lengths):
            inputs, (pieces, weights) = model.masked(
                rows.tokens.take(chosen), rows.numbers[chosen], None
            )
            features = model.encode(*model.on_device(inputs))
            best = [piece.topk(5).indices for piece in filler.probabilities(features)]
            if best:
                is_right = (torch.cat(best) == pieces[:, None])[weights > 0]
                ranks.update(torch.where(is_right.any(1), is_right.int().argmax(1), 5).tolist())
    masks = ranks.total()
    first, first_five = ranks[0] / max(masks, 1), (masks - ranks[5]) / max(masks, 1)
    return MaskEvaluation(source.name, total, source.rejects.total(), masks, first, first_five)


def _name_labels(
    classifier: Classifier, spellings: Counter[str]
) -> tuple[dict[str, str], list[str]]:
    """Each label's name by its key, and those that the model never saw."""
    known = classifier.known_labels
    unseen = {key: x for key, x in commonest_spellings(spellings).items() if key not in known}
    return known | unseen, sort_labels(unseen.values())
