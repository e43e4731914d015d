"""Train a bag of words with Lightning. Run the same command again to resume.

python examples/lightning_classifier.py dataset checkpoints --devices 2
"""

import argparse

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import Tensor
from torch.nn.functional import cross_entropy

from gramshard.integrations.lightning import ShardDataModule
from gramshard.trainer import Batch


class BagOfWords(lightning.LightningModule):
    def __init__(self, vocabulary_size: int, labels: int) -> None:
        super().__init__()
        self.scores = torch.nn.EmbeddingBag(vocabulary_size, labels, padding_idx=0)

    def training_step(self, batch: Batch) -> Tensor:
        losses = cross_entropy(self.scores(batch.padded()[0]), batch.labels, reduction="none")
        # Shares may be uneven or empty, and DDP takes the mean over ranks. This makes it the mean
        # over the step's rows.
        return (losses * batch.weights).sum() * self.trainer.world_size / batch.global_rows

    def validation_step(self, batch: Batch) -> None:
        right = (self.scores(batch.padded()[0]).argmax(dim=1) == batch.labels).sum()
        accuracy = right * self.trainer.world_size / batch.global_rows
        self.log("accuracy", accuracy, batch_size=batch.global_rows, sync_dist=True, prog_bar=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("output")
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--max-tokens", type=int, default=4_096)
    parser.add_argument("--save-steps", type=int, default=100)
    flags = parser.parse_args()

    lightning.seed_everything(0)
    data = ShardDataModule(flags.dataset, max_tokens=flags.max_tokens)
    model = BagOfWords(data.manifest.vocab.size, len(data.manifest.labels))
    saving = ModelCheckpoint(flags.output, every_n_train_steps=flags.save_steps, save_last=True)
    trainer = lightning.Trainer(
        devices=flags.devices, max_epochs=flags.epochs, callbacks=[saving], logger=False
    )
    trainer.fit(model, data, ckpt_path="last")
    trainer.save_checkpoint(f"{flags.output}/final.ckpt")


if __name__ == "__main__":
    main()
