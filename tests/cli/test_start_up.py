"""A command imports nothing slow that it can do without."""

import subprocess
import sys
from pathlib import Path

import pytest
from every_model import OWN

SLOW = {"apache_beam", "matplotlib", "numba", "pandas", "spacy", "torch"}
SCRIPT = f"""
import sys
from gramshard.cli.main import main
try:
    main()
finally:
    print(*{SLOW} & sys.modules.keys())
"""


@pytest.mark.parametrize(
    ("words", "needed"),
    [
        (["predict", "{model}", "It's the oven's soup, I think."], {"numba"}),
        (["predict", "{model}", "(soup)"], {"numba", "spacy"}),
        (["predict", "{model}", "soup", "--explain"], {"numba"}),
        (["eval", "{model}", "{corpus}/dataset"], {"numba"}),
        (["export", "{model}", "-o", "small", "--quantize"], set()),
        (["build", "{corpus}/test.csv", "-o", "dataset"], set()),
        (["build", "{corpus}/test.csv", "-o", "dataset", "--workers=1"], {"apache_beam"}),
    ],
    ids=["plain text", "odd text", "explain", "eval", "export", "tiny build", "build"],
)
def test_only_what_is_needed_is_imported(corpus, model, tmp_path, words, needed):
    (tmp_path / "pandas.py").write_text("__version__ = '3.0'")  # as if it were installed
    words = [word.format(model=model, corpus=corpus) for word in words]
    output = subprocess.check_output(
        [sys.executable, "-c", SCRIPT, *words], cwd=tmp_path, text=True
    )
    assert set(output.split("\n")[-2].split()) == needed


def test_no_import_is_blocked_under_a_users_own_model(dataset, tmp_path):
    (tmp_path / "pandas.py").write_text("__version__ = '0.1'")  # too old for Arrow to use
    own = Path(OWN.partition(":")[0]).read_text()
    (tmp_path / "own.py").write_text(f"import pandas\n{own}")
    words = ["train", dataset.root, "-o", "model", "--model=own.py:Convolution", "--epochs=1"]
    for command in ([*words, "--nproc=2"], ["predict", "model", "a", "--code=own.py:Convolution"]):
        subprocess.run([sys.executable, "-c", SCRIPT, *command], cwd=tmp_path, check=True)
