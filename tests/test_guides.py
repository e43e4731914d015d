"""The commands of a guide run as they stand, but with a tiny encoder and on loopback."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from helpers import TINY_BERT, json_lines, topic_rows, wait_until, write_tiny_encoder

from gramshard.trainer import load_model
from gramshard.trainer.training.spawn import loopback_environment

GUIDES = Path(__file__).parents[1] / "docs/guides"


def commands_of(text):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", text, re.S)).replace("\\\n", "")
    return [words for line in blocks.splitlines() if (words := shlex.split(line))]


def start_torchrun(words, meeting):
    """Meet through a file, because `--standalone` would listen on every interface."""
    assert words[:2] == ["torchrun", "--standalone"]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={meeting}"]
    environment = os.environ | loopback_environment() | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
    return subprocess.Popen(launcher + words[2:], env=environment | {"CUDA_VISIBLE_DEVICES": ""})


def test_from_raw_files_to_a_resumed_torchrun_job(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("raw").mkdir()
    for part in range(2):
        rows = enumerate(topic_rows(2_500, seed=part, noise=0.1))
        lines = (json.dumps({"id": f"{part}-{n}", "text": x, "label": y}) for n, (x, y) in rows)
        Path(f"raw/{part}.jsonl").write_text("\n".join(lines))
    guide = (GUIDES / "train-on-many-gpus.md").read_text()
    guide = guide.replace(f"hf:{TINY_BERT}", write_tiny_encoder(tmp_path / "encoder"))
    *preparing, start, resume, evaluate = commands_of(guide)

    for words in preparing:
        assert (outcome := cli(*words[1:])).status == 0, outcome.err
    job = start_torchrun(start, tmp_path / "first")
    try:
        wait_until(lambda: any(x.stat().st_size for x in tmp_path.rglob("metrics.jsonl")), 180)
    finally:
        job.terminate()
        job.wait()
    assert start_torchrun(resume, tmp_path / "second").wait() == 0

    summary = load_model("model").manifest.training
    assert 0 < summary.resumed_from_step < summary.steps
    assert cli(*evaluate[1:]).status == 0
    mistakes = Path("mistakes.jsonl").read_text()
    assert 0 < len(json_lines(mistakes)) == mistakes.count('"id"')
