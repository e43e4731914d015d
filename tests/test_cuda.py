import pytest
import torch
from helpers import TINY_BERT, build_directly, new_model

from gramshard.trainer import ShardStream, load_model, train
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


@pytest.mark.parametrize(
    "chosen",
    [
        {"model": "bag"},
        {"model": "bilstm", "lr": 0.01},
        {"loss": "hierarchical"},
        {"model": "bert", "lr": 5e-4},
        {"model": "bert", "freeze": True, "lr": 0.02, "epochs": 10},
    ],
    ids=str,
)
def test_every_model_learns_on_a_gpu(corpus, tmp_path, chosen):
    dataset = build_directly(tmp_path / "d", corpus / "train.csv", tokenizer=f"hf:{TINY_BERT}")
    assert train(dataset.root, tmp_path / "m", device="cuda", **chosen).summary.valid_accuracy > 0.7
    assert load_model(tmp_path / "m").predict(["soup and bread"])[0].label == "food"


def test_bf16_learns(dataset, tmp_path):
    assert (
        train(dataset.root, tmp_path, device="cuda", precision="bf16").summary.valid_accuracy > 0.8
    )


def test_a_step_never_makes_the_host_wait(dataset):
    model = new_model(dataset).cuda()
    optimizer = model.optimizer()
    torch.cuda.set_sync_debug_mode("error")
    try:
        for _, inputs, targets in feed(ShardStream(dataset.root, batch_size=64), model, 0):
            model(inputs, targets).backward()
            optimizer.step(lr=0.5, decay=1.0)
            model.zero_grad()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert model.table.weight.any()
