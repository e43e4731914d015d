import pytest
import torch

from gramshard.trainer import ShardStream, load_model, train
from gramshard.trainer.fasttext import FastText
from gramshard.trainer.feeding import feed

GPUS = torch.cuda.device_count()
pytestmark = pytest.mark.skipif(not GPUS, reason="needs a GPU")


@pytest.mark.parametrize(
    "nproc", [1, pytest.param(2, marks=pytest.mark.skipif(GPUS < 2, reason="needs two GPUs"))]
)
def test_gpus_train_the_model_that_a_cpu_does(dataset, tmp_path, nproc):
    train(dataset.root, tmp_path / "cpu", device="cpu", epochs=2)
    summary = train(dataset.root, tmp_path / "gpu", nproc=nproc, epochs=2).summary
    assert summary.device == "cuda"
    weights = (load_model(tmp_path / name).model.state_dict() for name in ("cpu", "gpu"))
    torch.testing.assert_close(*weights, rtol=1e-3, atol=1e-4)


def test_bf16_learns(dataset, tmp_path):
    assert (
        train(dataset.root, tmp_path, device="cuda", precision="bf16").summary.valid_accuracy > 0.8
    )


def test_a_step_never_makes_the_host_wait(dataset):
    model = FastText.untrained(dataset, dim=16, seed=0).cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _, inputs, labels in feed(ShardStream(dataset.root, batch_size=64), model):
            torch.nn.functional.cross_entropy(model(inputs), labels, reduction="sum").backward()
            model.descend(lr=0.5, decay=1.0)
            model.zero_grad()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert model.table.weight.any()
