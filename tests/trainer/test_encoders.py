"""Encoders of each family give transformers' own states, and are exported to it exactly."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from every_model import stopped_at
from helpers import build_directly, new_model, topic_rows, write_csv
from tiny_encoders import FAMILIES, build_family, build_pairs, write_family

from gramshard.readers.cells import string_array
from gramshard.runtime.errors import GramshardError, UsageError
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.schemas.recipes import with_recipe
from gramshard.schemas.train_settings import TrainSettings
from gramshard.text.encoders.architectures import plain_config
from gramshard.trainer import ShardStream, export, load_model, train
from gramshard.trainer.training import api
from gramshard.trainer.training.precision import uses_bf16
from gramshard.trainer.training.setup import fill_defaults

TEXTS = ["soup", "the old team was near a goal today", "chip and cable " * 30, "a salt"]
QUICK = {"model": "bert", "epochs": 1, "lr": 1e-3, "head_lr": 0.1, "device": "cpu"}
INEXACT_MEAN = ("albert", "mpnet", "convbert")


@pytest.fixture(scope="module")
def dataset_of(tmp_path_factory):
    built = {}

    def dataset(family):
        if family not in built:
            built[family] = build_family(tmp_path_factory.mktemp(family), family)
        return built[family]

    return dataset


def our_probabilities(model, rows):
    classifier = load_model(model, device="cpu")
    tops = (prediction.top for prediction in classifier.predict(rows, top_k=9))
    return [{x.label: pytest.approx(x.probability, abs=2e-5) for x in top} for top in tops]


def their_probabilities(folder, rows):
    pipeline = transformers.pipeline("text-classification", str(folder), device="cpu")
    rows = [x if isinstance(x, str) else {"text": x[0], "text_pair": x[1]} for x in rows]
    tops = pipeline(rows, top_k=None, truncation=True)
    return [{x["label"]: x["score"] for x in top} for top in tops]


@pytest.mark.parametrize("pooling", ["mean", "cls"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_padded_row_gets_the_states_that_transformers_gives_it_alone(
    dataset_of, tmp_path, family, pooling
):
    dataset = dataset_of(family)
    train(dataset.root, tmp_path, model="bert", freeze=True, pooling=pooling, epochs=1)
    classifier, folder = load_model(tmp_path, device="cpu"), dataset.root.with_name("encoder")
    encoder = transformers.AutoModel.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    longest = 38 if family in ("roberta", "mpnet") else 40
    for text, vector in zip(TEXTS, classifier.sentence_vectors(TEXTS), strict=True):
        ids = tokenizer(text, truncation=True, max_length=longest, return_tensors="pt").input_ids
        states = encoder(ids).last_hidden_state[0].detach().numpy()
        assert vector == pytest.approx(states[0] if pooling == "cls" else states.mean(0), abs=1e-4)


@pytest.mark.parametrize("pooling", ["mean", "cls"])
@pytest.mark.parametrize("family", sorted(set(FAMILIES) - {"convbert"}))
def test_an_export_gives_the_same_probabilities_or_is_refused(
    dataset_of, tmp_path, family, pooling
):
    model, copy = tmp_path / "model", tmp_path / "copy"
    train(dataset_of(family).root, model, pooling=pooling, **QUICK)
    default = fill_defaults(TrainSettings(model="bert"), dataset_of(family).manifest).pooling
    assert default == ("cls" if family in INEXACT_MEAN else "mean")
    if pooling == "mean" and family in INEXACT_MEAN:
        with pytest.raises(GramshardError, match="cannot give the same probabilities"):
            export(model, copy, format="huggingface")
        assert not copy.exists()
    else:
        export(model, copy, format="huggingface")
        assert their_probabilities(copy, TEXTS) == our_probabilities(model, TEXTS)


def test_canine_reads_rows_that_are_shorter_than_its_pooling(tmp_path):
    tokenizer = write_family(tmp_path / "encoder", "canine", num_hash_buckets=64)
    file = write_csv(tmp_path / "a.csv", [*topic_rows(12, longest=3), ("soup", "food")])
    dataset = build_directly(tmp_path / "d", file, tokenizer=tokenizer)
    train(dataset.root, tmp_path / "m", **QUICK)
    model = load_model(tmp_path / "m")
    alone, together = model.predict(["goal"])[0], model.predict(["goal", "a new old laptop"])[0]
    assert alone.probability == pytest.approx(together.probability, abs=1e-5)


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_pairs_are_trained_served_and_exported_with_their_segments(cli, tmp_path, family):
    dataset, model = build_pairs(tmp_path, family), tmp_path / "model"
    train(dataset.root, model, **QUICK)
    pairs = [("soup [SEP] goal", "chip"), ("", "team"), (TEXTS[2], TEXTS[1] * 5), ("a", "soup")]
    export(model, tmp_path / "copy", format="huggingface")
    assert their_probabilities(tmp_path / "copy", pairs) == our_probabilities(model, pairs)
    assert load_model(model).model.reads_segments == (family == "bert")

    file = write_csv(tmp_path / "new.csv", [pair[::-1] for pair in pairs], ("b", "a"))
    lines = cli("predict", model, "--file", file, "--json").out.splitlines()
    expected = [x.probability for x in load_model(model).predict(pairs)]
    assert [json.loads(x)["probability"] for x in lines] == pytest.approx(expected, abs=1e-4)
    done = cli("predict", model, "soup")
    assert done.status == 2 and "reads two texts" in done.err
    with pytest.raises(UsageError, match="tuple of 2 strings"):
        load_model(model).predict([("a", "b"), "soup"])
    small = tmp_path / "small"
    assert cli("export", model, "-o", small, "--quantize").err.endswith(" --file pairs.csv\n")


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_a_regression_export_gives_the_values_in_their_own_units(tmp_path, pooling):
    rows = [(text, 5_000 + 100 * len(text)) for text, _ in topic_rows(48)]
    dataset, model = build_family(tmp_path, "bert", rows, task="regression"), tmp_path / "model"
    train(dataset.root, model, pooling=pooling, **QUICK)
    export(model, tmp_path / "copy", format="huggingface")
    values = np.concatenate(list(load_model(model).field_probabilities([string_array(TEXTS)])))
    found = [x["value"] for x in their_probabilities(tmp_path / "copy", TEXTS)]
    assert found == pytest.approx(values[:, 0], rel=1e-4)


def test_a_multi_label_export_and_the_rules_of_its_folder(cli, tmp_path):
    rows = [(text, f"{label}|short" if len(text) < 20 else label) for text, label in topic_rows(48)]
    dataset, model = build_family(tmp_path, "bert", rows, label_separator="|"), tmp_path / "model"
    train(dataset.root, model, **QUICK)
    copy = tmp_path / "copy"
    assert cli("export", model, "-o", copy, "--format", "huggingface").status == 0
    assert their_probabilities(copy, TEXTS) == our_probabilities(model, TEXTS)
    assert export(model, copy, format="huggingface").up_to_date
    train(dataset.root, model, seed=1, overwrite=True, **QUICK)
    with pytest.raises(GramshardError, match="another export"):
        export(model, copy, format="huggingface")
    assert not export(model, copy, format="huggingface", overwrite=True).up_to_date
    with pytest.raises(GramshardError, match="holds something else"):
        export(model, tmp_path / "encoder", format="huggingface", overwrite=True)
    train(dataset.root, tmp_path / "bag", model="bag", epochs=1)
    assert "--model bert" in cli("export", tmp_path / "bag", "-o", copy, "--format=huggingface").err


@pytest.mark.parametrize(
    ("family", "config"),
    [("gpt2", {}), ("t5", {"d_ff": 8, "d_kv": 4}), ("bert", {"is_decoder": True})],
)
def test_a_decoder_is_refused(tmp_path, family, config):
    tokenizer = write_family(tmp_path / "encoder", family, **config)
    file = write_csv(tmp_path / "a.csv", topic_rows(9))
    dataset = build_directly(tmp_path / "dataset", file, tokenizer=tokenizer)
    with pytest.raises(GramshardError, match="not a text encoder"):
        train(dataset.root, tmp_path / "model", model="bert")


def test_weights_that_an_encoder_lacks_are_remarked_on(tmp_path):
    dataset, config = build_family(tmp_path, "bert"), tmp_path / "encoder/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 3}))
    (remark,) = train(dataset.root, tmp_path / "model", **QUICK).summary.remarks
    assert "started at random: encoder.layer.2." in remark


def test_parameters_that_text_never_reaches_are_frozen_for_ddp(tmp_path):
    tokenizer = write_family(tmp_path / "encoder", "luke", entity_vocab_size=9, entity_emb_size=8)
    file = write_csv(tmp_path / "a.csv", topic_rows(9))
    model = new_model(build_directly(tmp_path / "d", file, tokenizer=tokenizer), model="bert")
    model(*model.example(next(iter(ShardStream(tmp_path / "d"))), 0)).backward()
    assert all(x.requires_grad == (x.grad is not None) for x in model.parameters())
    assert not model.encoder.entity_embeddings.entity_embeddings.weight.requires_grad


def test_a_stored_config_names_no_code():
    named = {
        "auto_map": {"AutoModel": "mine.Class"},
        "attn_implementation": "flash_attention_2",
        "quantization_config": {"quant_method": "gptq"},
        "backbone": "someone/model",
    }
    stored = {"model_type": "deberta-v2", "position_buckets": 8}
    assert plain_config(transformers, stored | named) == stored
    for family in ("mra", "yoso", "timm_wrapper", "not-a-family"):
        with pytest.raises(GramshardError, match=family):
            plain_config(transformers, {"model_type": family})


def test_defaults_follow_the_size_of_the_data_and_leave_recipes_alone(dataset_of):
    small = dataset_of("bert").manifest
    grown = small.splits["train"].model_copy(update={"rows": 100_000})
    large = small.model_copy(update={"splits": {"train": grown}})
    for freeze in (False, True):
        few, many = (
            fill_defaults(TrainSettings(model="bert", freeze=freeze), x) for x in (small, large)
        )
        assert few.epochs > many.epochs and few.batch_size < many.batch_size
        assert freeze or (few.head_lr > many.head_lr and few.warmup and few.max_grad_norm)
    for name in ("chnsenticorp-bert", "chnsenticorp-bert-tuned", "chnsenticorp-fill-mask"):
        used = fill_defaults(TrainSettings(**with_recipe(name, "train", {})), small)
        assert not (used.warmup or used.max_grad_norm or used.head_lr)
        assert used.pooling != "mean" and used.precision == "fp32"


def test_only_a_tuned_encoder_on_a_gpu_takes_bf16_by_default(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: True)
    cpu, gpu, tuned = torch.device("cpu"), torch.device("cuda"), TrainSettings(model="bert")
    assert uses_bf16(tuned, gpu) and not uses_bf16(tuned, cpu)
    assert not uses_bf16(replace(tuned, precision="fp32"), gpu)
    for other in ({}, {"model": "bilstm"}, {"model": "bert", "freeze": True}):
        assert TrainSettings(**other) == TrainSettings(**other, precision="fp32")


def test_the_head_and_the_encoder_step_at_their_own_rates(dataset_of):
    model = new_model(dataset_of("bert"), model="bert", head_lr=0.5)
    watched = model.head.bias, model.encoder.embeddings.LayerNorm.bias
    before = [x.detach().clone() for x in watched]
    for parameter in watched:
        parameter.grad = torch.ones_like(parameter)
    model.optimizer().step(lr=0.01, decay=0.1)
    steps = [float((old - new.detach()).mean()) for old, new in zip(before, watched, strict=True)]
    assert steps == pytest.approx([0.05, 0.001], rel=1e-3)


def test_a_run_from_before_pooling_continues_with_its_own_settings(
    dataset_of, tmp_path, monkeypatch
):
    dataset, model = dataset_of("bert"), tmp_path / "model"
    earlier = {"epochs": 2, "batch_size": 32, "lr": 2e-5, "optimizer": "adamw", "patience": 2}
    earlier = TrainSettings(model="bert", freeze=False, precision="fp32", loss="softmax", **earlier)
    with monkeypatch.context() as patch, stopped_at(1):
        patch.setattr(api, "fill_defaults", lambda *_: earlier)
        train(dataset.root, model, model="bert", checkpoint_seconds=0, device="cpu")
    assert train(dataset.root, model, model="bert", device="cpu").summary.resumed_from_step == 1
    assert ModelManifest.load(model).settings == earlier
    assert train(dataset.root, model, model="bert").up_to_date
    export(model, tmp_path / "copy", format="huggingface")
    assert their_probabilities(tmp_path / "copy", TEXTS) == our_probabilities(model, TEXTS)
    classifier = load_model(model, device="cpu")
    ids = torch.tensor([[2, 5, 3]])
    first = classifier.model.encoder(ids).last_hidden_state[:, 0].detach()
    np.testing.assert_allclose(classifier.sentence_vectors(["soup"]), first, atol=1e-5)
