import lightning
import pytest
import torch
from helpers import build_directly, topic_rows, write_csv
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint

from gramshard.integrations.lightning import ShardDataModule
from gramshard.runtime.errors import GramshardError
from gramshard.trainer import ShardStream

pytestmark = pytest.mark.filterwarnings("ignore", "error:.*(not resumable|ambiguous collection)")


class Recorder(lightning.LightningModule):
    def __init__(self, fail_at=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.trained, self.validated, self.fail_at = [], [], fail_at

    def training_step(self, batch):
        if len(self.trained) == self.fail_at:
            raise ZeroDivisionError
        self.trained.append(batch.rows.tolist())
        return (self.weight * batch.weights).sum()

    def validation_step(self, batch):
        self.validated += batch.rows.tolist()
        self.log("row", batch.rows.double().mean())  # Lightning must find the batch size itself

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lightning")
    files = [write_csv(folder / f"{n}.csv", topic_rows(n, seed=n)) for n in (30, 11, 13)]
    return build_directly(folder / "dataset", *files).root


@pytest.fixture(scope="module")
def batches(root):
    """Three epochs of four batches."""
    stream = ShardStream(root, batch_size=8)
    return [batch.rows.tolist() for _ in range(3) for batch in stream]


def new_trainer(*callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    quiet |= {"enable_checkpointing": bool(callbacks), "num_sanity_val_steps": 0}
    return lightning.Trainer(accelerator="cpu", callbacks=list(callbacks), **quiet, **options)


def fit(root, trainer, checkpoint=None, **chosen):
    model = Recorder()
    trainer.fit(model, ShardDataModule(root, **{"batch_size": 8} | chosen), ckpt_path=checkpoint)
    return model


@pytest.mark.parametrize(
    ("options", "workers"),
    [({}, 2), ({"precision": "bf16-true"}, 0), ({"reload_dataloaders_every_n_epochs": 1}, 0)],
)
def test_lightning_trains_on_the_streams_epochs(root, batches, options, workers):
    model = fit(root, new_trainer(max_epochs=3, **options), num_workers=workers)
    assert model.trained == batches
    assert sorted(model.validated) == sorted(3 * list(range(11)))


def test_a_logged_mean_weighs_each_row_equally(root):
    (logged,) = new_trainer().test(Recorder(), ShardDataModule(root, 8), verbose=False)
    assert logged == {"row": pytest.approx(6)}


def test_a_dataset_needs_no_validation_rows(tmp_path):
    dataset = build_directly(tmp_path / "out", write_csv(tmp_path / "a.csv", topic_rows(10)))
    assert len(fit(dataset.root, new_trainer(max_epochs=1)).trained) == 2


@pytest.mark.parametrize("limit", [{"max_epochs": 3}, {"max_steps": 12}])
@pytest.mark.parametrize(
    ("when", "options"),
    [
        ({"every_n_train_steps": 2}, {}),
        ({"save_on_train_epoch_end": True}, {}),
        ({"save_on_train_epoch_end": False}, {"val_check_interval": 2}),
    ],
)
def test_any_checkpoint_continues_with_the_next_batch(
    root, batches, tmp_path, limit, when, options
):
    saving = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)
    fit(root, new_trainer(saving, **limit, **options))
    for step in (4, 6, 8) if when != {"save_on_train_epoch_end": True} else (4, 8):
        resumed = fit(root, new_trainer(**limit, **options), tmp_path / f"step={step}.ckpt")
        assert resumed.trained == batches[step:]


def test_a_run_that_max_steps_ended_continues_in_its_epoch(root, batches, tmp_path):
    fit(root, first := new_trainer(max_steps=6))
    first.save_checkpoint(path := tmp_path / "a.ckpt")
    assert fit(root, new_trainer(max_steps=12), path).trained == batches[6:]
    with pytest.raises(GramshardError, match="another batch_size"):
        fit(root, new_trainer(max_steps=12), path, batch_size=9)


def test_a_batch_that_failed_comes_again(root, batches, tmp_path):
    first = new_trainer(OnExceptionCheckpoint(tmp_path, "a"), max_epochs=3)
    with pytest.raises(ZeroDivisionError):
        first.fit(Recorder(fail_at=5), ShardDataModule(root, 8))
    assert fit(root, new_trainer(max_epochs=3), tmp_path / "a.ckpt").trained == batches[5:]
