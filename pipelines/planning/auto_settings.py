"""The settings that are detected from the first training rows."""

from collections import Counter
from dataclasses import replace
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from gramshard.readers.label_sets import find_separator
from gramshard.readers.labels import LABEL_JOINER
from gramshard.readers.layout import FileLayout
from gramshard.readers.rejects import MULTI_LABEL, NONE_APPLIES, is_too_many
from gramshard.readers.rows import RowBatch, read_rows
from gramshard.readers.sniffing.sample import SAMPLE_ROWS
from gramshard.runtime.errors import GramshardError
from gramshard.schemas.settings import BuildSettings, ReadSettings
from gramshard.text.scripts import count_unspaced
from gramshard.text.tokenizers.base import tokenizer_class

_UNSPACED_SHARE = 0.05  # of all characters; an occasional name or quotation stays below it


def detect_settings(
    settings: BuildSettings, reading: ReadSettings, first: FileLayout, detect_labels: bool
) -> tuple[BuildSettings, ReadSettings]:
    """Return the settings with the label mode, label separator and tokenizer filled in."""
    given_separator = reading.label_separator
    if not given_separator and (detect_labels or settings.labels == "several"):
        reading = replace(reading, label_separator=_detect_separator(first))
    first = first.model_copy(update={"label_separator": reading.label_separator})
    sample = _first_rows(first, settings.labels)
    if detect_labels and (given_separator or _is_multi_label(sample, first, reading)):
        settings = replace(settings, labels="several")
        sample = _first_rows(first, settings.labels)
    texts = pa.chunked_array((field for rows in sample for field in rows.texts), pa.string())
    characters = pc.sum(pc.utf8_length(texts), min_count=0).as_py()
    is_unspaced = count_unspaced(texts.combine_chunks()) > _UNSPACED_SHARE * characters
    if is_unspaced and tokenizer_class(settings.tokenizer).NEEDS_SPACES:
        raise GramshardError(
            f"{first.path} is in a script without spaces, so {settings.tokenizer} would make one "
            "token of each sentence. Pass --tokenizer characters."
        )
    if settings.tokenizer == "auto":
        # Once all training rows are read, a single unspaced letter changes this to `characters`.
        settings = replace(settings, tokenizer="characters" if is_unspaced else "spacy:en")
    return settings, reading


def _first_rows(layout: FileLayout, labels: str) -> list[RowBatch]:
    layout = layout.model_copy(update={"labels": labels})
    return list(islice(read_rows(layout, SAMPLE_ROWS, batch_chars=2**18), 4))


def _detect_separator(first: FileLayout) -> str | None:
    """Return the separator between a row's labels, or None. Native lists need no separator."""
    if first.columns.label is None or first.format == "class folders":
        return None
    cells = {x for rows in _first_rows(first, "several") for x in rows.batch["label"].to_pylist()}
    has_lists = any(LABEL_JOINER in cell or not cell for cell in cells)
    return None if has_lists else find_separator(cells)


def _is_multi_label(sample: list[RowBatch], first: FileLayout, reading: ReadSettings) -> bool:
    """Return whether the sampled rows are multi-label.

    A few multi-label rows among many count as mistakes, unless the labels are in a form that is
    made for lists.
    """
    form = first.columns.label_form
    reasons = Counter(reject.reason for rows in sample for reject in rows.rejects)
    several, rows = reasons[MULTI_LABEL], sum(map(len, sample))
    if reasons[NONE_APPLIES] or (several and (form.flags or form.bracketed or form.columns)):
        return True
    return 2 * several > rows or is_too_many(several, rows, max(reading.max_rejected, 0.01))
