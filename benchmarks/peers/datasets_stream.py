"""A peer: one epoch of shuffled, padded batches from Hugging Face `datasets`.

python datasets_stream.py FOLDER BATCH_SIZE
"""

import sys
from collections import deque

import datasets
import numpy as np
import pyarrow as pa
import torch


def pad(values, lengths):
    ids = np.zeros((len(lengths), lengths.max()), np.int64)
    ids[np.arange(ids.shape[1]) < lengths[:, None]] = values
    return torch.from_numpy(ids), torch.from_numpy(lengths)


def save(shards, folder):
    """Save the two columns that a batch needs from these Arrow shards."""
    datasets.disable_progress_bars()
    table = pa.concat_tables(pa.ipc.open_file(path).read_all() for path in shards)
    datasets.Dataset(table.select(["tokens", "label"]).combine_chunks()).save_to_disk(folder)


def batches(folder, batch_size, output_format):
    rows = datasets.load_from_disk(folder).shuffle(seed=0, keep_in_memory=True)
    for batch in rows.with_format(output_format).iter(batch_size):
        if output_format == "arrow":
            tokens = batch["tokens"].combine_chunks()
            padded = pad(tokens.flatten().to_numpy(), np.diff(tokens.offsets.to_numpy()))
        else:
            padded = pad(np.concatenate(batch["tokens"]), np.array(list(map(len, batch["tokens"]))))
        yield *padded, torch.tensor(np.asarray(batch["label"]))


if __name__ == "__main__":
    deque(batches(sys.argv[1], int(sys.argv[2]), "arrow"), maxlen=0)
