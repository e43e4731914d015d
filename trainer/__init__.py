"""Streaming a dataset, training on it with DDP, evaluating and predicting.

Each name is imported when it is asked for, since serving the default model needs no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gramshard.inference.classifier import Classifier, load_model
    from gramshard.inference.evaluation.api import evaluate
    from gramshard.inference.predictions import Prediction
    from gramshard.trainer.compression.api import export
    from gramshard.trainer.data.batch import Batch
    from gramshard.trainer.data.stream import ShardStream
    from gramshard.trainer.models.base import Model, Spec
    from gramshard.trainer.training.api import TrainResult, train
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

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"gramshard.{_MODULES[name]}"), name)


__all__ = [
    "Batch",
    "Classifier",
    "Model",
    "Prediction",
    "ShardStream",
    "Spec",
    "TrainResult",
    "evaluate",
    "export",
    "load_model",
    "train",
]
