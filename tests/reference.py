"""Plain, slow versions of the fast paths, for tests to hold them to."""

import math
from collections import Counter
from functools import cache
from itertools import pairwise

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


def ngrams(text):
    """Tokens as strings, and bigrams as pairs."""
    words = [word.lower() for word in tokens(text)]
    return words + list(pairwise(with_markers(words)))


def statistics(rows, min_count):
    """For each n-gram of these (text, label) rows: its count, its documents and its contrast."""
    counts, documents = Counter(), Counter()
    for text, label in rows:
        counts.update(ngrams(text))
        documents.update((ngram, label) for ngram in set(ngrams(text)))
    shares = {label: n / len(rows) for label, n in Counter(label for _, label in rows).items()}
    found = {}
    for ngram, count in counts.items():
        total = sum(documents[ngram, label] for label in shares)
        ratios = [
            (documents[ngram, label] / share + 2)
            / ((total - documents[ngram, label]) / (1 - share) + 2)
            for label, share in shares.items()
        ]
        if count >= min_count:
            found[ngram] = (count, total, math.log(max(ratios)))
    return found


def bag(ids, weight_of):
    weights = {at: (1 + math.log(n)) * float(weight_of[at]) for at, n in Counter(ids).items()}
    norm = math.hypot(*weights.values()) or 1
    return {at: weight / norm for at, weight in weights.items()}
