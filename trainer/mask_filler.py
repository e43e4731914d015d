"""The kind of model that fills masks in place of giving labels."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from gramshard.inference.classifier import Classifier
from gramshard.inference.evaluation.evaluators import EvalSource
from gramshard.inference.evaluation.metrics import MaskEvaluation
from gramshard.inference.predictions import FilledText, Prediction, rank, top_predictions
from gramshard.runtime.errors import GramshardError, require_at_least
from gramshard.runtime.ragged import Array, Ragged
from gramshard.text.tokenizers.base import Tokenizer
from gramshard.text.tokenizers.hugging_face import PieceTokenizer
from gramshard.trainer.models.base import Tensors
from gramshard.trainer.models.fill_mask import FillMask
from gramshard.trainer.torch_backend import group_by_length


class MaskFiller(Classifier):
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
        tokens = self.encoder.token_ids(self._uncut_tokenizer([texts]))
        answers: list[list[Prediction]] = [[] for _ in range(len(tokens))]
        for rows in group_by_length(tokens.lengths):
            for row, answer in self._answer(tokens.take(rows), top_k):
                answers[rows[row]].append(answer)
        return [
            self._fill(text, mask, x) for text, x in zip(texts.to_pylist(), answers, strict=True)
        ]

    def score(self, source: EvalSource) -> MaskEvaluation:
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
            piece = self._decoder.decode([self._decoder.token_to_id(answer.top[0].label)]).strip()
            if re.match("##.", piece):  # it continues a word
                before, piece = before.rstrip(" "), piece[2:]
            text = before + piece + after
        first = answers[0] if answers else Prediction("", 0.0, [])
        return FilledText(first.label, first.probability, first.top, text, answers)

    @cached_property
    def _pieces(self) -> list[str]:
        return list(self.model.spec.vocabulary.tokens.to_pylist())

    @cached_property
    def _decoder(self) -> Any:
        return PieceTokenizer(self.model.rules).backend

    @cached_property
    def _uncut_tokenizer(self) -> Tokenizer:
        """`--max-length` could cut a mask off."""
        return Tokenizer(replace(self.manifest.text, max_length=None), self.model.rules)
