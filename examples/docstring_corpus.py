"""Write a CSV of real text with no download: docstrings of installed libraries, by library.

python examples/docstring_corpus.py demo/docstrings.csv
"""

import ast
import csv
import sys
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

LIBRARIES = ("apache_beam", "numpy", "pyarrow", "pydantic", "rich", "spacy", "torch")
MOST_ROWS_PER_LIBRARY = 2_000
FEWEST_WORDS = 8
Documented = ast.Module | ast.ClassDef | ast.FunctionDef


def docstrings(library: str) -> Iterator[str]:
    """Each distinct docstring, read from the source: nothing is imported."""
    seen = set()
    for path in sorted(Path(find_spec(library).origin).parent.rglob("*.py")):
        with warnings.catch_warnings(action="ignore"):
            try:
                tree = ast.parse(path.read_bytes())
            except SyntaxError:  # written for a newer Python
                continue
        for node in ast.walk(tree):
            text = ast.get_docstring(node) if isinstance(node, Documented) else None
            if text and len(text.split()) >= FEWEST_WORDS and text not in seen:
                seen.add(text)
                yield text


def main(output: Path) -> None:
    output.parent.mkdir(parents=True, exist_ok=True)
    with output.open("w", newline="", encoding="utf-8", errors="replace") as sink:
        writer = csv.writer(sink)
        writer.writerow(["text", "library"])
        for library in LIBRARIES:
            texts = islice(docstrings(library), MOST_ROWS_PER_LIBRARY)
            writer.writerows((text, library) for text in texts)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
