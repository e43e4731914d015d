"""datatrove's four MinHash stages on all cores: signatures, buckets, clusters and the filter.

python benchmarks/peers/datatrove_minhash.py INPUT_FOLDER OUTPUT_FOLDER [--tokenizer spacy]

It gives each file to one task, so the folder should hold a file for each core. The kept rows go to
OUTPUT_FOLDER/kept, in the input's format. Splitting at spaces is its fastest setting, and it has
removed the punctuation by then. Its default is spaCy. datatrove 0.10 needs `xxhash<4`.
"""

import argparse
import os
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import JsonlReader, ParquetReader
from datatrove.pipeline.writers import JsonlWriter, ParquetWriter
from datatrove.utils.word_tokenizers import WordTokenizer


class Whitespace(WordTokenizer):
    def word_tokenize(self, text):
        return text.split()

    def sent_tokenize(self, text):
        return [text]

    def span_tokenize(self, text):
        return [(0, len(text))]


def deduplicate(source, output, language):
    files, cores = sorted(source.iterdir()), len(os.sched_getaffinity(0))
    is_parquet = files[0].suffix == ".parquet"
    reader = (ParquetReader if is_parquet else JsonlReader)(str(source))
    kept, signatures, pairs, removed = (str(output / x) for x in ("kept", "1", "2", "3"))
    writer = ParquetWriter(kept) if is_parquet else JsonlWriter(kept, compression=None)
    config = minhash.MinhashConfig()  # 14 bands of 8, on shingles of five words, as in FineWeb
    stages = [
        ([reader, minhash.MinhashDedupSignature(signatures, config, language)], len(files)),
        (
            [minhash.MinhashDedupBuckets(signatures, pairs, config=config, lines_to_buffer=1000)],
            config.num_buckets,
        ),
        ([minhash.MinhashDedupCluster(pairs, removed, config, lines_to_buffer=1000)], 1),
        ([reader, minhash.MinhashDedupFilter(removed, lines_to_buffer=1000), writer], len(files)),
    ]
    for at, (steps, tasks) in enumerate(stages):
        logs, workers = str(output / f"logs-{at}"), min(cores, tasks)
        LocalPipelineExecutor(steps, tasks, workers, logs, start_method="fork").run()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--tokenizer", choices=["whitespace", "spacy"], default="whitespace")
    chosen = parser.parse_args()
    deduplicate(chosen.source, chosen.output, "en" if chosen.tokenizer == "spacy" else Whitespace())
