"""Initialize an embedding table, from the file that `--vectors` names if there is one."""

import torch

from gramshard.readers.word_vectors import read_vectors
from gramshard.runtime.errors import GramshardError
from gramshard.schemas.dataset import Dataset
from gramshard.storage.paths import as_path
from gramshard.trainer.layers.sparse_embedding import SparseEmbedding
from gramshard.trainer.models.base import Spec

_INITIAL_STD = 0.1
_DISTINCT_SHARE = 0.75  # fewer means a pruned file, where "good" and "bad" may share a vector


@torch.no_grad()
def fill_table(table: SparseEmbedding, spec: Spec, dataset: Dataset) -> list[str]:
    """Fill the table, and return remarks on coverage. A word not in the file starts at zero."""
    settings, vocabulary = spec.settings, spec.vocabulary
    if settings.vectors is None:
        table.weight.normal_(std=_INITIAL_STD)
        return ["no --vectors were given, so the embeddings were learnt"] if settings.freeze else []
    words = vocabulary.tokens[vocabulary.reserved :].to_pylist()
    vectors, found = read_vectors(as_path(settings.vectors), words)
    if not found.any():
        raise GramshardError(f"{settings.vectors} has a vector for none of this dataset's tokens.")
    table.weight.zero_()[vocabulary.reserved :] = torch.from_numpy(vectors)
    table.weight.requires_grad_(not settings.freeze)
    counts = vocabulary.table["count"][vocabulary.reserved : vocabulary.first_bigram].to_numpy()
    text_share = counts[found].sum() / dataset.split("train").tokens
    use = "frozen" if settings.freeze else "tuned"
    remarks = [
        f"the vectors cover {found.sum():,} of {len(found):,} tokens ({found.mean():.1%}), and "
        f"{text_share:.1%} of the training text, and were {use}"
    ]
    distinct = len({vector.tobytes() for vector in vectors[found]})
    if settings.freeze and distinct < _DISTINCT_SHARE * found.sum():
        remarks.append(
            f"those tokens share {distinct:,} distinct vectors, so some cannot be told apart "
            "unless you pass --tune"
        )
    return remarks
