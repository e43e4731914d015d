"""A peer: preprocessing as the MindSpore fastText tutorial does it.

One process calls spaCy on each text, and again with sentence markers written in. A dict gives each
unigram and bigram string its id, and rows are kept in lists. It is given every advantage that
leaves the method intact: a blank pipeline, our file reader, no torch import, and no output.
"""

import html
import re
import sys
from itertools import pairwise
from pathlib import Path

from gramshard.readers.detection import detect_layout
from gramshard.readers.rows import read_rows
from gramshard.schemas.settings import ReadSettings

TAG = re.compile(r"<[^>]*>")


def labelled_texts(path):
    for rows in read_rows(detect_layout(path, ReadSettings())):
        texts = map(" ".join, zip(*(field.to_pylist() for field in rows.texts), strict=True))
        yield from zip(texts, rows.batch["label"].to_pylist(), strict=True)


def main(paths):
    sys.modules["torch"] = None
    import spacy

    nlp = spacy.blank("en")
    nlp.add_pipe("sentencizer")
    ids, rows = {"PAD": 0, "UNK": 1}, []
    for path in paths:
        for text, label in labelled_texts(path):
            doc = nlp(TAG.sub("", html.unescape(text.replace("\\", " "))))
            marked = f"<p> {' </s> '.join(sentence.text for sentence in doc.sents)} </p>"
            pairs = pairwise([token.text for token in nlp.make_doc(marked)])
            ngrams = [token.text for token in doc] + [f"{left} {right}" for left, right in pairs]
            rows.append(([ids.setdefault(ngram, len(ids)) for ngram in ngrams], len(ngrams), label))
    print(f"{len(rows):,} rows, {len(ids):,} ids")


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]])
