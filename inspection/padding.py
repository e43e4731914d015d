"""The padding of real batches, for a dataset whose manifest gives only an upper bound."""

from collections import Counter
from contextlib import suppress

from gramshard.runtime.errors import DamagedFileError
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.statistics import Statistics, load_statistics
from gramshard.storage.paths import AnyPath

_MOST_BYTES = 2**28  # a larger split keeps its upper bound, so that a report stays quick


def load_with_real_padding(root: AnyPath) -> tuple[Manifest, Statistics | None]:
    """Return the manifest and the statistics, with the padding measured where they lack it."""
    manifest = Manifest.load(root)
    statistics = load_statistics(root, manifest)
    for name, split in manifest.splits.items():
        if split.padding_batch_size or sum(shard.bytes for shard in split.shards) > _MOST_BYTES:
            continue
        # It imports NumPy, which inspecting any other dataset does without.
        from gramshard.schemas.padding import PADDING_BATCH_SIZE, padding_fraction

        with suppress(DamagedFileError):  # `verify` reports that
            buckets = _count_lengths(root, name)
            fraction = padding_fraction(buckets)
            measured = {"padding_fraction": fraction, "padding_batch_size": PADDING_BATCH_SIZE}
            manifest.splits[name] = split.model_copy(update=measured)
            if statistics:
                statistics.lengths[name].bucket_padding[:] = (
                    padding_fraction([x]) for x in buckets
                )
    return manifest, statistics


def _count_lengths(root: AnyPath, name: str) -> list[Counter[int]]:
    # Inspecting any other dataset does without Arrow, which is slow to import.
    import pyarrow.compute as pc

    from gramshard.schemas.dataset import Dataset

    dataset = Dataset(root)
    split, index = dataset.split(name), dataset.blocks(name)
    buckets = [Counter[int]() for _ in split.buckets]
    for shard, block in zip(index["shard"], dataset.read_blocks(name, index), strict=True):
        lengths = pc.list_value_length(block["tokens"]).to_pylist()
        buckets[split.shards[shard].bucket].update(lengths)
    return buckets
