"""A frozen encoder's vectors: each row is encoded once, by one rank, for all epochs."""

import tempfile

import numpy as np
import torch

from gramshard.runtime.progress import Progress
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.ragged import Array
from gramshard.trainer.feeding import stream_of
from gramshard.trainer.group import Group
from gramshard.trainer.models.base import Model
from gramshard.trainer.models.sparse_table import concatenate_over_ranks

_ROWS_PER_RANK = 32


@torch.no_grad()
def encode_split(
    model: Model, dataset: Dataset, split: str, group: Group, progress: Progress
) -> Array:
    """[rows, width], by row number, in a temporary file that needs no tidying after a kill."""
    rows, vectors = dataset.split(split).rows, None
    progress.start(f"Encode {split}", rows, "rows")
    model.eval()
    for batch in stream_of(dataset, split, _ROWS_PER_RANK * group.size, 0, group):
        inputs, targets = model.example(batch, None)
        features = model.features(model.on_device(inputs), targets, encoded=False).cpu()
        if vectors is None:
            with tempfile.TemporaryFile() as file:
                vectors = np.memmap(file, np.float32, "w+", shape=(rows, features.shape[1]))
        parts = [batch.rows.int(), features.flatten()]
        numbers, values = concatenate_over_ranks(parts, group.size)
        vectors[numbers.numpy()] = values.view(-1, vectors.shape[1]).numpy()
        progress.advance(batch.global_rows)
    assert vectors is not None
    return vectors
