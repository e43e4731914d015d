"""Streaming a dataset, training on it with DDP, evaluating and predicting.

Each name is imported when it is asked for, since serving the default model needs no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gramshard.trainer.batch import Batch
    from gramshard.trainer.classifier import Classifier
    from gramshard.trainer.evaluation import evaluate
    from gramshard.trainer.exporting import export
    from gramshard.trainer.launch import TrainResult, train
    from gramshard.trainer.models.base import Model, Spec
    from gramshard.trainer.predictions import Prediction
    from gramshard.trainer.serving import load_model
    from gramshard.trainer.stream import ShardStream
else:
    _MODULES = {
        "Batch": "batch",
        "Classifier": "classifier",
        "Model": "models.base",
        "Prediction": "predictions",
        "ShardStream": "stream",
        "Spec": "models.base",
        "TrainResult": "launch",
        "evaluate": "evaluation",
        "export": "exporting",
        "load_model": "serving",
        "train": "launch",
    }

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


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
