import numpy as np
import pytest
import torch
from helpers import build_directly, topic_rows, write_csv

from gramshard.inference.evaluation.metrics import CalibrationError
from gramshard.runtime.ragged import Ragged, offsets_of
from gramshard.trainer import evaluate, load_model, train
from gramshard.trainer.layers.heads import Sigmoids, Softmax
from gramshard.trainer.layers.hierarchical_softmax import HierarchicalSoftmax
from gramshard.trainer.training.held_out.calibration import Sample, fit_calibration

LABEL_ROWS = np.array([1_000, 300, 100, 30])


def calibrate(head, features, targets, label_rows):
    sample = Sample(head.logits(features, *targets), targets)
    head.rescale(*fit_calibration(head, [sample], label_rows)[:2])


@pytest.mark.parametrize("kind", [Softmax, Sigmoids, HierarchicalSoftmax])
@pytest.mark.parametrize("scale", [0.3, 3.0])
@torch.no_grad()
def test_the_probabilities_that_drew_the_labels_are_found_again(kind, scale):
    torch.manual_seed(0)
    head, features = kind(6, 4), 2 * torch.randn(20_000, 6)
    head.learn_prior(LABEL_ROWS, LABEL_ROWS.sum())
    truth = head.probabilities(features)
    if kind is Sigmoids:
        drawn = truth.bernoulli()
        labels = Ragged(drawn.nonzero()[:, 1].numpy(), offsets_of(drawn.sum(dim=1).long().numpy()))
    else:
        labels = Ragged(truth.multinomial(1).flatten().numpy(), np.arange(len(truth) + 1))
    head.rescale(scale, 0.3 * head.shift_directions(LABEL_ROWS).sum(dim=0).float())
    assert (head.probabilities(features) - truth).abs().mean() > 0.05

    calibrate(head, features, head.targets(labels), LABEL_ROWS)
    assert (head.probabilities(features) - truth).abs().mean() < 0.005


@torch.no_grad()
def test_a_few_rows_that_are_all_right_move_a_head_little():
    head = Softmax(2, 2)
    head.weight.copy_(torch.eye(2))
    calibrate(
        head,
        2 * torch.eye(2).repeat(5, 1),
        head.targets(Ragged(np.arange(10) % 2, np.arange(11))),
        LABEL_ROWS[:2],
    )
    assert 1 < head.weight[0, 0] < 1.6


def test_the_calibration_error_by_hand():
    reliability = CalibrationError()
    reliability.add(np.array([0.95, 0.95, 0.55]), np.array([True, False, True]))
    reliability.add(np.array([1.0]), np.array([True]))
    assert reliability.error == pytest.approx((abs(2.9 - 2) + abs(0.55 - 1)) / 4)


def test_an_undertrained_model_is_as_confident_as_it_is_accurate(tmp_path, monkeypatch):
    files = {
        split: write_csv(tmp_path / f"{split}.csv", topic_rows(3_000, seed, noise=0.3))
        for seed, split in enumerate(("train", "valid", "test"))
    }
    dataset = build_directly(tmp_path / "dataset", **files).root
    summary = train(dataset, tmp_path / "model", epochs=1, lr=0.05, margin=0).summary
    assert evaluate(tmp_path / "model", dataset).calibration_error < 0.04
    assert evaluate(tmp_path / "model", dataset, "valid").accuracy == summary.valid_accuracy

    monkeypatch.setattr(Softmax, "rescale", lambda *_: None)
    train(dataset, tmp_path / "raw", epochs=1, lr=0.05, margin=0)
    assert evaluate(tmp_path / "raw", dataset).calibration_error > 0.1
    assert torch.equal(*(load_model(tmp_path / x).model.table.weight for x in ("model", "raw")))
