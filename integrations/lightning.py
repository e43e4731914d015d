"""`ShardDataModule`, which feeds a built dataset to Lightning."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader

from gramshard.schemas.dataset import Dataset
from gramshard.storage.paths import StrPath
from gramshard.trainer.data.batch import Batch
from gramshard.trainer.data.stream import ShardStream

try:
    from lightning.pytorch import LightningDataModule
except ModuleNotFoundError as error:
    error.add_note("ShardDataModule needs Lightning. In a clone: pip install '.[lightning]'")
    raise


class ShardDataModule(LightningDataModule):
    """A `LightningDataModule` whose loaders yield the `Batch`es of a `ShardStream`.

    On any number of ranks, each row comes once in an epoch, and each epoch has a new order. The
    position is saved in Lightning's checkpoints, so a resumed run continues with the next batch.

        data = ShardDataModule("dataset", max_tokens=16_384)
        lightning.Trainer(max_epochs=3).fit(model, data, ckpt_path="last")

    Args:
        dataset: The folder or URL of a built dataset.
        batch_size: The global batch size, summed over all ranks. The default is 512.
        max_tokens: The most padded tokens in a global batch, in place of `batch_size`.
        seed: The seed of the shuffle.
        cache_dir: A local folder in which to keep a copy of a dataset in object storage.
        num_workers: The number of DataLoader workers. Without any, a thread still reads ahead.
        pin_memory: Whether to pin each batch, so that the host need not wait for its copy to a GPU.

    Attributes:
        manifest: The dataset's manifest, which has its `labels` and its `vocab.size`.
    """

    def __init__(
        self,
        dataset: StrPath,
        batch_size: int | None = None,
        *,
        max_tokens: int | None = None,
        seed: int = 0,
        cache_dir: StrPath | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
    ) -> None:
        super().__init__()
        self.dataset, self.manifest = dataset, Dataset(dataset, cache_dir).manifest
        self.batch_size, self.max_tokens, self.seed = batch_size, max_tokens, seed
        self.cache_dir, self.num_workers, self.pin_memory = cache_dir, num_workers, pin_memory
        self._position: dict[str, Any] = {}  # after the latest training batch
        self._is_restored = False

    def train_dataloader(self) -> "_TrainingLoader":
        return _TrainingLoader(self, "train")

    def val_dataloader(self) -> "_Loader | list[_Loader]":
        """Return the loader of the validation rows, or no loaders if the dataset has none."""
        return _Loader(self, "valid") if "valid" in self.manifest.splits else []

    def test_dataloader(self) -> "_Loader":
        return _Loader(self, "test")

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        """Move a batch without waiting for the GPU, as Lightning does only for plain tensors."""
        if isinstance(batch, Batch):
            return batch.to(device, non_blocking=device.type == "cuda")
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def state_dict(self) -> dict[str, Any]:
        """Return the stream's position after the last batch that was trained on."""
        if not (self._position and self.trainer) or self._is_restored:
            return self._position
        # A checkpoint that is saved on an exception comes in the middle of a batch.
        batches: Any = self.trainer.fit_loop.epoch_loop.batch_progress.current
        return self._position | {"step": self._position["step"] - batches.ready + batches.processed}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Make the next pass over the training rows continue from this position."""
        self._position, self._is_restored = state_dict, True

    def _start_pass(self, stream: ShardStream) -> None:
        """Move the stream to the restored position, or else to the start of the next epoch.

        Lightning's own count of epochs would not do, as it also counts one that `max_steps` ended.
        """
        position = self._position or stream.state_at(0, 0)
        steps = min(len(stream), self.trainer.num_training_batches if self.trainer else len(stream))
        if self._position and (not self._is_restored or position["step"] >= steps):
            position = position | {"epoch": position["epoch"] + 1, "step": 0}
        stream.load_state_dict(position)
        stream.set_epoch(position["epoch"])
        self._is_restored = False


class _Loader:
    """One rank's batches of a split. It is no DataLoader, so Lightning leaves it as it is."""

    def __init__(self, data: ShardDataModule, split: str) -> None:
        trainer, self._data = data.trainer, data
        rank, ranks = (trainer.global_rank, trainer.world_size) if trainer else (None, None)
        self.stream = ShardStream(
            data.dataset,
            split,
            data.batch_size,
            data.seed,
            rank,
            ranks,
            data.cache_dir,
            data.max_tokens,
        )
        self.stream.set_epoch(0)

    def __len__(self) -> int:
        return len(self.stream)

    def __iter__(self) -> Iterator[Batch]:
        workers, pin = self._data.num_workers, self._data.pin_memory
        yield from DataLoader(self.stream, batch_size=None, num_workers=workers, pin_memory=pin)


class _TrainingLoader(_Loader):
    """A loader that keeps its position in the data module, which outlives it."""

    def __iter__(self) -> Iterator[Batch]:
        # This runs only once a batch is asked for. On resuming, Lightning may drop an iterator.
        self._data._start_pass(self.stream)
        for batch in super().__iter__():
            self._data._position = batch.state
            yield batch

    # Without these two methods, Lightning warns that the loader cannot resume.
    def state_dict(self) -> dict[str, Any]:
        return self._data.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._data.load_state_dict(state)
