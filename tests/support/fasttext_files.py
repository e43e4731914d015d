"""Small models in fastText's file format, with random weights, and their probabilities.

The probabilities are computed in plain Python, from the numbers that were written and with nothing
folded. benchmarks/fasttext_agreement.py compares the product with fastText itself.
"""

import math
import re
import struct
from dataclasses import dataclass
from functools import cached_property

import numpy as np

LOSSES = {"hs": 1, "ns": 2, "softmax": 3, "ova": 4}
# The words of each pair have equal hashes, and the second pair also shares its first eight bytes.
TWINS = {"costarring": "liquid", "eightishcrimbw": "eightishhbmcxr"}
WORDS = (
    "</s>",
    "a",
    "fine",
    "film",
    "dull",
    "naïve",
    "日本語",
    "🙂",
    "eightish",
    "eightishly",
    *TWINS,
)


def fnv(data):
    state = 2_166_136_261
    for byte in data:
        state = (state ^ (byte - 256 if byte > 127 else byte)) * 16_777_619 % 2**32
    return state


def sigmoid(logit):
    return 1 / (1 + math.exp(-logit))


def dense(rng, rows, columns):
    """Return a random matrix, and its bytes."""
    matrix = rng.normal(size=(rows, columns)).astype("<f4")
    return matrix, struct.pack("<qq", rows, columns) + matrix.tobytes()


def product_codes(rng, rows, columns, width):
    """Return a random matrix, the bytes of its codes, and the bytes of its quantizer."""
    widths = [min(width, columns - at) for at in range(0, columns, width)]
    centroids = [rng.normal(size=(256, x)).astype("<f4") for x in widths]
    codes = rng.integers(256, size=(rows, len(widths)), dtype=np.uint8)
    matrix = [[x for part, code in enumerate(row) for x in centroids[part][code]] for row in codes]
    sizes = struct.pack("<4i", columns, len(widths), width, widths[-1])
    return np.reshape(matrix, (rows, columns)), codes.tobytes(), sizes + b"".join(centroids)


def quantized(rng, rows, columns, width, has_norms):
    matrix, codes, quantizer = product_codes(rng, rows, columns, width)
    data = struct.pack("<?qqi", has_norms, rows, columns, len(codes)) + codes + quantizer
    if not has_norms:
        return matrix, data
    norms, codes, quantizer = product_codes(rng, rows, 1, 1)
    return matrix * norms, data + codes + quantizer


@dataclass
class FastTextModel:
    """A model's settings, under fastText's names. `dsub` quantizes it, and `kept` prunes it."""

    loss: str = "softmax"
    dim: int = 5
    labels: tuple = ("__label__pos", "__label__neg")
    counts: tuple = ()
    words: tuple = WORDS
    word_ngrams: int = 2
    bucket: int = 97
    minn: int = 0
    maxn: int = 0
    dsub: int = 0
    qnorm: bool = False
    qout: bool = False
    kept: int = -1
    version: int = 12
    kind: int = 3
    seed: int = 0

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        self.counts = self.counts or sorted(rng.integers(1, 9, len(self.labels)), reverse=True)
        buckets = rng.permutation(self.bucket)[: max(self.kept, 0)].tolist()
        self.kept_rows = dict(zip(buckets, rng.permutation(len(buckets)).tolist(), strict=True))
        rows = len(self.words) + (self.bucket if self.kept < 0 else len(buckets))
        self.input, self._input_bytes = self._matrix(rng, rows, self.dsub)
        self.output, self._output_bytes = self._matrix(rng, len(self.labels), self.dsub * self.qout)

    def _matrix(self, rng, rows, dsub):
        return (
            quantized(rng, rows, self.dim, dsub, self.qnorm) if dsub else dense(rng, rows, self.dim)
        )

    @cached_property
    def parts(self):
        """The file's bytes, by the name of each part."""
        settings = (self.dim, 5, 5, 1, 5, self.word_ngrams, LOSSES[self.loss], self.kind)
        settings += (self.bucket, self.minn, self.maxn, 100, 1e-4)
        entries = [(word, 1, 0) for word in self.words]
        entries += [(x, count, 1) for x, count in zip(self.labels, self.counts, strict=True)]
        kept = -1 if self.kept < 0 else len(self.kept_rows)
        return {
            "header": struct.pack("<14id", 793_712_314, self.version, *settings),
            "sizes": struct.pack("<3iqq", len(entries), len(self.words), len(self.labels), 9, kept),
            "entries": b"".join(x.encode() + struct.pack("<xqb", *rest) for x, *rest in entries),
            "kept": b"".join(struct.pack("<ii", *pair) for pair in self.kept_rows.items()),
            "input": bytes([self.dsub > 0]) + self._input_bytes,
            "output": bytes([self.qout]) + self._output_bytes,
        }

    def to_bytes(self):
        return b"".join(self.parts.values())

    def save(self, path):
        path.write_bytes(self.to_bytes())
        return path

    def rows(self, text):
        """Return the rows of the input matrix that a text averages."""
        tokens = [*re.findall(r"[^ \t\n\v\f\r\0]+", text), "</s>"]
        tokens = [
            token
            for token in tokens[: tokens.index("</s>") + 1]
            if token in self.words or not (token in self.labels or token.startswith("__label__"))
        ]
        hashes = [fnv(x.encode()) for token in tokens for x in self._char_ngrams(token)]
        signed = [(fnv(token.encode()) + 2**31) % 2**32 - 2**31 for token in tokens]
        for at, chain in enumerate(signed):
            for following in signed[at + 1 : at + self.word_ngrams]:
                chain = (chain * 116_049_371 + following) % 2**64
                hashes.append(chain)
        buckets = [x % self.bucket for x in hashes]
        if self.kept >= 0:
            buckets = [self.kept_rows[x] for x in buckets if x in self.kept_rows]
        known = [self.words.index(token) for token in tokens if token in self.words]
        return known + [len(self.words) + x for x in buckets]

    def _char_ngrams(self, token):
        if token == "</s>" or self.version == 11:
            return
        word = f"<{token}>"
        for size in range(max(self.minn, 1), self.maxn + 1):
            inside = token if size == 1 else word
            yield from (inside[at : at + size] for at in range(len(inside) - size + 1))

    def probabilities(self, text, shift=0.0):
        """Return each label's probability. `shift` is added to the logits of a stepped sigmoid."""
        rows = self.rows(text)
        logits = self.output @ self.input[rows].sum(axis=0, dtype=float) / max(len(rows), 1)
        if self.loss == "softmax":
            scores = np.exp(logits - logits.max())
            return scores / scores.sum()
        if self.loss == "hs":
            return self._tree_probabilities(logits)
        return [sigmoid(math.floor(x * 32) / 32) if abs(x) <= 8 else x > 0 for x in logits + shift]

    def _tree_probabilities(self, logits):
        """Join the two rarest subtrees until one is left. Of equals, an inner node goes first."""
        shares = [1.0] * len(self.labels)
        trees = [(count, 1, -at, [at]) for at, count in enumerate(self.counts)]
        for node in range(len(self.labels) - 1):
            left, right, *trees = sorted(trees)
            for tree, turn in ((left, sigmoid(-logits[node])), (right, sigmoid(logits[node]))):
                for label in tree[3]:
                    shares[label] *= turn + 1e-5
            trees.append((left[0] + right[0], 0, node, left[3] + right[3]))
        return np.minimum(shares, 1)
