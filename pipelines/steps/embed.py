"""`--encoder`: computes each row's sentence vector, once."""

import numpy as np
import pyarrow as pa

from gramshard.pipelines.engine.job import cached_for_stage
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.steps.plan_splits import load_plan
from gramshard.runtime.threads import usable_cores
from gramshard.schemas.tables import table_to_bytes
from gramshard.storage.files import checksum
from gramshard.text.sentence_vectors import ENCODER_FILE, SentenceVectors


def with_vectors(
    job: BuildJob, texts: list[pa.StringArray], metadata: pa.RecordBatch
) -> pa.RecordBatch:
    """Return a part's metadata with the column `vector`."""
    parts = len(load_plan(job).parts)
    threads = max(usable_cores() // min(parts, job.workers or parts), 1)  # other tasks use the rest
    vectors = _sentence_vectors(job)(texts, threads).ravel()
    return metadata.append_column(
        "vector", pa.FixedSizeListArray.from_arrays(vectors, job.vector_width)
    )


def checksum_without_vectors(rows: pa.RecordBatch) -> str:
    """Return a checksum of a shard's rows, in which a hash of the text stands for each vector.

    Vectors differ between machines by rounding, and a dataset's fingerprint must not.
    """
    ordered = rows.drop_columns("vector").take(np.argsort(rows["row"].to_numpy()))
    return checksum(table_to_bytes(pa.table(ordered)))


@cached_for_stage
def _sentence_vectors(job: BuildJob) -> SentenceVectors:
    return SentenceVectors(job.load_bytes(ENCODER_FILE), job.settings.clean)
