"""Transforms for your own Apache Beam pipeline. See docs/beam.md."""

from gramshard.integrations.beam.encode_text import EncodedText, EncodeText
from gramshard.integrations.beam.model_handler import ModelHandler
from gramshard.integrations.beam.write_dataset import WriteDataset

__all__ = ["EncodeText", "EncodedText", "ModelHandler", "WriteDataset"]
