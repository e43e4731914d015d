"""`--vocab-from`: the text settings, ids and labels of an earlier dataset or model."""

from dataclasses import asdict, dataclass
from typing import Any

from gramshard.runtime.errors import GramshardError, UsageError, flag_of
from gramshard.schemas.manifest import Columns, Manifest
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.schemas.settings import TextSettings
from gramshard.storage.files import Struct, read_stored
from gramshard.storage.paths import AnyPath
from gramshard.text.sentence_vectors import ENCODER_FILE

# Work files that a build makes for itself unless a base vocabulary provides them.
RULES_FILE = "tokenizer.json"
VOCABULARY_FILE = "vocab.arrow"
LABELS_FILE = "base-labels.json"


class BaseLabels(Struct):
    """The base vocabulary's label names, and the values that denote each label in input files."""

    names: list[str]
    values: list[list[str]]


@dataclass(frozen=True)
class BaseVocabulary:
    """What a build takes over from the dataset or model that `--vocab-from` names."""

    text: TextSettings
    task: str
    label_mode: str
    label_separator: str | None
    columns: Columns
    work_files: dict[str, bytes]
    vector_width: int

    @classmethod
    def load(cls, root: AnyPath) -> "BaseVocabulary":
        source: Manifest | ModelManifest
        if (root / ModelManifest.FILE_NAME).is_file():
            source = ModelManifest.load(root)
            if source.quantized:
                raise UsageError(f"--vocab-from needs the full model. {root} is quantized.")
            text, mode, columns = source.text, source.labels_to_a_row, source.columns
            task = source.task
        elif (root / Manifest.FILE_NAME).is_file():
            source = Manifest.load(root)
            text, mode = source.settings.text_settings, source.settings.labels
            columns, task = source.inputs[0].columns, source.settings.task
        else:
            raise GramshardError(
                f"--vocab-from needs a gramshard dataset or model, and {root} is neither."
            )
        labels = BaseLabels(names=source.labels, values=source.label_values)
        work_files = {
            RULES_FILE: read_stored(root, source.tokenizer),
            VOCABULARY_FILE: read_stored(root, source.vocab),
            LABELS_FILE: labels.model_dump_json().encode(),
        }
        if source.encoder:
            work_files[ENCODER_FILE] = read_stored(root, source.encoder)
        width = source.encoder.width if source.encoder else 0
        return cls(text, task, mode, source.label_separator, columns, work_files, width)

    def merge_settings(self, keywords: dict[str, Any]) -> dict[str, Any]:
        """Return the user's settings plus the base's text settings, and refuse any conflict."""
        inherited = asdict(self.text) | {"labels": self.label_mode, "task": self.task}
        for name in sorted(keywords.keys() & {*inherited, "min_count", "max_vocab"}):
            if name not in inherited or keywords[name] not in (inherited[name], "auto"):
                raise UsageError(f"--vocab-from determines {flag_of(name)}. Leave that out.")
        return {"label_separator": self.label_separator} | keywords | inherited
