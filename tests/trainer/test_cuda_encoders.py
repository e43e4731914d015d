"""Tests of encoders that need a GPU. `make gpu-check` runs them with no conftest.py."""

import pytest
import torch
from helpers import new_model
from tiny_encoders import FAMILIES, build_family, build_pairs

from gramshard.trainer import ShardStream, export, load_model, train
from gramshard.trainer.distributed.devices import usable_gpus
from gramshard.trainer.models.bert import Bert
from gramshard.trainer.training.precision import in_bf16
from gramshard.trainer.training.prefetch import prefetch

pytestmark = pytest.mark.skipif(not usable_gpus(), reason="needs a GPU")
DEVICE = "cuda"
TEXTS = ["soup", "the old team was near a goal today", "chip and cable " * 30]
QUICK = {"model": "bert", "epochs": 1, "lr": 1e-3, "device": DEVICE}


@pytest.mark.parametrize("pooling", ["mean", "cls"])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_trains_on_a_gpu_and_serves_as_on_a_cpu(tmp_path, family, pooling):
    dataset, model = build_family(tmp_path, family), tmp_path / "model"
    summary = train(dataset.root, model, pooling=pooling, max_tokens=128, **QUICK).summary
    assert summary.device == DEVICE
    found, expected = (load_model(model, device=x).sentence_vectors(TEXTS) for x in (DEVICE, "cpu"))
    assert found == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_a_tuned_encoder_takes_bf16_unless_told_otherwise(tmp_path, monkeypatch, precision):
    seen, encode = set(), Bert.encode

    def watched(model, *inputs):
        if model.training:
            seen.add(torch.is_autocast_enabled("cuda"))
        return encode(model, *inputs)

    monkeypatch.setattr(Bert, "encode", watched)
    train(build_family(tmp_path, "bert").root, tmp_path / "model", precision=precision, **QUICK)
    has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    assert seen == {precision == "auto" and has_bf16}


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_a_step_on_pairs_never_waits_for_the_gpu(tmp_path, pooling):
    dataset = build_pairs(tmp_path)
    model = new_model(dataset, model="bert", pooling=pooling).cuda()
    optimizer, busy = model.optimizer(), torch.cuda.Event()
    _, inputs, targets = next(prefetch(ShardStream(dataset.root, batch_size=16), model, 0))
    for cycles in (1, 1, 2_000_000_000):  # the first steps load kernels and allocate
        torch.cuda._sleep(cycles)
        busy.record()
        with in_bf16(model.device):
            loss = model(inputs, targets)
        loss.backward()
        optimizer.step(lr=0.001, decay=1.0)
        model.zero_grad()
    assert not busy.query()


def test_a_model_of_pairs_that_a_gpu_trained_is_exported_and_continued(tmp_path):
    dataset, model = build_pairs(tmp_path), tmp_path / "model"
    train(dataset.root, model, **QUICK)
    assert not export(model, tmp_path / "copy", format="huggingface").up_to_date
    assert train(dataset.root, tmp_path / "next", init=model, **QUICK).summary.device == DEVICE
