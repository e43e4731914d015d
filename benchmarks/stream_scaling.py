"""What share of a dataset each rank reads in an epoch, and the memory that a stream holds.

python benchmarks/stream_scaling.py DATASET [--batch-size 256]
"""

import argparse

import psutil
import pyarrow as pa

from gramshard.schemas.dataset import Dataset
from gramshard.trainer import ShardStream


def run_epoch(stream):
    """Bytes read, by the system's own count, and the peak of Arrow's memory."""
    before, peak = psutil.Process().io_counters().read_chars, 0
    for batch in stream:
        batch.padded()
        peak = max(peak, pa.total_allocated_bytes())
    return psutil.Process().io_counters().read_chars - before, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--batch-size", type=int, default=256)
    args = parser.parse_args()
    total = sum(shard.bytes for shard in Dataset(args.dataset).split("train").shards)
    print(f"{total / 1e6:,.0f} MB of training shards")
    for ranks in range(1, 9):
        streams = (
            ShardStream(args.dataset, batch_size=args.batch_size, rank=rank, world_size=ranks)
            for rank in range(ranks)
        )
        read, peak = map(max, zip(*map(run_epoch, streams), strict=True))
        print(
            f"{ranks} ranks: reads {read / total * ranks:.2f} / {ranks}, holds {peak / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    main()
