"""What every rank of a training run is given."""

import json

from gramshard.schemas.settings import TrainSettings
from gramshard.storage.files import Struct, checksum
from gramshard.storage.output import Output
from gramshard.storage.paths import PathField


class TrainJob(Struct):
    dataset: PathField
    cache_dir: PathField | None
    fingerprint: str
    output: Output | None = None  # on rank 0, which alone touches the model's folder
    settings: TrainSettings  # with its defaults filled in
    sources: list[str]  # stand for the files that the settings name
    device: str
    checkpoint_seconds: float
    progress: bool
    remarks: list[str]  # for the summary

    @property
    def key(self) -> str:
        """Leaves out the ranks and the device: any of them continues the same run."""
        return checksum(
            json.dumps([self.fingerprint, self.settings.identity(), *self.sources]).encode()
        )
