import json
import random
from itertools import islice

import numpy as np
import pytest
import torch
from helpers import build_directly, new_model, topic_rows, write_csv

from gramshard.runtime.errors import UsageError
from gramshard.trainer import ShardStream, evaluate, load_model, train
from gramshard.trainer.distributed.process_group import ProcessGroup
from gramshard.trainer.optim.optimizers import clip_global_norm, lr_factor
from gramshard.trainer.training.prefetch import prefetch
from gramshard.trainer.training.updates import Updater

ALONE = ProcessGroup(0, 1, torch.device("cpu"))


def weights_of(model):
    return load_model(model).model.state_dict()


def test_warm_up_rises_to_the_full_rate_and_the_schedule_takes_the_rest():
    expected = pytest.approx([1 / 3, 2 / 3, 1, 3 / 4, 2 / 4, 1 / 4])
    assert [lr_factor("linear", 2, done, 6) for done in range(6)] == expected
    assert [lr_factor("linear", 0.3, done, 6) for done in range(6)] == expected
    assert lr_factor("cosine", 100, 5, 6) == 6 / 7


def test_the_global_norm_counts_a_sparse_gradient_once_it_is_added_up():
    table, short = torch.nn.Parameter(torch.zeros(3, 1)), torch.nn.Parameter(torch.zeros(1))
    values = torch.tensor([[1.0], [2.0]])
    table.grad = torch.sparse_coo_tensor([[0, 0]], values, (3, 1), check_invariants=True)
    short.grad = torch.tensor([4.0])
    for limit in (1.0, 2.0):
        clip_global_norm([table, short], limit)
        assert [table.grad.to_dense()[0, 0], short.grad[0]] == pytest.approx([0.6, 0.8])


def test_accumulated_batches_make_the_update_of_their_mean_loss(dataset):
    chosen = {"model": "bilstm", "optimizer": "sgd", "lr": 0.5, "dim": 4, "width": 3}
    model, plain = new_model(dataset, accumulate=2, **chosen), new_model(dataset, **chosen)
    batches = [next(iter(ShardStream(dataset.root, batch_size=size))) for size in (3, 20)]
    Updater(model, model, model.optimizer(), ALONE, 9, 99, False)(
        list(prefetch(batches, model, 0)), 0
    )
    (sum(plain(*plain.example(batch, 0)) for batch in batches) / 23).backward()
    plain.optimizer().step(0.5, 1)
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


def test_budgets_accumulation_and_weights_give_one_model_on_any_ranks(tmp_path):
    rows = [(*row, at % 4) for at, row in enumerate(topic_rows(400))]
    file = write_csv(tmp_path / "a.csv", rows, ("text", "label", "w"))
    dataset = build_directly(tmp_path / "d", file, weight="w")
    chosen = {"max_tokens": 300, "accumulate": 4, "warmup": 0.2, "max_grad_norm": 0.1, "epochs": 2}
    chosen |= {"model": "bag", "optimizer": "sgd", "lr": 5.0}
    results = [train(dataset.root, tmp_path / str(n), nproc=n, **chosen) for n in (1, 2)]
    torch.testing.assert_close(*(weights_of(tmp_path / n) for n in "12"), rtol=1e-3, atol=1e-4)
    steps = len(ShardStream(dataset.root, max_tokens=300))
    assert [result.summary.steps for result in results] == [2 * steps] * 2
    # A checkpoint can only be made at a report, so each must follow a whole update.
    (log,) = (tmp_path / "1").glob("*/metrics.jsonl")
    assert all(json.loads(line)["step"] % steps % 4 == 0 for line in log.open())
    with pytest.raises(UsageError, match="not both"):
        train(dataset.root, tmp_path / "m", max_tokens=300, batch_size=8)


@pytest.mark.parametrize("chosen", [{}, {"loss": "hierarchical"}, {"model": "bag"}], ids=str)
def test_the_heavier_rows_decide_whatever_the_weights_scale(tmp_path, chosen):
    """Each text has its own label once, with a large weight, and a wrong one twice."""
    texts = topic_rows(400)
    wrong = {"food": "sport", "sport": "tech", "tech": "food"}
    test = write_csv(tmp_path / "test.csv", topic_rows(150, seed=1))
    for scale in (1, 1_024):
        rows = [(x, label, 20 * scale) for x, label in texts]
        rows += [(x, wrong[label], scale) for x, label in texts] * 2
        file = write_csv(tmp_path / f"{scale}.csv", rows, ("text", "label", "w"))
        dataset = build_directly(tmp_path / f"d{scale}", file, weight="w")
        train(dataset.root, tmp_path / f"m{scale}", **chosen)
    assert evaluate(tmp_path / "m1", test).accuracy > 0.9
    torch.testing.assert_close(weights_of(tmp_path / "m1"), weights_of(tmp_path / "m1024"))


def scored_rows(count, seed):
    """Long texts that share most of their words, on which summed SGD steps would overshoot."""
    rng, words = random.Random(seed), [f"w{n}" for n in range(120)]
    texts = [rng.sample(words, 80) for _ in range(count)]
    values = (sum(int(word[1:]) % 5 for word in text if len(word) < 3) for text in texts)
    return [(" ".join(x), 1_000 + y + rng.gauss(0, 1)) for x, y in zip(texts, values, strict=True)]


def test_regression_is_stable_with_shared_words_and_heavy_rows(tmp_path):
    rows = [(*row, 500 if at % 200 == 0 else 1) for at, row in enumerate(scored_rows(1_500, 0))]
    file = write_csv(tmp_path / "a.csv", rows, ("text", "label", "w"))
    test = write_csv(tmp_path / "test.csv", scored_rows(300, 1))
    spread = np.std([value for _, value, _ in rows])
    for weight, most in ((None, 0.9), ("w", 1.2)):
        dataset = build_directly(
            tmp_path / f"d{weight}", file, label="label", task="regression", weight=weight
        )
        train(dataset.root, tmp_path / f"m{weight}")
        assert evaluate(tmp_path / f"m{weight}", test).rmse < most * spread


@pytest.mark.parametrize("kind", ["several", "regression"])
def test_the_fused_step_makes_autograds_update_with_every_head(tmp_path, kind):
    if kind == "several":
        rows = [(x, f"{label}|long" if len(x) > 60 else label) for x, label in topic_rows(300)]
        settings = {"label_separator": "|"}
    else:
        rows, settings = scored_rows(300, 0), {"task": "regression"}
    rows = [(*row, at % 3) for at, row in enumerate(rows)]
    file = write_csv(tmp_path / "a.csv", rows, ("text", "label", "w"))
    dataset = build_directly(tmp_path / "d", file, label="label", weight="w", **settings)
    for dim in (2, 16):
        plain, fused = new_model(dataset, dim=dim), new_model(dataset, dim=dim)
        batches = islice(ShardStream(dataset.root, batch_size=50), 3)
        for _, inputs, targets in prefetch(batches, plain, 0, None, 1.0):
            (loss := plain(inputs, targets)).backward()
            plain.optimizer().step(0.3, 0.5)
            plain.zero_grad()
            found = fused.fused_step()(inputs, targets, 0.3, 0.5)
            assert found == pytest.approx(loss.item(), rel=1e-4)
        torch.testing.assert_close(fused.state_dict(), plain.state_dict(), rtol=1e-4, atol=1e-4)
