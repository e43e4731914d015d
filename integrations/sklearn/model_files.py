"""A trained model's folder, held in memory."""

from pathlib import Path
from tempfile import TemporaryDirectory

from gramshard.inference.classifier import BaseClassifier, load_model
from gramshard.runtime.per_process import per_process
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.schemas.registry import MODELS
from gramshard.storage.files import read_stored, store
from gramshard.storage.output import Output, needs_writing
from gramshard.storage.paths import AnyPath

MODEL_NAME = "<TextClassifier>"  # what messages call its temporary folder


class ModelFiles:
    """The bytes of a model's files. A pickle holds only those, so later releases can load it."""

    def __init__(self, root: AnyPath, device: str) -> None:
        manifest = ModelManifest.load(root)
        self._manifest, self._device = manifest.model_dump_json(), device
        self._files = {Path(x.path).name: read_stored(root, x) for x in manifest.files()}

    def save(self, root: AnyPath, overwrite: bool) -> None:
        """Write the folder by the rules of `train`: it appears whole, and replaces only a model."""
        manifest = ModelManifest.model_validate_json(self._manifest)
        output = Output.of(root, ModelManifest, manifest.key)
        if needs_writing(root, ModelManifest, manifest.key, overwrite):
            with output.locked():
                for name, data in self._files.items():
                    store(output.data, name, data)
                trained_in = str(Path(manifest.weights.path).parent)
                moved = self._manifest.replace(f'"{trained_in}/', f'"{output.data.name}/')
                output.commit(ModelManifest.model_validate_json(moved))

    @per_process
    def classifier(self) -> BaseClassifier:
        """The loaded model. A class of the user's is the one that their own `model` named."""
        name = ModelManifest.model_validate_json(self._manifest).settings.model
        with TemporaryDirectory(prefix="gramshard-") as folder:
            self.save(Path(folder), overwrite=False)
            classifier = load_model(folder, None if name in MODELS else name, self._device)
        classifier.root = Path(MODEL_NAME)
        return classifier
