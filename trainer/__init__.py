"""Stream a dataset, train on it with DDP, evaluate and predict.

Each name is imported on first use, because serving the default model does not need torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gramshard.inference.classifier import Classifier as Classifier
    from gramshard.inference.classifier import load_model as load_model
    from gramshard.inference.evaluation.api import evaluate as evaluate
    from gramshard.inference.predictions import Prediction as Prediction
    from gramshard.trainer.compression.api import export as export
    from gramshard.trainer.data.batch import Batch as Batch
    from gramshard.trainer.data.stream import ShardStream as ShardStream
    from gramshard.trainer.models.base import Model as Model
    from gramshard.trainer.models.base import Spec as Spec
    from gramshard.trainer.training.api import TrainResult as TrainResult
    from gramshard.trainer.training.api import train as train
else:
    _MODULES = {
        "Batch": "trainer.data.batch",
        "Classifier": "inference.classifier",
        "Model": "trainer.models.base",
        "Prediction": "inference.predictions",
        "ShardStream": "trainer.data.stream",
        "Spec": "trainer.models.base",
        "TrainResult": "trainer.training.api",
        "evaluate": "inference.evaluation.api",
        "export": "trainer.compression.api",
        "load_model": "inference.classifier",
        "train": "trainer.training.api",
    }
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"gramshard.{_MODULES[name]}"), name)
