"""`export --format huggingface`: a folder that transformers loads with none of our code."""

import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gramshard.inference.classifier import Classifier
from gramshard.readers.cells import string_array
from gramshard.runtime.errors import GramshardError, require
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.storage.files import atomic_file, remove_unfinished
from gramshard.storage.output import check_empty
from gramshard.storage.output_guard import locked_folder
from gramshard.storage.paths import AnyPath
from gramshard.text.tokenizers.hugging_face import fetching
from gramshard.trainer.compression.stock_classifier import candidates
from gramshard.trainer.layers.heads import Head, LinearHead, Regression
from gramshard.trainer.models.bert import Bert

# The config is written last, and is what makes the folder a model.
FILES = ("model.safetensors", "tokenizer.json", "tokenizer_config.json", "config.json")
_KEY = "gramshard_key"
_TOLERANCE = 2e-4  # on a logit, beyond the same share of its size
_PROBE_PIECES = (1, 3, 8, 20, 60, 150)


def export_encoder(source: AnyPath, root: AnyPath, key: str, overwrite: bool) -> bool:
    """Write the model in `source` to `root`. Return False if `root` holds that export already."""
    _check_exportable(ModelManifest.load(source), source)
    check_empty(root, FILES)
    with locked_folder(root):
        if not _needs_writing(root, key, overwrite):
            return False
        with tempfile.TemporaryDirectory() as name, fetching(str(source)) as transformers:
            _write(transformers, Classifier(source, device="cpu"), Path(name), key)
            (root / FILES[-1]).unlink(missing_ok=True)
            for file in FILES:
                with Path(name, file).open("rb") as data, atomic_file(root / file, True) as sink:
                    shutil.copyfileobj(data, sink)
        remove_unfinished(root)
    return True


def _check_exportable(manifest: ModelManifest, source: AnyPath) -> None:
    settings, start = manifest.settings, f"{source} cannot be exported for transformers, as"
    require(settings.model == "bert", f"{start} it was not trained with --model bert.")
    require(settings.loss == "softmax", f"{start} it was trained with --loss hierarchical.")
    require(
        manifest.text.clean == "none",
        f"{start} a tokenizer there cannot clean the text. Build with --clean none.",
    )
    require(
        not (manifest.transform and manifest.transform.rewrote_text),
        f"{start} a transform rewrote its text. Rewrite the files first, and build from those.",
    )


def _needs_writing(root: AnyPath, key: str, overwrite: bool) -> bool:
    present, found = [file for file in FILES if (root / file).is_file()], None
    if FILES[-1] in present:
        with suppress(ValueError, AttributeError):
            found = json.loads((root / FILES[-1]).read_bytes()).get(_KEY)
        if not found:
            raise GramshardError(
                f"{root} holds something else ({FILES[-1]}). Give -o a new or empty folder."
            )
    if overwrite or not present:
        return True
    if found != key or len(present) < len(FILES):
        raise GramshardError(
            f"{root} holds another export, or an unfinished one. Pass --overwrite to replace it, "
            "or give -o another folder."
        )
    return False


@torch.no_grad()
def _write(transformers: Any, classifier: Classifier, folder: Path, key: str) -> None:
    """Write the files, having checked that they turn raw text into the model's own logits."""
    model = classifier.model
    assert isinstance(model, Bert)
    _write_tokenizer(model, classifier.manifest, folder)
    encoder_config = model.encoder.config
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, config=encoder_config)
    texts = _probe_texts(tokenizer, bool(model.rules.pair))
    inputs = tokenizer(*texts, padding=True, truncation=True, return_tensors="pt")
    features = classifier.backend.features(*classifier.encode(list(map(string_array, texts))))
    weight, bias = _linear_map(model.head)
    expected = torch.from_numpy(features) @ weight.T
    unit = float(model.head.moments[1]) if isinstance(model.head, Regression) else 1.0
    is_mean = classifier.manifest.settings.pooling == "mean"
    options = _label_options(classifier) | {_KEY: key}
    for stock, last in candidates(transformers, model.encoder, weight / unit, is_mean, **options):
        found = stock(**inputs).logits
        gain = _best_multiple(found, expected)
        if _agree(gain * found, expected, unit):
            last.weight.mul_(gain)
            last.bias.copy_(bias)
            stock.save_pretrained(folder, max_shard_size=2**62)
            saved = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
            if _agree(saved(**inputs).logits, expected + bias, unit):
                return
    advice = "Train with --pooling cls." if is_mean else "Use another encoder, such as BERT."
    raise GramshardError(
        f"transformers' {encoder_config.model_type} classifier cannot give the same probabilities "
        f"as {classifier.root}, so nothing was exported. {advice}"
    )


def _linear_map(head: Head) -> tuple[Tensor, Tensor]:
    """Return the weight and the bias that give the logits or, in regression, the values."""
    assert isinstance(head, LinearHead)
    mean, std = head.moments.tolist() if isinstance(head, Regression) else (0.0, 1.0)
    return head.weight * std, head.bias * std + mean


def _agree(found: Tensor, expected: Tensor, unit: float) -> bool:
    return torch.allclose(found, expected, rtol=_TOLERANCE, atol=_TOLERANCE * unit)


def _best_multiple(found: Tensor, expected: Tensor) -> float:
    found = found.double()
    return float(((found * expected).sum() / found.square().sum()).nan_to_num())


def _label_options(classifier: Classifier) -> dict[str, Any]:
    if classifier.manifest.task == "regression":
        return {"id2label": {0: "value"}, "label2id": {"value": 0}, "problem_type": "regression"}
    kind = "multi" if classifier.multi_label else "single"
    return {
        "id2label": dict(enumerate(classifier.labels)),
        "label2id": {label: at for at, label in enumerate(classifier.labels)},
        "problem_type": f"{kind}_label_classification",
    }


def _write_tokenizer(model: Bert, manifest: ModelManifest, folder: Path) -> None:
    """Write the stored tokenizer, under the class that runs its definition as it is."""
    rules, config = model.rules, model.encoder.config
    ids = {"pad": config.pad_token_id or 0, "unk": rules.unknown, "mask": rules.mask}
    segments = ["token_type_ids"] if model.reads_segments else []
    text_of = model.spec.vocabulary.text_of
    options = {f"{name}_token": text_of(at) for name, at in ids.items() if at is not None} | {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": min(manifest.text.max_length or model.longest, model.longest),
        "model_input_names": ["input_ids", *segments, "attention_mask"],
        "split_special_tokens": bool(rules.pair),
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(options, indent=2), "utf-8")
    (folder / "tokenizer.json").write_text(rules.model_dump()["definition"], "utf-8")


def _probe_texts(tokenizer: Any, is_pair: bool) -> list[list[str]]:
    """Return a column of texts of many lengths, or two columns for a model of pairs."""
    rng = np.random.default_rng(0)
    rows = (rng.integers(len(tokenizer), size=size).tolist() for size in _PROBE_PIECES)
    texts = [tokenizer.decode(ids, skip_special_tokens=True) for ids in rows]
    texts.append("Café au lait, and 2 SCONES!")
    return [texts, texts[::-1]] if is_pair else [texts]
