"""A sentence encoder's share of the cores, and the checksum that leaves its vectors out."""

import numpy as np
import pyarrow as pa
from helpers import topic_rows, write_csv, write_tiny_encoder

from gramshard.pipelines import build
from gramshard.pipelines.steps import embed
from gramshard.text.sentence_vectors import SentenceVectors


def test_a_build_whose_tasks_run_one_by_one_gives_the_encoder_every_core(tmp_path, monkeypatch):
    given, encode = [], SentenceVectors.__call__
    monkeypatch.setattr(embed, "usable_cores", lambda: 2)
    monkeypatch.setattr(SentenceVectors, "__call__", lambda *x: given.append(x[-1]) or encode(*x))
    file = write_csv(tmp_path / "a.csv", topic_rows(30, longest=4))
    build(file, tmp_path / "out", test=file, encoder=write_tiny_encoder(tmp_path / "encoder"))
    assert given == [2, 2]


def test_the_checksum_ignores_the_vectors_and_the_order_of_the_rows():
    kept = [{"id": None, "ok": True}, {"id": "b", "ok": None}, {"id": "c", "ok": False}]
    columns = {"row": [0, 1, 2], "tokens": [[4], [], [5, 6]], "label": [None, 1, 0]}
    rows = pa.record_batch(columns | {"columns": kept, "vector": np.zeros(3)})
    shuffled = rows.take([2, 0, 1]).set_column(4, "vector", pa.array(np.ones(3)))
    changed = rows.set_column(1, "tokens", pa.array([[4], [5], [6]]))
    checksums = list(map(embed.checksum_without_vectors, (rows, shuffled, changed)))
    assert checksums[0] == checksums[1] != checksums[2]
