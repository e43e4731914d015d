"""One rank of the examples' tests. It runs each job in turn, and notes the rows that it trains on.

The ranks meet through a file, because torch's own store would listen on every interface.
"""

import json
import os
import runpy
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import torch.distributed as dist

from gramshard.trainer import Batch

EXAMPLES = Path(__file__).parents[2] / "examples"


class Crash(Exception):
    pass


def run_example(name, words, crash_at=None):
    """Run an example, and return each training batch's rows. It fails at batch `crash_at`."""
    seen, padded = {}, Batch.padded

    def noting(batch):
        if batch.state["split"] == "train":
            if len(seen) == crash_at:
                raise Crash
            seen[batch.state["epoch"], batch.state["step"]] = batch.rows.tolist()
        return padded(batch)

    arguments = patch.object(sys, "argv", [name, *map(str, words)])
    with patch.object(Batch, "padded", noting), arguments, suppress(Crash):
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return list(seen.values())


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
    store = dist.FileStore(str(folder / "store"), 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
    results = []
    for job in json.loads(sys.argv[2]):
        results.append(run_example(*job))
        dist.barrier()
    (folder / f"{rank}.json").write_text(json.dumps(results))
