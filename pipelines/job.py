"""What every task of a build is given."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from gramshard.pipelines.engine.job import Job
from gramshard.runtime.user_code import UserFunction
from gramshard.schemas.manifest import Columns, Manifest
from gramshard.schemas.settings import BuildSettings, ReadSettings
from gramshard.storage.files import UNFINISHED, remove_unfinished
from gramshard.storage.output import data_folders, folders_in_use
from gramshard.storage.paths import children
from gramshard.text.tokenizers.spacy.rules import installed_rules

_DATA_FILE = re.compile(
    r"(train|valid|test)-(b\d+-\d+\.(arrow|tar)|index\.arrow)"
    r"|(tokenizer|statistics)\.json|(vocab|folds)\.arrow|encoder\.safetensors"
    rf"|rejects\.jsonl|{UNFINISHED}"
)


class BuildJob(Job):
    """A job that builds a dataset, with the settings that its tasks need."""

    settings: BuildSettings
    reading: ReadSettings
    columns: Columns  # those of the first file, which the other files use where they can
    partitions: list[str]  # the keys of `key=value` folders, which act as columns
    labels_are_detected: bool  # from the first rows, as `--labels` was not given
    may_change_tokenizer: bool  # it was detected from the first rows, and later rows may differ
    has_vocabulary: bool  # `--vocab-from` gave a base vocabulary
    transform: UserFunction | None = None
    vector_width: int = 0  # of the sentence encoder, if there is one
    part_chars: int
    shard_bytes: int

    def preloads(self) -> list[Callable[[], object]]:
        # If it can import torch, spaCy looks for a GPU, which a forked worker then cannot use.
        if self.settings.uses_spacy and "torch" in self.blocked_imports:
            return [*super().preloads(), partial(installed_rules, self.settings.tokenizer)]
        return super().preloads()

    def discard_output(self, key: str) -> None:
        root = self.output.root
        in_use = folders_in_use(root, Manifest)
        if not in_use and Manifest.exists_in(root):  # it is unreadable, so any folder may be in use
            return
        for data in {*data_folders(root, key)} - in_use:
            for path in children(data):
                if _DATA_FILE.fullmatch(path.name):
                    path.unlink(missing_ok=True)
            with suppress(OSError):
                data.rmdir()

    def tidy_output(self) -> None:
        for folder in (self.output.root, *folders_in_use(self.output.root, Manifest)):
            remove_unfinished(folder)
