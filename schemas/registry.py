"""The tokenizers and the models, under the names that settings and manifests give them.

Each is listed by its import path, so that checking a name imports neither spaCy nor torch.
"""

import re
from pkgutil import resolve_name
from typing import Any, NamedTuple


class ModelEntry(NamedTuple):
    """A model's class, and what must be known of it before torch is imported."""

    path: str
    needs_encoder: bool = False  # the Hugging Face model that `--tokenizer hf:NAME` names
    needs_labels: bool = True
    reads_ngrams: bool = True
    classifier: str = "inference.classifier:Classifier"  # what `load_model` returns


# A word in capitals stands for the tokenizer's argument.
TOKENIZERS = {
    "spacy:LANGUAGE": "text.tokenizers.spacy.tokenizer:SpacyTokenizer",
    "characters": "text.tokenizers.spacy.tokenizer:SpacyTokenizer",
    "basic-english": "text.tokenizers.basic_english:BasicEnglish",
    "hf:NAME": "text.tokenizers.hugging_face:HuggingFaceTokenizer",
}
MODELS = {
    "fasttext": ModelEntry("trainer.models.fasttext:FastText"),
    "bag": ModelEntry("trainer.models.bag:Bag", reads_ngrams=False),
    "bilstm": ModelEntry("trainer.models.bilstm:BiLstm", reads_ngrams=False),
    "bert": ModelEntry("trainer.models.bert:Bert", needs_encoder=True),
    "fill-mask": ModelEntry(
        "trainer.models.fill_mask:FillMask",
        needs_encoder=True,
        needs_labels=False,
        classifier="trainer.models.fill_mask:MaskFiller",
    ),
}


def tokenizer_path(name: str) -> str | None:
    """Return the import path of the tokenizer that a name such as `spacy:en` selects, if any."""
    for form, path in TOKENIZERS.items():
        if re.fullmatch(form.replace("LANGUAGE", "[a-z]{2,3}").replace("NAME", ".+"), name):
            return path
    return None


def import_class(path: str) -> Any:
    """Import a class by its `module:name` path, relative to the gramshard package."""
    return resolve_name(f"gramshard.{path}")
