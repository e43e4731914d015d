"""`--vocab-from`: the text settings, ids and labels of an earlier dataset or model."""

from dataclasses import asdict, dataclass
from typing import Any

from gramshard.runtime.errors import GramshardError, flag_of, require
from gramshard.schemas.manifest import Columns, Manifest
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.schemas.settings import TextSettings
from gramshard.storage.files import Struct, read_stored
from gramshard.storage.paths import AnyPath

# Work files that a build makes for itself unless it borrows them.
RULES_FILE = "tokenizer.json"
VOCABULARY_FILE = "vocab.arrow"
LABELS_FILE = "base-labels.json"


class BaseLabels(Struct):
    names: list[str]
    values: list[list[str]]


@dataclass(frozen=True)
class BaseVocabulary:
    text: TextSettings
    labels_to_a_row: str
    label_separator: str | None
    columns: Columns
    work_files: dict[str, bytes]

    @classmethod
    def load(cls, root: AnyPath) -> "BaseVocabulary":
        source: Manifest | ModelManifest
        if (root / ModelManifest.FILE_NAME).is_file():
            source = ModelManifest.load(root)
            require(
                not source.quantized, f"--vocab-from needs the full model. {root} is quantized."
            )
            text, mode, columns = source.text, source.labels_to_a_row, source.columns
        elif (root / Manifest.FILE_NAME).is_file():
            source = Manifest.load(root)
            text, mode = source.settings.text_settings, source.settings.labels
            columns = source.inputs[0].columns
        else:
            raise GramshardError(f"--vocab-from needs a dataset or a model, and {root} is neither.")
        labels = BaseLabels(names=source.labels, values=source.label_values)
        work_files = {
            RULES_FILE: read_stored(root, source.tokenizer),
            VOCABULARY_FILE: read_stored(root, source.vocab),
            LABELS_FILE: labels.model_dump_json().encode(),
        }
        return cls(text, mode, source.label_separator, columns, work_files)

    def merge_settings(self, keywords: dict[str, Any]) -> dict[str, Any]:
        """The user's settings with the lender's text settings, which they must not contradict."""
        lent = asdict(self.text) | {"labels": self.labels_to_a_row}
        for name in sorted(keywords.keys() & {*lent, "min_count", "max_vocab"}):
            require(
                name in lent and keywords[name] in (lent[name], "auto"),
                f"--vocab-from determines {flag_of(name)}. Leave that out.",
            )
        return {"label_separator": self.label_separator} | keywords | lent
