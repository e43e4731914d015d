"""A record of the rows that a model trained on, so that `--init` does not validate on them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import safetensors.numpy

from gramshard.inference.held_out import LeftOut, hash_rows
from gramshard.runtime.ragged import Array, Ragged, run_starts
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.schemas.settings import TextSettings
from gramshard.schemas.shards.loaded_rows import LoadedRows
from gramshard.storage.files import read_stored
from gramshard.storage.paths import AnyPath, as_path
from gramshard.trainer.models.base import Spec
from gramshard.trainer.training.held_out.row_hashes import TIERS, RowHasher, hash_tokens

_FEWEST_UNSEEN_ROWS = 20
_CHANCE_SHARE = 0.05  # of short rows, a few differ from a seen one only in rare words
_MOST_DIVERGENCE = 0.25  # between shares of the labels; chance alone gives up to about 0.12
_MOST_ROWS, _MOST_TOKENS = 2_000_000, 1_000_000_000  # a larger corpus is not recorded
_MOST_HASHES = len(TIERS) * _MOST_ROWS + TIERS[0]


class Generation(NamedTuple):
    """The rows that one model added to a record."""

    tokens: Array  # the hashes of its commonest tokens, in that order
    rows: Array  # the rows' hashes in all tiers, sorted


class Record(NamedTuple):
    """The rows that a model and the models that it started from have trained on."""

    generations: Sequence[Generation] = ()
    is_complete: bool = True

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        arrays = safetensors.numpy.load(data)
        is_complete, numbers = bool(arrays.pop("complete")), range(len(arrays) // 2)
        found = [Generation(arrays[f"{at}.tokens"], arrays[f"{at}.rows"]) for at in numbers]
        return cls(found, is_complete)

    def to_bytes(self) -> bytes:
        arrays = {
            f"{at}.{name}": array
            for at, generation in enumerate(self.generations)
            for name, array in generation._asdict().items()
        }
        return safetensors.numpy.save(arrays | {"complete": np.array(self.is_complete)})


class SeenRows:
    """Finds the rows of a dataset on which the model that `--init` names has trained, if any."""

    def __init__(self, dataset: Dataset, spec: Spec) -> None:
        self.dataset, self._spec, init = dataset, spec, spec.settings.init
        self.earlier = self._record_of(as_path(init)) if init else Record()
        self._found: dict[str, tuple[Array, Array]] = {}

    def mask(self, split: str) -> Array:
        """Return whether each row of a split was seen, by row number."""
        return self._find(split)[0]

    def label_rows(self, split: str) -> Array:
        """Return each label's number of unseen rows and of seen rows, shaped `[2, labels]`."""
        return self._find(split)[1]

    def affected_splits(self) -> list[str]:
        """Return the splits from which rows are held out, as far as they have seen rows."""
        return [split for split in self._held_out_splits if self.mask(split).any()]

    def leaves_enough(self, is_seen: Array) -> bool:
        """Return whether the unseen ones among some held-out rows can judge the model.

        They cannot if they are few, or if the unseen rows have quite other labels than the rest,
        as when the new rows are all of a new label.
        """
        if not self.affected_splits():
            return True
        unseen, seen = np.sum(list(map(self.label_rows, self._held_out_splits)), axis=0)
        shares = (unseen + seen) / max((unseen + seen).sum(), 1)
        divergence = shares @ np.log((shares * unseen.sum() + 1) / (unseen + 1))
        are_few = is_seen.any() and np.count_nonzero(~is_seen) < _FEWEST_UNSEEN_ROWS
        return bool(divergence <= _MOST_DIVERGENCE and not are_few)

    def remarks(self) -> Iterator[str]:
        """Yield what the summary must say of the seen rows."""
        init, splits = self._spec.settings.init, self.dataset.manifest.splits
        if not self.earlier.is_complete:
            yield (
                f"the held-out figures may be inflated: {init} may have trained on some of these "
                "rows, and has no record that would find them all"
            )
        if affected := self.affected_splits():
            counts = (f"{self.mask(x).sum():,} of {splits[x].rows:,} {x} rows" for x in affected)
            yield f"it had trained on {' and '.join(counts)}, which no held-out figure counts"
        if "test" in splits and self.mask("test").mean() > _CHANCE_SHARE:
            yield f"it had trained on {self.mask('test').sum():,} test rows, which inflates `eval`"

    def record(self, is_refitted: bool) -> Record:
        """Return the record for the new model. One that learns no labels adds nothing."""
        if not self._spec.settings.model_entry.needs_labels:
            return self.earlier
        return self._extended(self.earlier, is_refitted)

    def left_out(self) -> LeftOut | None:
        """Return the validation rows that were seen, if there are any."""
        if "valid" not in self.affected_splits():
            return None
        is_seen = self.mask("valid")
        hashes = [hash_rows(x.tokens, x.bigrams)[is_seen[x.numbers]] for x in self._rows("valid")]
        return LeftOut(np.unique(np.concatenate(hashes)))

    @property
    def _held_out_splits(self) -> list[str]:
        names = ("train", "valid") if self._spec.settings.refit else ("valid",)
        return [name for name in names if name in self.dataset.manifest.splits]

    def _find(self, split: str) -> tuple[Array, Array]:
        if split not in self._found:
            is_seen = np.zeros(self.dataset.split(split).rows, bool)
            counts = np.zeros((2, len(self.dataset.manifest.labels)))
            for rows in self._rows(split) if self._hashers else ():
                found = np.any([x.find(rows.tokens, hashes) for x, hashes in self._hashers], axis=0)
                is_seen[rows.numbers], labels = found, rows.labels
                np.add.at(counts, (found.astype(int)[labels.value_rows()], labels.values), 1)
            self._found[split] = is_seen, counts
        return self._found[split]

    def _record_of(self, root: AnyPath) -> Record:
        """Return a model's record. Without one, its rows are known only if they are these."""
        model, manifest = ModelManifest.load(root), self.dataset.manifest
        if model.seen_rows:
            record = Record.from_bytes(read_stored(root, model.seen_rows))
            if record.generations and _differ(model.text, manifest.settings.text_settings):
                return record._replace(is_complete=False)
            return record
        record = Record(is_complete=not model.settings.init)
        if not model.settings.model_entry.needs_labels:
            return record
        if model.dataset_fingerprint == manifest.fingerprint:
            return self._extended(record, bool(model.training.refit))
        return Record(is_complete=False)

    def _extended(self, record: Record, with_valid: bool) -> Record:
        """Return the record with this dataset's rows, as far as it lacks them and has room."""
        splits, incomplete = self.dataset.manifest.splits, record._replace(is_complete=False)
        if splits["train"].rows > _MOST_ROWS or splits["train"].tokens > _MOST_TOKENS:
            return incomplete
        hasher, pieces = RowHasher.of_own(self._spec), []
        for split in ["train", "valid"] if with_valid and "valid" in splits else ["train"]:
            for block in self._blocks(split):
                hashes = hasher.hashes(Ragged.from_arrow(block["tokens"]))
                is_new = ~self.mask(split)[block["row"]] if record.generations else slice(None)
                pieces.append(hashes[:, is_new].ravel())
        rows = np.sort(np.concatenate(pieces))
        if not len(rows):
            return record
        generations = [*record.generations, Generation(hasher.commonest, rows[run_starts(rows)])]
        if sum(len(x.tokens) + len(x.rows) for x in generations) > _MOST_HASHES:
            return incomplete
        return record._replace(generations=generations)

    @cached_property
    def _hashers(self) -> list[tuple[RowHasher, Array]]:
        if not (self.earlier.generations and self._spec.settings.model_entry.needs_labels):
            return []
        own = hash_tokens(self._spec, np.arange(self._spec.vocabulary.first_bigram))
        return [(RowHasher.of_other(x.tokens, own), x.rows) for x in self.earlier.generations]

    def _blocks(self, split: str) -> Iterator[pa.RecordBatch]:
        return self.dataset.read_blocks(split, self.dataset.blocks(split))

    def _rows(self, split: str) -> Iterator[LoadedRows]:
        return (LoadedRows.from_blocks([block]) for block in self._blocks(split))


def _differ(first: TextSettings, second: TextSettings) -> bool:
    """Return whether these settings may give a text different tokens."""
    names = ("tokenizer", "clean", "lowercase", "max_length", "pair")
    return any(getattr(first, name) != getattr(second, name) for name in names)
