"""Reading a corpus in any format, and sampling or growing it to a number of rows."""

import random
import re
from collections import defaultdict

from gramshard.readers.detection import detect_layout
from gramshard.readers.labels import split_labels
from gramshard.readers.rows import read_rows
from gramshard.schemas.settings import ReadSettings

UNSPACED = "\u3000-\u9fff\uff00-\uffef"  # Chinese and Japanese, with their punctuation
PHRASE = re.compile(rf"(?:(?:[{UNSPACED}]|[^\s{UNSPACED}]+)\s*){{1,4}}")
JOINED_SHARE = 0.04  # so about one word in a hundred is a new compound


def read(path, is_multi_label):
    """Return the texts, and a list of labels for each."""
    texts, label_sets, mode = [], [], "several" if is_multi_label else "one"
    for rows in read_rows(detect_layout(path, ReadSettings(), labels=mode)):
        own = [[] for _ in range(len(rows.batch))]
        labels, label_rows = split_labels(rows.batch["label"], is_multi_label)
        for row, label in zip(label_rows, labels.to_pylist(), strict=True):
            own[row].append(label)
        texts += map(" ".join, zip(*(field.to_pylist() for field in rows.texts), strict=True))
        label_sets += own
    return texts, label_sets


def resize(rows, count):
    """Return this many pairs of a text and its labels, shuffled: a sample, or all and new ones."""
    rng = random.Random(0)
    if count > len(rows):
        rows = rows + new_rows(rows, count - len(rows), rng)
    return rng.sample(rows, count)


def new_rows(rows, count, rng):
    """Return distinct rows, each with a real row's labels and about its length.

    A text is made of random phrases from the rows that have one of its labels. A few phrases lose
    their final space, which makes new words. In Chinese, every seam between phrases may make one.
    """
    pools, shapes = defaultdict(list), []
    for text, labels in rows:
        phrases = PHRASE.findall(f"{text} ")
        phrases = [x.rstrip() if rng.random() < JOINED_SHARE else x for x in phrases]
        own_pools = [pools[label] for label in labels or [None]]
        for pool in own_pools:
            pool += phrases
        if phrases:
            shapes.append((labels, own_pools, len(phrases)))
    seen, grown = {text for text, _ in rows}, []
    for labels, own_pools, length in rng.choices(shapes, k=count):
        shares = [(length + at) // len(own_pools) for at in range(len(own_pools))]
        drawn = (rng.choices(x, k=y) for x, y in zip(own_pools, shares, strict=True))
        text = "".join(map("".join, drawn)).strip()
        while text in seen:
            text += " " + rng.choice(rng.choice(own_pools)).strip()
        seen.add(text)
        grown.append((text, labels))
    return grown
