"""What every task of a scoring job is given: its inputs, its model, and where its results go."""

import os
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import pyarrow as pa

from gramshard.inference.base_classifier import BaseClassifier
from gramshard.inference.classifier import load_model
from gramshard.inference.fasttext.classifier import FastTextClassifier
from gramshard.pipelines.engine.job import Job, cached_for_stage
from gramshard.runtime.errors import GramshardError
from gramshard.runtime.user_code import UserFunction
from gramshard.schemas.manifest import Columns
from gramshard.schemas.model_manifest import ModelManifest
from gramshard.schemas.settings import ReadSettings, ScoreSettings
from gramshard.storage.files import PathText, Struct, checksum
from gramshard.storage.paths import AnyPath, PathField

INPUTS_FILE = "inputs.json"
FASTTEXT_FILE = "fasttext-model"  # in the compact form, which every worker maps


class CorpusInput(Struct):
    """One input file."""

    name: PathField  # relative to the inputs' common folder, and so to the output folder
    path: PathField
    bytes: int
    digest: str  # of its size and its modification time

    @property
    def id(self) -> str:
        return checksum(os.fsencode(f"{self.name}\0{self.path}\0{self.digest}"))


class CorpusInputs(Struct):
    files: list[CorpusInput]


class ModelSource(Struct):
    """Where the workers find the model."""

    name: PathText  # as the user gave it
    folder: PathField | None  # None for a fastText file, which is copied to the work folder
    checksum: str
    code: str | None
    device: str
    labels: list[str]
    columns: Columns | None
    is_regression: bool
    band_edges: list[float]  # of the histogram of scores


class ScoreJob(Job):
    """`output` is the metadata folder, whose parent holds the scored files."""

    model: ModelSource
    settings: ScoreSettings
    reading: ReadSettings
    transform: UserFunction | None
    keep: int | None  # the position of `--keep` among the model's outputs
    scores_key: str  # a hash of all that decides a row's scores
    settings_key: str  # and of all that decides which rows are written, apart from the corpus
    parallelism: int  # about how many tasks run at once; it changes no byte
    large_file_bytes: int  # a smaller file is never shared among workers

    @property
    def added_fields(self) -> dict[str, pa.DataType]:
        """The type of each column that the rows gain, by its name without the prefix."""
        score = {"score": pa.float32()}
        if self.model.is_regression:
            return score
        likeliest = {"predicted_label": pa.string(), "probability": pa.float32()}
        return likeliest if self.keep is None else likeliest | score

    @property
    def added_columns(self) -> dict[str, pa.DataType]:
        return {self.settings.prefix + name: kind for name, kind in self.added_fields.items()}

    def output_of(self, name: AnyPath | str) -> AnyPath:
        return self.output.root.parent / str(name)

    def preloads(self) -> list[Callable[[], object]]:
        return [_use_one_torch_thread, *super().preloads()]

    def tidy_output(self) -> None:
        root = self.output.root.parent
        for path in root.rglob(".*.unfinished") if isinstance(root, Path) else ():
            path.unlink(missing_ok=True)


def _use_one_torch_thread() -> None:
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # as each core has a worker


@cached_for_stage
def load_inputs(job: ScoreJob) -> list[CorpusInput]:
    return job.load(INPUTS_FILE, CorpusInputs).files


@lru_cache(maxsize=1)  # for all stages
def load_classifier(job: ScoreJob) -> BaseClassifier:
    if (folder := job.model.folder) is None:
        with job.loading(FASTTEXT_FILE) as path:
            return FastTextClassifier.load_compact(path)
    classifier = load_model(folder, job.model.code, job.model.device, transform="none")
    if model_checksum(ModelManifest.load(folder)) != job.model.checksum:
        raise GramshardError(f"{job.model.name} changed while the job ran. Run the command again.")
    return classifier


def model_checksum(manifest: ModelManifest) -> str:
    return checksum(f"{manifest.key} {manifest.weights.checksum}".encode())
