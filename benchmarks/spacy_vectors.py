"""Write a spaCy model's word vectors as text, for `--vectors`.

python benchmarks/spacy_vectors.py MODEL OUT.txt
"""

import sys

import spacy


def main(model, output):
    vocab = spacy.load(model).vocab
    numbers = " ".join(["%.4g"] * vocab.vectors.shape[1])
    with open(output, "w", encoding="utf-8") as sink:  # noqa: PTH123
        for word, row in ((vocab.strings[key], row) for key, row in vocab.vectors.key2row.items()):
            if word.split() == [word]:
                print(word, numbers % tuple(vocab.vectors.data[row].tolist()), file=sink)


if __name__ == "__main__":
    main(*sys.argv[1:])
