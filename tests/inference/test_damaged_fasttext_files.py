"""A damaged fastText file is refused, or gives probabilities. It never crashes a compiled loop."""

import struct

import numpy as np
import pyarrow as pa
import pytest
from fasttext_files import FastTextModel
from hypothesis import given, settings
from hypothesis import strategies as st

from gramshard.inference.classifier import FastTextClassifier
from gramshard.runtime.errors import DamagedFileError, GramshardError
from gramshard.trainer import load_model

LABELS = tuple(f"__label__{n}" for n in range(6))
DENSE = FastTextModel(dim=2, bucket=7, minn=2, maxn=3)
PRUNED = FastTextModel("hs", 3, LABELS, maxn=3, dsub=2, qnorm=True, qout=True, kept=9)
MODELS = [
    DENSE,
    PRUNED,
    FastTextModel("ova", dsub=5, bucket=7),
    FastTextModel(word_ngrams=1, bucket=0),
]
TEXTS = pa.array(["a fine film", "", "naïve 日本語 unheard-of eightishly __label__0", "x" * 2_000])
EXTREMES = [0, 1, -1, -2, 2, 100, 255, 2**20, 2**28, 2**31 - 1, -(2**31)]

numbers = st.sampled_from(EXTREMES).map(lambda x: struct.pack("<i", x))
long_numbers = st.sampled_from([*EXTREMES, 2**62, -(2**63)]).map(lambda x: struct.pack("<q", x))


@st.composite
def damaged_files(draw):
    """Overwrite, insert or delete bytes, mostly near the start of a part, where its sizes are."""
    parts = [bytearray(x) for x in draw(st.sampled_from(MODELS)).parts.values()]
    for _ in range(draw(st.integers(1, 3))):
        part = parts[draw(st.integers(0, len(parts) - 1))]
        at = draw(st.integers(0, 90) | st.integers(0, len(part)))
        new = draw(numbers | long_numbers | st.binary(max_size=3))
        part[at : at + draw(st.sampled_from([len(new)] * 6 + [0, 1]))] = new
    return b"".join(parts)


def assert_refused_or_sound(path, data):
    path.write_bytes(data)
    try:
        classifier = load_model(path)
    except GramshardError as error:
        assert str(path) in str(error)
        return
    found = np.concatenate(list(classifier.field_probabilities([TEXTS])))
    assert found.shape == (len(TEXTS), len(classifier.labels))
    assert ((found >= 0) & (found <= 1)).all()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged") / "model.bin"


@settings(max_examples=600)
@given(damaged_files())
def test_a_damaged_file_is_refused_or_gives_probabilities(path, data):
    assert_refused_or_sound(path, data)


@pytest.mark.parametrize(("model", "step"), [(DENSE, 1), (PRUNED, 13)])
def test_a_file_that_is_cut_off_anywhere_is_refused(path, model, step):
    data = model.to_bytes()
    for size in range(0, len(data), step):
        path.write_bytes(data[:size])
        with pytest.raises(DamagedFileError, match="cut off or damaged: it ends inside its"):
            load_model(path)


@pytest.mark.parametrize(
    ("model", "part", "at", "new", "message"),
    [
        (DENSE, "header", 0, b"<htm", "is not a fastText model"),
        (DENSE, "header", 4, 10, "version 10 of fastText's format"),
        (DENSE, "header", 4, 13, "version 13 of fastText's format"),
        (DENSE, "header", 8, 0, "its -dim is 0"),
        (DENSE, "header", 8, 2**31 - 1, "should be 19 by 2,147,483,647"),
        (DENSE, "header", 28, 2**31 - 1, "its -wordNgrams is"),
        (DENSE, "header", 32, 5, "loss is unknown"),
        (DENSE, "header", 36, 2, "unsupervised word vectors"),
        (DENSE, "header", 40, 0, "its -bucket is 0"),
        (DENSE, "header", 48, -1, "-maxn is out of range"),
        (DENSE, "sizes", 0, 2**31 - 1, "impossible sizes"),
        (DENSE, "sizes", 0, struct.pack("<ii", 2**31 - 1, 2**31 - 3), "ends inside its dictionary"),
        (DENSE, "sizes", 20, bytes(8), "pruned but not quantized"),
        (DENSE, "entries", 13, b"\1", "words and then labels"),
        (DENSE, "entries", -5, -1, "a label's count is wrong"),
        (DENSE, "entries", -13, b"pos", "lists a label twice"),
        (DENSE, "input", 0, b"\2", "neither 0 nor 1"),
        (DENSE, "input", 17, struct.pack("<f", np.nan), "NaN or far too large"),
        (DENSE, "output", 17, struct.pack("<f", 1e30), "NaN or far too large"),
        (DENSE, "output", 33, b"more", "goes on after its output matrix"),
        (PRUNED, "header", 40, 2**30, "its -bucket is"),
        (PRUNED, "kept", 0, 97, "kept buckets is wrong"),
        (PRUNED, "kept", 4, 9, "kept buckets is wrong"),
        (PRUNED, "kept", 0, bytes(16), "kept buckets is wrong"),
        (PRUNED, "input", 68, 3, "impossible sizes"),
    ],
)
def test_a_refusal_says_what_is_wrong(path, cli, model, part, at, new, message):
    new = new if isinstance(new, bytes) else struct.pack("<i", new)
    changed = bytearray(model.parts[part])
    changed[at : at + len(new)] = new
    path.write_bytes(b"".join((model.parts | {part: changed}).values()))
    ended = cli("predict", path, "a film")
    assert ended.status == 1 and message in ended.err


def test_a_small_file_cannot_ask_for_a_huge_table(path):
    size, buckets = 500, 10**6
    model = FastTextModel("ova", size, tuple(map(str, range(size))), words=(), bucket=1, dsub=size)
    header = bytearray(model.parts["header"])
    header[40:44] = struct.pack("<i", buckets)
    table = struct.pack("<??qqi", True, False, buckets, size, buckets) + bytes(buckets)
    changes = {"header": header, "input": table + model.parts["input"][23:]}
    path.write_bytes(b"".join((model.parts | changes).values()))
    with pytest.raises(GramshardError, match=r"would take 2\.0 GB of memory"):
        load_model(path)


def test_a_damaged_compact_file_is_refused_or_is_the_same_model(tmp_path):
    classifier, path = load_model(PRUNED.save(tmp_path / "model.ftz")), tmp_path / "compact"
    with path.open("wb") as sink:
        classifier.save_compact(sink)
    data, expected, refused = path.read_bytes(), classifier.predict(TEXTS.to_pylist(), 6), 0
    places = range(0, len(data), 7)
    for at in places:
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 0x40]) + data[at + 1 :]):
            path.unlink()  # an earlier one may still be mapped
            path.write_bytes(damaged)
            try:
                assert (
                    FastTextClassifier.load_compact(path).predict(TEXTS.to_pylist(), 6) == expected
                )
            except DamagedFileError:
                refused += 1
    assert refused > len(places)
