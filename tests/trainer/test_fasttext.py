from itertools import islice

import numpy as np
import pyarrow as pa
import pytest
import reference
import torch
from helpers import new_model
from hypothesis import given
from hypothesis import strategies as st

from gramshard.inference.bags import weighted_bags
from gramshard.runtime.errors import DamagedFileError
from gramshard.runtime.ragged import Ragged
from gramshard.schemas.train_settings import TrainSettings
from gramshard.text.subwords import subword_ids
from gramshard.trainer import ShardStream
from gramshard.trainer.layers.hierarchical_softmax import HierarchicalSoftmax
from gramshard.trainer.layers.sparse_embedding import SparseEmbedding, TensorBags
from gramshard.trainer.optim import fused_step
from gramshard.trainer.optim.optimizers import clip_gradients, lr_factor
from gramshard.trainer.training.setup import fill_defaults

WEIGHT_OF = np.array([0, 0, 0.5, 1, 2, 3, 0.1, 4], np.float32)
ROWS = st.lists(
    st.tuples(st.lists(st.integers(1, 4), max_size=6), st.lists(st.integers(5, 7), max_size=6)),
    max_size=5,
)


def bags_of(rows):
    columns = (pa.array([row[at] for row in rows], pa.list_(pa.int32())) for at in (0, 1))
    return TensorBags.of(weighted_bags(*map(Ragged.from_arrow, columns), WEIGHT_OF))


@given(ROWS)
def test_sums_and_gradients_match_a_dense_product(rows):
    dense = torch.zeros(len(rows), len(WEIGHT_OF))
    for at, (tokens, bigrams) in enumerate(rows):
        for feature, weight in reference.bag(tokens + bigrams, WEIGHT_OF).items():
            dense[at, feature] = weight
    generator = torch.Generator().manual_seed(0)
    layer = SparseEmbedding(len(WEIGHT_OF), 3)
    table = torch.nn.init.normal_(layer.weight, generator=generator)
    upstream = torch.randn(len(rows), 3, generator=generator)

    sums = layer.sum(bags_of(rows))
    sums.backward(upstream)
    torch.testing.assert_close(sums, dense @ table)
    assert table.grad.is_sparse
    torch.testing.assert_close(table.grad.to_dense(), dense.T @ upstream)


def test_distinctive_words_outweigh_filler_and_unknown_ones_weigh_nothing(dataset):
    vocabulary = dataset.vocabulary()
    weights = new_model(dataset).feature_weights
    weight_of = dict(zip(vocabulary.tokens.to_pylist(), weights, strict=False))
    assert weight_of["soup"] > 4 * weight_of["the"] > weight_of["<unk>"] == 0


def test_a_step_touches_only_the_embeddings_of_its_batch(dataset):
    model = new_model(dataset, dim=4)
    batch = next(iter(ShardStream(dataset.root, batch_size=1)))
    model(*model.example(batch, 0)).backward()
    model.optimizer().step(lr=1.0, decay=1.0)
    moved = model.table.weight.any(dim=1).nonzero().flatten().tolist()
    subwords = subword_ids(
        dataset.vocabulary().tokens.take(batch.tokens.values), dataset.vocabulary()
    )
    assert set(moved) == {*batch.tokens.values, *batch.bigrams.values, *subwords.values}


def test_clipping_adds_up_a_sparse_gradient_first():
    table, short = torch.nn.Parameter(torch.zeros(3, 1)), torch.nn.Parameter(torch.zeros(2))
    values = torch.tensor([[1.0], [2.0], [4.0]])
    table.grad = torch.sparse_coo_tensor([[0, 0, 2]], values, (3, 1), check_invariants=True)
    short.grad = torch.tensor([0.3, 0.4])
    clip_gradients([table, short], 1.0)
    assert table.grad.to_dense().flatten().tolist() == pytest.approx([0.6, 0, 0.8])
    assert short.grad.tolist() == pytest.approx([0.3, 0.4])


def test_schedules():
    rates = {name: lr_factor(name, 0, 1, 3) for name in ("linear", "cosine", "constant")}
    assert rates == pytest.approx({"linear": 2 / 3, "cosine": 0.75, "constant": 1})


@given(st.lists(st.integers(0, 1_000), min_size=2, max_size=40))
def test_a_huffman_tree_gives_probabilities_that_match_its_loss(label_rows):
    head, labels = HierarchicalSoftmax(5, len(label_rows)), np.arange(len(label_rows))
    head.learn_prior(np.array(label_rows), sum(label_rows))
    features = torch.randn(len(labels), 5, generator=torch.Generator().manual_seed(0))
    probabilities = head.probabilities(features)
    targets = head.targets(Ragged(labels, np.arange(len(labels) + 1)))

    torch.testing.assert_close(probabilities.sum(dim=1), torch.ones(len(labels)))
    expected = -probabilities.diagonal().log().sum()
    torch.testing.assert_close(head.loss(features, *targets), expected, rtol=1e-4, atol=1e-4)
    assert np.bincount(targets[3]) @ label_rows == reference.huffman_cost(label_rows)


@pytest.mark.parametrize(
    "chosen", [{}, {"margin": 0}, {"loss": "sampled"}, {"loss": "hierarchical"}], ids=str
)
@pytest.mark.parametrize("lr", [0.01, 40.0], ids=["free", "capped"])
def test_the_fused_step_makes_autograds_update(dataset, chosen, lr):
    chosen = chosen | {"dim": 21}
    plain, fused = new_model(dataset, **chosen), new_model(dataset, **chosen)
    for step, batch in enumerate(islice(ShardStream(dataset.root, batch_size=50), 3)):
        for model in (plain, fused):
            model.head.start_step(0, step)
        loss = plain(*plain.example(batch, 0))
        loss.backward()
        plain.optimizer().step(lr, 0.5)
        plain.zero_grad()
        assert fused.fused_step()(*fused.example(batch, 0), lr, 0.5) == pytest.approx(
            loss.item(), rel=1e-4
        )
    torch.testing.assert_close(fused.state_dict(), plain.state_dict(), rtol=1e-4, atol=1e-4)


def test_the_number_of_threads_changes_no_bit(dataset, monkeypatch):
    monkeypatch.setattr(fused_step, "_FLOATS_PER_THREAD", 1)
    states = []
    for threads in (1, 6):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        step = (model := new_model(dataset)).fused_step()
        assert step._team.size == max(threads // 2, 1)
        for batch in ShardStream(dataset.root, batch_size=50):
            step(*model.example(batch, 0), 0.5, 1.0)
        states.append(model.state_dict())
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_a_long_row_with_many_repeats_gets_the_plain_bag():
    rng = np.random.default_rng(0)
    weight_of, ids = rng.random(40_000, np.float32), rng.zipf(1.1, 90_000) % 40_000
    row = Ragged(ids.astype(np.int32), np.array([0, 30, len(ids)]))
    bags = weighted_bags(row, Ragged.empty(2, np.int32), weight_of)
    found = dict(zip(*(x[bags.offsets[1] :].tolist() for x in bags[:2]), strict=True))
    assert found == pytest.approx(reference.bag(ids[30:].tolist(), weight_of), rel=1e-4)


@pytest.mark.parametrize("wrong", [-1, 10**6])
def test_an_id_outside_the_vocabulary_reaches_no_compiled_loop(dataset, wrong):
    good, bad = (Ragged(np.array([x], np.int32), np.arange(2)) for x in (7, wrong))
    for rows in ((good, bad), (bad, good)):
        with pytest.raises(DamagedFileError, match="not in the vocabulary"):
            new_model(dataset).prepare(*rows)


@pytest.mark.parametrize(("labels", "dim"), [(2, 2), (3, 4), (100, 112), (400, 400), (5_000, 128)])
def test_the_dimension_follows_the_labels_while_that_is_affordable(dataset, labels, dim):
    names = [str(label) for label in range(labels)]
    train = dataset.split("train").model_copy(update={"label_counts": dict.fromkeys(names, 9)})
    manifest = dataset.manifest.model_copy(update={"labels": names, "splits": {"train": train}})
    assert fill_defaults(TrainSettings(), manifest).dim == dim


@pytest.mark.parametrize("pooling", ["mean", "ends"])
def test_the_bilstm_is_torchs_own_on_each_row_alone(dataset, pooling):
    model = new_model(dataset, model="bilstm", dim=6, width=5, layers=2, pooling=pooling)
    plain = torch.nn.LSTM(6, 5, num_layers=2, bidirectional=True)
    plain.load_state_dict(
        {
            name.replace("l0", f"l{depth}") + suffix: tensor
            for layers, suffix in ((model.forwards, ""), (model.backwards, "_reverse"))
            for depth, layer in enumerate(layers)
            for name, tensor in layer.state_dict().items()
        }
    )
    rows = [[7, 8, 9, 10, 11], [6], [9, 1, 12]]
    tokens = Ragged.from_arrow(pa.array(rows, pa.list_(pa.int32())))
    for row, found in zip(rows, model.encode(*model.prepare(tokens, tokens)), strict=True):
        states = plain(model.table.weight[row])[0]
        expected = states.mean(dim=0) if pooling == "mean" else torch.cat([states[0], states[-1]])
        torch.testing.assert_close(found, expected)


def test_a_plain_mean_divides_by_the_rows_own_length(dataset):
    model = new_model(dataset, model="bag", dim=3)
    tokens = Ragged.from_arrow(pa.array([[7, 7, 9], [], [8]], pa.list_(pa.int32())))
    table = model.table.weight
    expected = torch.stack([table[[7, 7, 9]].mean(dim=0), torch.zeros(3), table[8]])
    torch.testing.assert_close(model.encode(*model.prepare(tokens, tokens)), expected)
