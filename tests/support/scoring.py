"""Corpora to score, and `score` without Beam's start-up."""

import json
from contextlib import contextmanager
from unittest.mock import patch

from helpers import run_stages, topic_rows

from gramshard.pipelines import score
from gramshard.pipelines.engine import tasks
from gramshard.pipelines.engine.runners import Runner


def corpus_rows(count, seed=0):
    texts = [text for text, _ in topic_rows(count, seed)]
    texts = texts[::2] + texts[1::2]
    return [{"id": 1_000 * seed + n, "text": text} for n, text in enumerate(texts)]


def write_json_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@contextmanager
def small_blocks(size=2_000):
    """Make files of a few kilobytes behave as large ones do."""
    with (
        patch("gramshard.pipelines.scoring.formats.text.BLOCK_BYTES", size),
        patch("gramshard.pipelines.scoring.formats.columnar.BLOCK_BYTES", size),
        patch("gramshard.pipelines.scoring.request.LARGE_FILE_BYTES", 100),
    ):
        yield


def run_here(_, job, *__):
    run_stages(job)
    tasks.finish(job)


def score_directly(*arguments, run=run_here, **keywords):
    """The job's stages in this process. `workers` still decides how files are shared."""
    with patch.object(Runner, "run", run):
        return score(*arguments, **{"workers": 1} | keywords)


def contents_of(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {
        str(x.relative_to(folder)): x.read_bytes() for x in files if ".gramshard" not in x.parts
    }
