"""Which slow imports one of gramshard's own processes can do without. It is quick to import."""

from contextlib import AbstractContextManager, nullcontext, suppress

from gramshard.runtime.errors import GramshardError
from gramshard.runtime.tuning import blocked_imports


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
