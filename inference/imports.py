"""The slow imports that gramshard's own processes skip or start early. It is quick to import."""

from contextlib import AbstractContextManager, nullcontext, suppress

from gramshard.runtime.errors import GramshardError
from gramshard.runtime.tuning import blocked_imports

_LARGE_FILE_BYTES = 2**18


def without_needless_imports(
    has_user_code: bool, model: str | None = None, device: str = "auto"
) -> AbstractContextManager[None]:
    """Block the imports that libraries make needlessly, unless users' own code may run.

    Give `model` if the process only predicts with it, and so may need no torch.
    """
    if has_user_code:
        return nullcontext()
    if model:
        from gramshard.inference.fasttext.detection import is_fasttext_file
        from gramshard.schemas.model_manifest import ModelManifest
        from gramshard.storage.paths import as_path

        with suppress(GramshardError):  # loading reports it, after any wrong usage
            path = as_path(model)
            if is_fasttext_file(path) or not ModelManifest.load(path).needs_torch(device):
                return blocked_imports("pandas", "scipy", "torch")
    return blocked_imports("pandas", "scipy")


def early_spacy(model: str, file: str | None) -> AbstractContextManager[None]:
    """For a large file, start spaCy in another process while this one loads the model."""
    from gramshard.inference.fasttext.detection import is_fasttext_file
    from gramshard.schemas.model_manifest import ModelManifest
    from gramshard.storage.files import read_stored
    from gramshard.storage.paths import as_path

    if is_fasttext_file(as_path(model)):
        return nullcontext()
    manifest = ModelManifest.load(as_path(model))
    is_large = file and as_path(file).is_file() and as_path(file).stat().st_size > _LARGE_FILE_BYTES
    if not (is_large and manifest.text.uses_spacy):
        return nullcontext()
    from gramshard.text.tokenizers.spacy.process import spacy_process
    from gramshard.text.tokenizers.spacy.rules import SpacyRules

    rules = read_stored(as_path(model), manifest.tokenizer)
    return spacy_process(SpacyRules.model_validate_json(rules))
