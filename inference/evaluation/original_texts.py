"""Finding the input texts of a dataset's rows, of which the shards hold only the tokens."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.inference.classifier import Classifier
from gramshard.inference.evaluation.mistakes import M
from gramshard.readers.detection import detect_layout
from gramshard.readers.rows import read_rows
from gramshard.runtime.errors import GramshardError
from gramshard.runtime.messages import counted
from gramshard.runtime.ragged import Ragged
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.manifest import InputFile
from gramshard.schemas.settings import ReadSettings
from gramshard.schemas.vocabulary import Vocabulary
from gramshard.storage.paths import as_path
from gramshard.text.encoding import Encoder

_logger = logging.getLogger(__name__)


def spelled_out(vocabulary: Vocabulary, tokens: Ragged) -> list[str]:
    """Return each row's tokens, with spaces between."""
    texts: list[str] = pc.binary_join(vocabulary.tokens_of(tokens), " ").to_pylist()
    return texts


def with_original_texts(mistakes: Sequence[M], classifier: Classifier, dataset: Dataset) -> list[M]:
    """Replace each mistake's tokens with the text at its file and record.

    A text is taken only if it gives those tokens, so an edited file cannot supply another row's.
    """
    encoder, found = Encoder(dataset.vocabulary()), dict[int, str]()
    wanted: dict[str, dict[int, int]] = defaultdict(dict)  # by file and record: which mistake
    for at, mistake in enumerate(mistakes):
        wanted[mistake.file][mistake.record] = at
    for source in {x.path: x for x in dataset.manifest.inputs if x.path in wanted}.values():
        for records, fields in _texts_at(source, list(wanted[source.path])):
            tokens = spelled_out(encoder.vocabulary, encoder.encode(classifier.tokenize(fields))[0])
            texts = pc.binary_join_element_wise(*fields, " ").to_pylist()
            places = (wanted[source.path][record] for record in records)
            rows = zip(places, tokens, texts, strict=True)
            found |= {at: text for at, own, text in rows if own == mistakes[at].text}
    if missing := len(mistakes) - len(found):
        message = "The input files no longer give the text of %s, so the tokens are listed instead."
        _logger.warning(message, counted(missing, "mistake"))
    return [replace(x, text=found.get(at, x.text)) for at, x in enumerate(mistakes)]


def _texts_at(
    source: InputFile, records: list[int]
) -> Iterator[tuple[list[int], list[pa.StringArray]]]:
    """Yield batches of these records' numbers and text fields, for as long as the file reads."""
    columns, sought = source.columns, np.array(records)
    settings = ReadSettings(text=[str(at + 1) for at in columns.text], header=bool(columns.names))
    with suppress(GramshardError, OSError):
        for rows in read_rows(detect_layout(as_path(source.path), settings, known_labels=())):
            numbers = rows.batch["record"].to_numpy()
            if len(chosen := np.flatnonzero(np.isin(numbers, sought))):
                yield numbers[chosen].tolist(), [field.take(chosen) for field in rows.texts]
