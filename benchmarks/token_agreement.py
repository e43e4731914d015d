"""Compare the tokens in a built dataset, row by row, with spaCy's own.

python benchmarks/token_agreement.py FILE... [--clean none]
"""

import argparse
import sys
import tempfile
from functools import cache
from pathlib import Path

import spacy

from gramshard.inspection.rows import decode_rows
from gramshard.pipelines import build
from gramshard.readers.detection import detect_layout
from gramshard.readers.rows import read_rows
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.settings import ReadSettings
from gramshard.text.cleaning import clean

TOKENIZER = spacy.blank("en").tokenizer


def spacy_tokens(text):
    return [token.text for token in TOKENIZER(text) if not token.is_space]


def cleaned_texts(paths, mode):
    for path in paths:
        for rows in read_rows(detect_layout(path, ReadSettings())):
            yield from clean(rows.texts, mode).to_pylist()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--clean", default="standard")
    args = parser.parse_args()
    chunk_tokens = cache(spacy_tokens)
    rows = unlike_chunks = unlike_whole = 0
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "dataset")
        every_token = {"min_count": 1, "ngrams": 1, "valid_fraction": 0, "lowercase": False}
        build(args.files, output, clean=args.clean, **every_token)
        stored = decode_rows(Dataset(output), "train")
        for text, row in zip(cleaned_texts(args.files, args.clean), stored, strict=True):
            rows += 1
            unlike_chunks += row["tokens"] != [t for c in text.split() for t in chunk_tokens(c)]
            unlike_whole += row["tokens"] != spacy_tokens(text)
    print(f"{rows:,} rows; {unlike_chunks} differ from spaCy on each chunk")
    print(f"{unlike_whole} ({unlike_whole / rows:.3%}) differ from spaCy on the whole text")
    sys.exit(unlike_chunks > 0)


if __name__ == "__main__":
    main()
