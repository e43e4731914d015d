import numpy as np
import pyarrow as pa
import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st

from gramshard.schemas.ragged import Ragged
from gramshard.trainer import ShardStream
from gramshard.trainer.fasttext import FastText
from gramshard.trainer.features import feature_weights, make_bags
from gramshard.trainer.sparse_table import sum_embeddings
from gramshard.trainer.updates import clip_gradients, rate_decay

WEIGHT_OF = np.array([0, 0, 0.5, 1, 2, 3, 0.1, 4], np.float32)
ROWS = st.lists(
    st.tuples(st.lists(st.integers(1, 4), max_size=6), st.lists(st.integers(5, 7), max_size=6)),
    max_size=5,
)


def bags_of(rows):
    columns = (pa.array([row[at] for row in rows], pa.list_(pa.int32())) for at in (0, 1))
    return make_bags(*map(Ragged.from_arrow, columns), WEIGHT_OF)


@given(ROWS)
def test_sums_and_gradients_match_a_dense_product(rows):
    dense = torch.zeros(len(rows), len(WEIGHT_OF))
    for at, (tokens, bigrams) in enumerate(rows):
        for feature, weight in reference.bag(tokens + bigrams, WEIGHT_OF).items():
            dense[at, feature] = weight
    generator = torch.Generator().manual_seed(0)
    table = torch.randn(len(WEIGHT_OF), 3, generator=generator, requires_grad=True)
    upstream = torch.randn(len(rows), 3, generator=generator)

    sums = sum_embeddings(table, bags_of(rows), world_size=1)
    sums.backward(upstream)
    torch.testing.assert_close(sums, dense @ table)
    assert table.grad.is_sparse
    torch.testing.assert_close(table.grad.to_dense(), dense.T @ upstream)


def test_telling_words_outweigh_filler_and_unknown_ones_weigh_nothing(dataset):
    vocabulary = dataset.vocabulary()
    weights = feature_weights(vocabulary, dataset.split("train").rows)
    weight_of = dict(zip(vocabulary.tokens.to_pylist(), weights, strict=False))
    assert weight_of["soup"] > 10 * weight_of["the"] > weight_of["<unk>"] == 0


def test_a_step_touches_only_the_embeddings_of_its_batch(dataset):
    model = FastText.untrained(dataset, dim=4, seed=0)
    batch = next(iter(ShardStream(dataset.root, batch_size=1)))
    logits = model(model.prepare(batch.tokens, batch.bigrams))
    torch.nn.functional.cross_entropy(logits, batch.labels).backward()
    model.descend(lr=1.0, decay=1.0)
    moved = model.table.weight.any(dim=1).nonzero().flatten().tolist()
    assert set(moved) == {*batch.tokens.values, *batch.bigrams.values}


def test_clipping_adds_up_a_sparse_gradient_first():
    table, short = torch.nn.Parameter(torch.zeros(3, 1)), torch.nn.Parameter(torch.zeros(2))
    values = torch.tensor([[1.0], [2.0], [4.0]])
    table.grad = torch.sparse_coo_tensor([[0, 0, 2]], values, (3, 1), check_invariants=True)
    short.grad = torch.tensor([0.3, 0.4])
    clip_gradients([table, short], 1.0)
    assert table.grad.to_dense().flatten().tolist() == pytest.approx([0.6, 0, 0.8])
    assert short.grad.tolist() == pytest.approx([0.3, 0.4])


def test_schedules():
    rates = {name: rate_decay(name, 1 / 3) for name in ("linear", "cosine", "constant")}
    assert rates == pytest.approx({"linear": 2 / 3, "cosine": 0.75, "constant": 1})
