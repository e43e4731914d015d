"""A command imports nothing slow that it can do without."""

import subprocess
import sys

import pytest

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
        (["eval", "{model}", "{corpus}/dataset"], {"numba"}),
        (["export", "{model}", "-o", "small", "--quantize"], set()),
        (["build", "{corpus}/test.csv", "-o", "dataset"], {"apache_beam"}),
    ],
    ids=["plain text", "odd text", "eval", "export", "build"],
)
def test_only_what_is_needed_is_imported(corpus, model, tmp_path, words, needed):
    (tmp_path / "pandas.py").write_text("__version__ = '3.0'")  # as if it were installed
    words = [word.format(model=model, corpus=corpus) for word in words]
    output = subprocess.check_output(
        [sys.executable, "-c", SCRIPT, *words], cwd=tmp_path, text=True
    )
    assert set(output.split("\n")[-2].split()) == needed
