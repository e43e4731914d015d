"""The masked language model, and the class that serves it."""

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
from gramshard.inference.predictions import FilledText, Prediction, top_outputs, top_predictions
from gramshard.runtime.errors import GramshardError, require, require_at_least
from gramshard.runtime.hashing import random_ints, splitmix64
from gramshard.runtime.ragged import Array, Ragged, group_by_length
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.train_settings import TrainSettings
from gramshard.text.tokenizers.hugging_face import HuggingFaceTokenizer
from gramshard.trainer.data.batch import Batch
from gramshard.trainer.layers.heads import Head, Softmax
from gramshard.trainer.models.base import Tensors
from gramshard.trainer.models.bert import Bert

_MASKED_SHARE = 0.15


class FillMask(Bert):
    """BERT's encoder, with a head that predicts the masked pieces."""

    DEFAULTS: ClassVar[dict[str, Any]] = Bert.DEFAULTS | {"mask_position": None}

    @classmethod
    def defaults(cls, settings: TrainSettings, manifest: Manifest) -> dict[str, Any]:
        require(not manifest.settings.pair, "--model fill-mask needs a build without --pair.")
        return cls.fixed_defaults(settings)

    def _make_head(self, width: int) -> Head:
        if self.rules.mask is None:
            raise GramshardError("This tokenizer has no mask token, so there is none to fill.")
        return Softmax(width, self.spec.vocabulary.first_bigram)

    @torch.no_grad()
    def initialize(self, dataset: Dataset) -> list[str]:
        remarks = super().initialize(dataset)
        # Starting from the embeddings lets the head predict a piece that training never masks.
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
        """Mask the rows, and return the arguments of `encode` and the head's targets.

        The masks depend on the row `numbers`, and not on how rows fall into batches or ranks.
        """
        tokens = self.truncate(tokens)
        rows, positions = self._choose_masks(tokens, numbers, epoch)
        ids, lengths = self.prepare(tokens, tokens)
        pieces = ids[rows, positions]
        ids[rows, positions] = int(self.rules.mask or 0)
        # A row's weights add up to 1 however many masks it has, or to 0 if it has only markers.
        has_pieces = tokens.lengths[rows] > sum(self.rules.markers)
        weights = (has_pieces / np.bincount(rows)[rows]).astype(np.float32)
        inputs = ids, lengths, torch.from_numpy(rows), torch.from_numpy(positions)
        return inputs, (pieces, torch.from_numpy(weights))

    def encode(self, *inputs: Tensor) -> Tensor:
        """Return a vector for each mask, or for each row if no masks are given."""
        ids, lengths, *masks = inputs
        return self.states(ids, lengths)[tuple(masks) or (slice(None), 0)]

    def _choose_masks(
        self, tokens: Ragged, numbers: Array, epoch: int | None
    ) -> tuple[Array, Array]:
        """Return the row and position of each mask.

        Every row gets at least one. A marker is masked only if the row has nothing else.
        """
        first, ends = self.rules.markers[0], tokens.lengths - self.rules.markers[1]
        if (position := self.spec.settings.mask_position) is not None:
            return np.arange(len(tokens)), np.clip(ends - 1, 0, position)
        rows = tokens.value_rows()
        positions = np.arange(len(rows)) - tokens.offsets[rows]
        seed = np.uint64(random_ints(1, self.spec.settings.seed, "masks", str(epoch))[0])
        hashes = splitmix64(splitmix64(numbers)[rows] + seed + positions.astype(np.uint64))
        uniform = (hashes >> 11) / 2**53
        uniform[(positions < first) | (positions >= ends[rows])] = 2
        is_masked = uniform < _MASKED_SHARE
        is_masked[np.lexsort((uniform, rows))[tokens.offsets[:-1][tokens.lengths > 0]]] = True
        return rows[is_masked], positions[is_masked]


class MaskFiller(Classifier):
    """A classifier that predicts the masked pieces of a text, instead of a label."""

    prediction_type = FilledText

    @property
    def model(self) -> FillMask:
        model = super().model
        assert isinstance(model, FillMask)
        return model

    def predict_fields(
        self, fields: Sequence[pa.StringArray], top_k: int = 1, threshold: float | None = None
    ) -> list[Prediction]:
        """Return each text with its masks filled. `[MASK]` works with every tokenizer."""
        require_at_least("--top-k", top_k, 1)
        self.check_threshold(threshold)
        mask = self._pieces[self.model.rules.mask or 0]
        texts = pc.binary_join_element_wise(*self.rewritten(fields), " ")
        texts = pc.replace_substring(texts, "[MASK]", mask)
        tokens = self.encoder.token_ids(self._untruncated([texts]))
        predictions: list[list[Prediction]] = [[] for _ in range(len(tokens))]
        for rows in group_by_length(tokens.lengths):
            for row, prediction in self._predict_masks(tokens.take(rows), top_k):
                predictions[rows[row]].append(prediction)
        by_text = zip(texts.to_pylist(), predictions, strict=True)
        return [self._fill(text, mask, of_text) for text, of_text in by_text]

    def check_threshold(self, threshold: float | None) -> None:
        require(threshold is None, "A fill-mask model takes no --threshold.")

    def evaluate(self, source: EvalSource, top_k: int, threshold: float | None) -> MaskEvaluation:
        total = masks = first = top_five = 0
        for rows in source.batches:
            tokens, _ = rows.encoded
            total += len(tokens)
            for chosen in group_by_length(tokens.lengths):
                inputs, (pieces, weights) = self.model.masked(
                    tokens.take(chosen), rows.numbers[chosen], None
                )
                if best := [
                    top_outputs(piece, 5)[0] for piece in self._piece_probabilities(inputs)
                ]:
                    matches = np.concatenate(best) == pieces.numpy()[:, None]
                    is_right = matches[weights.numpy() > 0]
                    masks += len(is_right)
                    first, top_five = first + is_right[:, 0].sum(), top_five + is_right.sum()
        shares = (float(right / max(masks, 1)) for right in (first, top_five))
        return MaskEvaluation(source.name, total, source.rejects.total(), masks, *shares)

    @torch.no_grad()
    def _piece_probabilities(self, inputs: Tensors) -> Iterator[Array]:
        states = self.model.encode(*self.model.on_device(inputs)).cpu().numpy()
        return map(self.backend.probabilities, self._pieces_of(states))

    def _predict_masks(self, tokens: Ragged, top_k: int) -> list[tuple[int, Prediction]]:
        """Return the row and the prediction of each mask, in order."""
        model = self.model
        ids, lengths = model.prepare(tokens, tokens)
        rows, positions = ids.eq(model.rules.mask or 0).nonzero(as_tuple=True)
        if len(rows) != (tokens.values == model.rules.mask).sum():
            raise GramshardError(
                f"A mask lies past the {model.longest} pieces that the encoder reads. "
                "Shorten that text."
            )
        pieces = self._piece_probabilities((ids, lengths, rows, positions))
        predictions = [x for piece in pieces for x in top_predictions(piece, self._pieces, top_k)]
        return list(zip(rows.tolist(), predictions, strict=True))

    def _fill(self, text: str, mask: str, predictions: list[Prediction]) -> FilledText:
        """Replace the masks in the text itself, since decoding its ids would alter the rest."""
        tokenizer = self._untruncated.backend
        for prediction in predictions:
            before, _, after = text.partition(mask)
            piece = tokenizer.decode([tokenizer.token_to_id(prediction.top[0].label)]).strip()
            if re.match("##.", piece):  # it continues a word
                before, piece = before.rstrip(" "), piece[2:]
            text = before + piece + after
        first = predictions[0] if predictions else Prediction("", 0.0, [])
        return FilledText(first.label, first.probability, first.top, text, predictions)

    @cached_property
    def _pieces(self) -> list[str]:
        return list(self.model.spec.vocabulary.tokens.to_pylist())

    @cached_property
    def _untruncated(self) -> HuggingFaceTokenizer:
        """The tokenizer without `--max-length`, which could cut off a mask."""
        return HuggingFaceTokenizer(replace(self.manifest.text, max_length=None), self.model.rules)
