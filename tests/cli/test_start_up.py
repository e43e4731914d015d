"""A command imports nothing slow that it can do without."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from every_model import OWN

from gramshard.trainer import load_model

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


PROGRAM = """
import json, sys, psutil
from gramshard.trainer import load_model
model = load_model(sys.argv[1])
for text in ("(soup)", "[oven]!", "{goal}?!"):
    print(json.dumps([model.predict([text])[0].probability, "torch" in sys.modules]))
    for child in psutil.Process().children(recursive=True) if "[" in text else ():
        child.kill()
"""


def test_a_program_predicts_without_torch_and_outlives_spacys_process(model):
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, model], text=True)
    probabilities, has_torch = zip(*map(json.loads, output.splitlines()), strict=True)
    expected = load_model(model).predict(["(soup)", "[oven]!", "{goal}?!"])
    assert probabilities == pytest.approx([x.probability for x in expected])
    assert has_torch == (False, False, True)
