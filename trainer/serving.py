"""`load_model`."""

from gramshard.schemas.model_manifest import ModelManifest
from gramshard.schemas.paths import StrPath, as_path
from gramshard.trainer.classifier import Classifier


def load_model(folder: StrPath, code: str | None = None, device: str = "auto") -> Classifier:
    """Runs no code from the folder. A model of your own class needs `code="FILE.py:CLASS"`."""
    if ModelManifest.load(as_path(folder)).settings.model != "fill-mask":
        return Classifier(folder, code, device)
    from gramshard.trainer.mask_filler import MaskFiller  # and torch with it

    return MaskFiller(folder, code, device)
