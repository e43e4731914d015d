"""A masked language model: BERT's encoder, with a head that predicts the masked pieces."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from gramshard.inference.classifier import Classifier
from gramshard.inference.evaluation.evaluators import EvalSource
from gramshard.inference.evaluation.metrics import MaskEvaluation
from gramshard.inference.predictions import FilledText, Prediction, rank, top_predictions
from gramshard.runtime.errors import GramshardError, require, require_at_least
from gramshard.runtime.hashing import random_ints, splitmix64
from gramshard.runtime.ragged import Array, Ragged
from gramshard.schemas.dataset import Dataset
from gramshard.text.tokenizers.hugging_face import HuggingFaceTokenizer
from gramshard.trainer.data.batch import Batch
from gramshard.trainer.layers.heads import Head, Softmax
from gramshard.trainer.models.base import Tensors, group_by_length
from gramshard.trainer.models.bert import Bert

_MASKED_SHARE = 0.15


class FillMask(Bert):
    DEFAULTS: ClassVar[dict[str, Any]] = Bert.DEFAULTS | {"mask_position": None}

    def _make_head(self, width: int) -> Head:
        if self.rules.mask is None:
            raise GramshardError("This tokenizer has no mask token, so there is none to fill.")
        return Softmax(width, self.spec.vocabulary.first_bigram)

    @torch.no_grad()
    def initialize(self, dataset: Dataset) -> list[str]:
        remarks = super().initialize(dataset)
        # A piece's output starts as its embedding, so one that no row masks can still be answered.
        embeddings = self.encoder.get_input_embeddings().weight[: self.head.labels]
        assert isinstance(self.head, Softmax)
        if embeddings.shape == self.head.weight.shape:
            self.head.weight.copy_(embeddings)
        return remarks

    @property
    def is_fixed(self) -> bool:
        return super().is_fixed and self.spec.settings.mask_position is not None

    def example(self, batch: Batch, epoch: int | None) -> tuple[Tensors, Tensors]:
        return self.masked(batch.tokens, batch.rows.numpy(), epoch)

    def masked(self, tokens: Ragged, numbers: Array, epoch: int | None) -> tuple[Tensors, Tensors]:
        """The masks follow from the rows' numbers, so batches and ranks make no difference."""
        tokens = self.fitted(tokens)
        rows, places = self._choose(tokens, numbers, epoch)
        ids, lengths = self.prepare(tokens, tokens)
        pieces = ids[rows, places]
        ids[rows, places] = int(self.rules.mask or 0)
        # Each row weighs 1, however many masks it has; or 0, if it has only its markers.
        has_pieces = tokens.lengths[rows] > sum(self.rules.markers)
        weights = (has_pieces / np.bincount(rows)[rows]).astype(np.float32)
        inputs = ids, lengths, torch.from_numpy(rows), torch.from_numpy(places)
        return inputs, (pieces, torch.from_numpy(weights))

    def encode(self, *inputs: Tensor) -> Tensor:
        """[masks, width]; or, given no masks, a vector for each row."""
        ids, lengths, *masks = inputs
        return self.states(ids, lengths)[tuple(masks) or (slice(None), 0)]

    def _choose(self, tokens: Ragged, numbers: Array, epoch: int | None) -> tuple[Array, Array]:
        """At least one place in each row, and never a marker if the row has more."""
        first, ends = self.rules.markers[0], tokens.lengths - self.rules.markers[1]
        if (position := self.spec.settings.mask_position) is not None:
            return np.arange(len(tokens)), np.clip(ends - 1, 0, position)
        rows = tokens.value_rows()
        places = np.arange(len(rows)) - tokens.offsets[rows]
        seed = np.uint64(random_ints(1, self.spec.settings.seed, "masks", str(epoch))[0])
        chances = (
            splitmix64(splitmix64(numbers)[rows] + seed + places.astype(np.uint64)) >> 11
        ) / 2**53
        chances[(places < first) | (places >= ends[rows])] = 2
        is_masked = chances < _MASKED_SHARE
        is_masked[np.lexsort((chances, rows))[tokens.offsets[:-1][tokens.lengths > 0]]] = True
        return rows[is_masked], places[is_masked]


class MaskFiller(Classifier):
    """Predicts the masked pieces of a text, in place of its label."""

    prediction_type = FilledText

    @property
    def model(self) -> FillMask:
        model = super().model
        assert isinstance(model, FillMask)
        return model

    def predict_fields(
        self, fields: Sequence[pa.StringArray], top_k: int = 1, threshold: float | None = None
    ) -> list[Prediction]:
        """Each text with its masks filled. `[MASK]` serves, whatever the tokenizer's own is."""
        require_at_least("--top-k", top_k, 1)
        self.check_threshold(threshold)
        mask = self._pieces[self.model.rules.mask or 0]
        texts = pc.replace_substring(pc.binary_join_element_wise(*fields, " "), "[MASK]", mask)
        tokens = self.encoder.token_ids(self._untruncated([texts]))
        answers: list[list[Prediction]] = [[] for _ in range(len(tokens))]
        for rows in group_by_length(tokens.lengths):
            for row, answer in self._answer(tokens.take(rows), top_k):
                answers[rows[row]].append(answer)
        return [
            self._fill(text, mask, x) for text, x in zip(texts.to_pylist(), answers, strict=True)
        ]

    def check_threshold(self, threshold: float | None) -> None:
        require(threshold is None, "A fill-mask model takes no --threshold.")

    def evaluate(self, source: EvalSource, top_k: int, threshold: float | None) -> MaskEvaluation:
        total = masks = first = first_five = 0
        for rows in source.batches:
            total += len(rows.tokens)
            for chosen in group_by_length(rows.tokens.lengths):
                inputs, (pieces, weights) = self.model.masked(
                    rows.tokens.take(chosen), rows.numbers[chosen], None
                )
                if best := [rank(piece, 5)[0] for piece in self._piece_probabilities(inputs)]:
                    is_right = (np.concatenate(best) == pieces.numpy()[:, None])[
                        weights.numpy() > 0
                    ]
                    masks += len(is_right)
                    first, first_five = first + is_right[:, 0].sum(), first_five + is_right.sum()
        shares = (float(right / max(masks, 1)) for right in (first, first_five))
        return MaskEvaluation(source.name, total, source.rejects.total(), masks, *shares)

    @torch.no_grad()
    def _piece_probabilities(self, inputs: Tensors) -> Iterator[Array]:
        return self._in_pieces(self.model.encode(*self.model.on_device(inputs)).cpu().numpy())

    def _answer(self, tokens: Ragged, top_k: int) -> list[tuple[int, Prediction]]:
        model = self.model
        ids, lengths = model.prepare(tokens, tokens)
        rows, places = ids.eq(model.rules.mask or 0).nonzero(as_tuple=True)
        if len(rows) != (tokens.values == model.rules.mask).sum():
            raise GramshardError(
                f"A mask stands past the {model.longest} pieces that the encoder reads. "
                "Shorten that text."
            )
        pieces = self._piece_probabilities((ids, lengths, rows, places))
        answers = [x for piece in pieces for x in top_predictions(piece, self._pieces, top_k)]
        return list(zip(rows.tolist(), answers, strict=True))

    def _fill(self, text: str, mask: str, answers: list[Prediction]) -> FilledText:
        """The rest of the text stays as it was typed, which decoding all of it would not do."""
        for answer in answers:
            before, _, after = text.partition(mask)
            piece = self._untruncated.backend.decode(
                [self._untruncated.backend.token_to_id(answer.top[0].label)]
            ).strip()
            if re.match("##.", piece):  # it continues a word
                before, piece = before.rstrip(" "), piece[2:]
            text = before + piece + after
        first = answers[0] if answers else Prediction("", 0.0, [])
        return FilledText(first.label, first.probability, first.top, text, answers)

    @cached_property
    def _pieces(self) -> list[str]:
        return list(self.model.spec.vocabulary.tokens.to_pylist())

    @cached_property
    def _untruncated(self) -> HuggingFaceTokenizer:
        """`--max-length` could cut a mask off."""
        return HuggingFaceTokenizer(replace(self.manifest.text, max_length=None), self.model.rules)
