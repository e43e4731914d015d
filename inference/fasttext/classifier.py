"""A classifier for the `.bin` and `.ftz` files that fastText writes."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO, Self

import pyarrow as pa
import pyarrow.compute as pc

from gramshard.inference.base_classifier import BaseClassifier
from gramshard.inference.evaluation.evaluators import EvalSource
from gramshard.inference.evaluation.metrics import AnyEvaluation
from gramshard.inference.fasttext import compact_file
from gramshard.inference.fasttext.model import CompactModel
from gramshard.inference.predictions import LabelSet
from gramshard.readers.labels import label_key
from gramshard.readers.sniffing.columns import text_and_label
from gramshard.runtime.errors import GramshardError
from gramshard.runtime.ragged import Array
from gramshard.storage.paths import AnyPath
from gramshard.text.kernels.spans import Spans


class FastTextClassifier(BaseClassifier):
    """A supervised model that fastText trained. Get one from `load_model`.

    It reads text as fastText does, without cleaning it, except that a line break is a space.

        load_model("lid.176.ftz").predict(["Guten Morgen"])[0].label
    """

    columns = text_and_label(False)  # so a `text` column is read alone, without a `title`

    def __init__(self, root: AnyPath, model: CompactModel) -> None:
        self.root, self._model, self.labels = root, model, model.labels
        self.multi_label = model.settings.loss == "ova"
        if self.multi_label:
            self.prediction_type = LabelSet

    @classmethod
    def load(cls, path: AnyPath) -> Self:
        """Read a `.bin` or `.ftz` file, and refuse it if it is cut off or damaged."""
        return cls(path, CompactModel.read(path))

    @classmethod
    def load_compact(cls, path: AnyPath) -> Self:
        """Open what `save_compact` wrote. A local file is mapped, so that processes share it."""
        return cls(path, compact_file.load_compact(path))

    def save_compact(self, sink: BinaryIO) -> None:
        """Write the folded model as plain arrays, for `load_compact` of this release to open."""
        compact_file.save_compact(self._model, sink)

    def encode(self, fields: Sequence[pa.StringArray]) -> tuple[Array]:
        filled = [field.fill_null("") if field.null_count else field for field in fields]
        if len(filled) > 1:
            filled = [pc.binary_join_element_wise(*(x.cast(pa.string()) for x in filled), " ")]
        return (self._model.means(Spans.of(filled[0])),)

    def probabilities(self, means: Array) -> Iterator[Array]:
        return map(self._model.probabilities, self._pieces_of(means))

    def evaluate(self, source: EvalSource, top_k: int, threshold: float | None) -> AnyEvaluation:
        for label in self.labels:
            if (other := self.known_labels[label_key(label)]) != label:
                raise GramshardError(
                    f"{self.root} has both the labels {label} and {other}, which are one label in "
                    "a file that gramshard reads. Evaluate this model with `fasttext test`."
                )
        return super().evaluate(source, top_k, threshold)
