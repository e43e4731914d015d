"""A peer: datatrove's fastText filter on all cores, with a task for each file.

python datatrove_filter.py MODEL FOLDER OUTPUT LABEL MIN_PROBABILITY

It writes the format that it read. Its gzip level is set to 1, the quickest, in place of 9.
"""

import gzip
import os
import sys
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.filters import FastTextClassifierFilter
from datatrove.pipeline.readers import JsonlReader, ParquetReader
from datatrove.pipeline.writers import JsonlWriter, ParquetWriter
from fsspec.compression import register_compression


def quick_gzip(file, mode, **_):
    return gzip.GzipFile(fileobj=file, mode=mode, compresslevel=1)


def main(model, folder, output, label, least):
    register_compression("gzip", quick_gzip, "gz", force=True)
    files = list(Path(folder).iterdir())
    is_parquet = files[0].suffix == ".parquet"
    steps = [
        (ParquetReader if is_parquet else JsonlReader)(folder),
        FastTextClassifierFilter(model, keep_labels=(label, float(least)), newline_replacement=" "),
        (ParquetWriter if is_parquet else JsonlWriter)(f"{output}/rows"),
    ]
    cores = len(os.sched_getaffinity(0))
    options = {"workers": cores, "logging_dir": f"{output}/logs", "start_method": "fork"}
    LocalPipelineExecutor(steps, tasks=len(files), **options).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
