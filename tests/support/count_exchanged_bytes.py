"""Run as one of two ranks, and print the bytes sent in a step for three table and batch sizes."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import psutil
import torch.distributed as dist

from gramshard.runtime.ragged import Ragged
from gramshard.schemas.train_settings import TrainSettings
from gramshard.trainer import Spec
from gramshard.trainer.models.fasttext import FastText
from gramshard.trainer.training.loop import replicate


def bytes_sent(ids, rows):
    """Return the bytes of one step, counted at the system calls so as to include DDP's own."""
    vocabulary = SimpleNamespace(size=ids, first_bigram=ids, subwords=None)
    model = FastText(Spec(TrainSettings(dim=16), vocabulary, None, 2, False))
    replica = replicate(model, 2)
    targets = model.head.targets(Ragged(np.zeros(rows, np.int32), np.arange(rows + 1)))
    ids = Ragged(np.arange(rows * 50, dtype=np.int32) % 500, np.arange(rows + 1) * 50)
    for _ in range(3):  # the last is measured: DDP settles its buckets in the first two
        before = psutil.Process().io_counters().write_chars
        replica(model.prepare(ids, ids), targets).backward()
        dist.barrier()
    return psutil.Process().io_counters().write_chars - before


rank = int(sys.argv[2])
dist.init_process_group("gloo", store=dist.FileStore(sys.argv[1], 2), rank=rank, world_size=2)
print(json.dumps([bytes_sent(*size) for size in [(500, 64), (500_000, 64), (500, 640)]]))
dist.destroy_process_group()
