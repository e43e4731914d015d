"""Streaming a dataset, training on it with DDP, evaluating and predicting."""

from gramshard.trainer.batch import Batch
from gramshard.trainer.classifier import Classifier
from gramshard.trainer.evaluation import evaluate
from gramshard.trainer.launch import TrainResult, train
from gramshard.trainer.models.base import Model, Spec
from gramshard.trainer.predictions import Prediction
from gramshard.trainer.serving import load_model
from gramshard.trainer.stream import ShardStream

__all__ = [
    "Batch",
    "Classifier",
    "Model",
    "Prediction",
    "ShardStream",
    "Spec",
    "TrainResult",
    "evaluate",
    "load_model",
    "train",
]
