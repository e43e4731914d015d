"""Fine-tune an encoder with Hugging Face's `Trainer`. Run the same command again to resume.

gramshard build train.csv -o dataset --tokenizer hf:google-bert/bert-base-uncased --max-length 512
torchrun --nproc-per-node 2 examples/hugging_face_trainer.py dataset checkpoints
"""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from transformers.trainer_utils import get_last_checkpoint

from gramshard.trainer import Batch, ShardStream

NO_LABEL = -100  # `cross_entropy` and `Trainer` both leave out a row with this label


def as_inputs(batch: Batch) -> dict[str, Tensor]:
    """Return the dict that `Trainer` expects. An empty share becomes one row of no weight."""
    (ids, lengths), labels, weights = batch.padded(), batch.labels, batch.weights
    if not len(ids):  # the encoder cannot take no rows, and the other ranks wait for its gradient
        ids, lengths = ids.new_zeros(1, 1), lengths.new_ones(1)
        labels, weights = torch.tensor([NO_LABEL]), torch.zeros(1)
    mask = (torch.arange(ids.shape[1]) < lengths[:, None]).long()
    return {"input_ids": ids, "attention_mask": mask, "labels": labels, "weights": weights}


class SetEpoch(transformers.TrainerCallback):
    """Tell the stream each epoch's number, which a resumed run does not count from 0."""

    def __init__(self, stream: ShardStream) -> None:
        self.stream = stream

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.stream.set_epoch(int(state.epoch or 0))


class StreamTrainer(transformers.Trainer):
    """A `Trainer` whose `train_dataset` is a `ShardStream`."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.add_callback(SetEpoch(self.train_dataset))
        # `Trainer` then counts an update's rows, over all ranks and all accumulated batches.
        self.model_accepts_loss_kwargs = True

    def get_train_dataloader(self) -> DataLoader[Batch]:
        """Return a plain loader. accelerate would shard the stream a second time, and drop rows."""
        pin = self.args.device.type == "cuda"
        return DataLoader(self.train_dataset, batch_size=None, collate_fn=as_inputs, pin_memory=pin)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """Seek to the next batch. `Trainer` would read all the earlier ones, to discard them."""
        stream = self.train_dataset
        stream.load_state_dict(stream.state_at(stream.epoch, num_batches))
        return dataloader

    def compute_loss(self, model: Any, inputs: Any, num_items_in_batch: Tensor) -> Tensor:
        """Return a loss whose mean over ranks, which DDP takes, is the mean over the rows."""
        logits = model(inputs["input_ids"], attention_mask=inputs["attention_mask"]).logits
        losses = cross_entropy(logits, inputs["labels"], reduction="none")
        return (losses * inputs["weights"]).sum() * self.args.world_size / num_items_in_batch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("output")
    parser.add_argument("--accumulate", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--max-tokens", type=int, default=4_096)
    parser.add_argument("--save-steps", type=int, default=500)
    flags = parser.parse_args()

    arguments = transformers.TrainingArguments(
        flags.output,
        num_train_epochs=flags.epochs,
        gradient_accumulation_steps=flags.accumulate,
        save_steps=flags.save_steps,
        save_total_limit=2,
        average_tokens_across_devices=True,
        ddp_find_unused_parameters=False,
        use_cpu=not torch.cuda.is_available(),
    )
    ranks = {"rank": arguments.process_index, "world_size": arguments.world_size}
    stream = ShardStream(flags.dataset, max_tokens=flags.max_tokens, **ranks)
    manifest = stream.dataset.manifest
    if not manifest.settings.tokenizer.startswith("hf:"):
        parser.error("Build the dataset with --tokenizer hf:NAME, which names the encoder.")
    transformers.set_seed(0)
    encoder = manifest.settings.tokenizer.removeprefix("hf:")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        encoder, id2label=dict(enumerate(manifest.labels))
    )
    trainer = StreamTrainer(model=model, args=arguments, train_dataset=stream)
    Path(flags.output).mkdir(parents=True, exist_ok=True)
    trainer.train(resume_from_checkpoint=get_last_checkpoint(flags.output))
    trainer.save_model()
    if trainer.is_world_process_zero():  # without its tokenizer, the folder would know no word
        transformers.AutoTokenizer.from_pretrained(encoder).save_pretrained(flags.output)


if __name__ == "__main__":
    main()
