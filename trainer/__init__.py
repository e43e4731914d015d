"""Streaming a dataset, training on it with DDP, evaluating and predicting."""

from gramshard.trainer.batch import Batch
from gramshard.trainer.classifier import Classifier, Prediction, load_model
from gramshard.trainer.evaluation import evaluate
from gramshard.trainer.launch import TrainResult, train
from gramshard.trainer.stream import ShardStream

__all__ = [
    "Batch",
    "Classifier",
    "Prediction",
    "ShardStream",
    "TrainResult",
    "evaluate",
    "load_model",
    "train",
]
