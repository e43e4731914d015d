"""Cache a frozen encoder's vectors. Each row is encoded once, by one rank, for all epochs."""

import tempfile

import numpy as np
import torch

from gramshard.runtime.progress import Progress
from gramshard.runtime.ragged import Array
from gramshard.schemas.dataset import Dataset
from gramshard.trainer.distributed.collectives import all_gather_concat
from gramshard.trainer.distributed.process_group import ProcessGroup
from gramshard.trainer.models.base import Model
from gramshard.trainer.training.prefetch import open_stream

_ROWS_PER_RANK = 32


@torch.no_grad()
def encode_split(
    model: Model, dataset: Dataset, split: str, group: ProcessGroup, progress: Progress
) -> Array:
    """Return each row's vector, by row number, in a temporary file that even a kill removes."""
    rows, vectors = dataset.split(split).rows, None
    progress.start(f"Encode {split}", rows, "rows")
    model.eval()
    budget = model.spec.settings.max_tokens
    for batch in open_stream(dataset, split, _ROWS_PER_RANK * group.size, 0, group, budget):
        inputs, targets = model.example(batch, None)
        features = model.features(model.on_device(inputs), targets, encoded=False).cpu()
        if vectors is None:
            with tempfile.TemporaryFile() as file:
                vectors = np.memmap(file, np.float32, "w+", shape=(rows, features.shape[1]))
        numbers, values = all_gather_concat([batch.rows.int(), features.flatten()], group.size)
        vectors[numbers.numpy()] = values.view(-1, vectors.shape[1]).numpy()
        progress.advance(batch.global_rows)
    assert vectors is not None
    return vectors
