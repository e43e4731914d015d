"""Plain, slow versions of the fast paths, for tests to hold them to."""

import math
from collections import Counter
from functools import cache
from itertools import combinations

import spacy
from spacy.pipeline import Sentencizer
from spacy.tokens import Doc

from gramshard.schemas.vocabulary import END, SENTENCE, START

blank = cache(spacy.blank)


def tokens(text, language="en"):
    return [token.text for chunk in text.split() for token in blank(language).tokenizer(chunk)]


def with_markers(words):
    """The words, with the markers' ids where spaCy's sentencizer puts the bounds."""
    marked = [START]
    for token in Sentencizer()(Doc(blank("en").vocab, words=words)):
        marked += [SENTENCE, token.text] if token.is_sent_start and token.i else [token.text]
    return [*marked, END]


def ngrams(text, longest=2):
    """Tokens as strings, and longer n-grams as tuples."""
    words = [word.lower() for word in tokens(text)]
    marked = with_markers(words)
    runs = (zip(*(marked[at:] for at in range(n)), strict=False) for n in range(2, longest + 1))
    return words + [ngram for run in runs for ngram in run]


def statistics(rows, min_count, longest=2):
    """For each n-gram of these (text, labels) rows: its count, its documents and its contrast.

    A label is one letter, so a row's string may hold several.
    """
    counts, totals, documents = Counter(), Counter(), Counter()
    for text, labels in rows:
        counts.update(found := ngrams(text, longest))
        totals.update(set(found))
        documents.update((ngram, label) for ngram in set(found) for label in labels)
    label_rows = Counter(label for _, labels in rows for label in labels)
    found = {}
    for ngram, count in counts.items():
        ratios = [
            (documents[ngram, label] / share + 2)
            / ((totals[ngram] - documents[ngram, label]) / (1 - share) + 2)
            for label, n in label_rows.items()
            for share in [n / len(rows)]
        ]
        if count >= min_count:
            found[ngram] = (count, totals[ngram], math.log(max(1, *ratios)))
    return found


def repeats(splits):
    """Of (text, label) rows by split: repeated rows, shared rows, and texts with two labels."""
    texts = {name: [text for text, _ in rows] for name, rows in splits.items()}
    within = {name: len(own) - len(set(own)) for name, own in texts.items()}
    across = {
        f"{later} in {earlier}": sum(text in texts[earlier] for text in texts[later])
        for earlier, later in combinations(("train", "valid", "test"), 2)
    }
    labels = Counter(text for text, _ in {row for rows in splits.values() for row in rows})
    return within, across, sum(count > 1 for count in labels.values())


def basic_english(text):
    text = text.lower().replace('"', "")
    for mark in "'.,()!?":
        text = text.replace(mark, f" {mark} ")
    for dropped in ("<br />", ";", ":"):
        text = text.replace(dropped, " ")
    return text.split()


def subwords(word, shortest, longest):
    marked = f"<{word}>"
    spans = ((at, at + n) for at in range(len(marked)) for n in range(shortest, longest + 1))
    return [marked[start:stop] for start, stop in spans if stop <= len(marked)]


def huffman_cost(counts):
    """The turns that all rows take in the best tree."""
    waiting, cost = sorted(counts), 0
    while len(waiting) > 1:
        cost += waiting[0] + waiting[1]
        waiting = sorted([waiting[0] + waiting[1], *waiting[2:]])
    return cost


def bag(ids, weight_of):
    weights = {at: (1 + math.log(n)) * float(weight_of[at]) for at, n in Counter(ids).items()}
    norm = math.hypot(*weights.values()) or 1
    return {at: weight / norm for at, weight in weights.items()}
