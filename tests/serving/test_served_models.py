"""Each kind of model in a batch, and replacing a model while it is served."""

import asyncio
import json

import pytest
from every_model import MODELS, OWN, TEXTS, settings_of
from fasttext_files import FastTextModel
from helpers import build_directly, flip_bit, json_lines, topic_rows, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.exceptions import HTTPException

from gramshard.serving import batcher, openapi
from gramshard.serving.batcher import Batcher, answer_all
from gramshard.serving.live_model import LiveModel
from gramshard.serving.requests import PredictRequest, RequestReader
from gramshard.serving.settings import ServeSettings
from gramshard.storage.files import atomic_file
from gramshard.trainer import export, load_model, train

DEFAULTS = ServeSettings(model="")
READER = RequestReader(DEFAULTS)


def request(*texts, **options):
    return READER.parse(json.dumps({"texts": texts, **options}).encode())


def served(folder, requests, **flags):
    """Return each request's predictions or status, after checking them against the OpenAPI page."""
    classifier = LiveModel(ServeSettings(model=str(folder), **flags)).current.classifier
    schemas = openapi.describe(DEFAULTS, READER.schema, classifier)["components"]["schemas"]
    answers = [outcome(x) for x in answer_all(classifier, requests)]
    assert answers[0][0].keys() == schemas[classifier.prediction_type.__name__]["properties"].keys()
    return answers


def outcome(answer):
    return json.loads(answer)["predictions"] if isinstance(answer, bytes) else answer.status_code


@pytest.mark.parametrize("name", ["several labels", "own", "bert", "fill-mask"])
def test_a_prediction_is_what_predict_prints(name, datasets, tmp_path, cli):
    train(datasets[MODELS[name][0]].root, tmp_path, **settings_of(name) | {"epochs": 1})
    code = OWN if name == "own" else None
    printed = cli(
        "predict", tmp_path, *TEXTS, "--json", "--top-k=2", *[f"--code={code}"] * bool(code)
    )
    first, rest = served(
        tmp_path, [request(*x, top_k=2) for x in (TEXTS[:1], TEXTS[1:])], code=code
    )
    assert first + rest == json_lines(printed.out)


def test_a_regression_model_gives_a_score(tmp_path, cli):
    rows = [(text, len(text) / 7) for text, _ in topic_rows(90)]
    file = write_csv(tmp_path / "a.csv", rows)
    dataset = build_directly(tmp_path / "data", file, task="regression", tokenizer="basic-english")
    train(dataset.root, folder := tmp_path / "model", epochs=1)
    printed = json_lines(cli("predict", folder, "a soup", "--json").out)
    assert served(folder, [request("a soup"), request("a soup", top_k=2)]) == [printed, 422]


def test_a_pair_model_takes_only_pairs(datasets, tmp_path, cli):
    rows = [(text, text[::-1], label) for text, label in topic_rows(30, longest=3)]
    file = write_csv(tmp_path / "a.csv", rows, ("first", "second", "label"))
    flags = {
        "text": ["first", "second"],
        "tokenizer": datasets["pieces"].manifest.settings.tokenizer,
    }
    dataset = build_directly(tmp_path / "data", file, pair=True, **flags)
    train(dataset.root, folder := tmp_path / "model", model="bert", epochs=1)
    printed = json_lines(cli("predict", folder, "--file", file, "--json").out)
    requests = [request(*(row[:2] for row in rows)), request("alone"), request(["a", "b", "c"])]
    assert served(folder, requests) == [printed, 422, 422]


@pytest.fixture(scope="module")
def fasttext(tmp_path_factory):
    return load_model(FastTextModel().save(tmp_path_factory.mktemp("fasttext") / "a.bin"))


@settings(max_examples=40)
@given(
    st.lists(
        st.builds(
            PredictRequest,
            st.lists(st.text(max_size=5) | st.just(["a", "pair"]), max_size=3),
            st.integers(1, 2),
            st.sampled_from([None, 1.0]),
            st.just(0),
        )
    )
)
def test_a_request_gets_in_any_batch_what_it_gets_alone(fasttext, requests):
    def brief(answer):
        found = outcome(answer)
        return found if found == 422 else [(x["label"], len(x["top"])) for x in found]

    alone = [brief(answer_all(fasttext, [each])[0]) for each in requests]
    assert list(map(brief, answer_all(fasttext, requests))) == alone


def test_a_full_queue_refuses_more_until_it_drains(fasttext):
    async def overload():
        queue = Batcher(LiveModel(ServeSettings(model=str(fasttext.root))))
        large = queue.submit(request("a")._replace(size=batcher.MAX_WAITING_BYTES + 1))
        with pytest.raises(HTTPException, match="503"):
            queue.submit(request("a"))
        assert await large == await queue.submit(request("a"))

    asyncio.run(overload())


def copy(source, target, names):
    for name in names:
        with atomic_file(target / name) as sink:
            sink.write((source / name).read_bytes())


@pytest.mark.parametrize("place", ["tmp_path", "s3", "gs"])
def test_only_a_whole_model_replaces_the_old_one(place, model, tmp_path, request, caplog):
    export(model, small := tmp_path / "small")
    old, new = ([x.path for x in load_model(y).manifest.files()] for y in (model, small))
    copy(model, folder := request.getfixturevalue(place) / "served", [*old, "model.json"])
    live = LiveModel(ServeSettings(model=str(folder)))
    first = live.current

    def stays():
        for _ in range(2):
            live.refresh()
        return live.current is first

    assert stays() and not caplog.text
    (folder / "model.json").unlink(missing_ok=True)
    assert stays()
    copy(small, folder, ["model.json"])
    assert stays() and caplog.text.count("is missing") == 1
    flip_bit(weights := small / load_model(small).manifest.weights.path, 20)
    copy(small, folder, new)
    assert stays()
    flip_bit(weights, 20)
    copy(small, folder, new)  # the manifest does not change again
    assert not stays() and live.current.version != first.version
    assert live.current.classifier.manifest.quantized
