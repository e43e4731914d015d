"""`TrainJob`, the description of a run that every rank receives."""

import json

from gramshard.schemas.train_settings import TrainSettings
from gramshard.storage.files import Struct, checksum
from gramshard.storage.output import Output
from gramshard.storage.paths import PathField


class TrainJob(Struct):
    """A run's dataset, settings and output. It reaches spawned ranks as JSON."""

    dataset: PathField
    cache_dir: PathField | None
    fingerprint: str
    output: Output | None = None  # set only on the main rank, which alone uses the model's folder
    settings: TrainSettings  # with its defaults filled in
    sources: list[str]  # checksums of the files that the settings name
    device: str
    checkpoint_seconds: float
    progress: bool
    remarks: list[str]  # for the summary

    @property
    def key(self) -> str:
        """The run's identity. It omits the ranks and the device, so a run can resume on any."""
        identity = [self.fingerprint, self.settings.identity(), *self.sources]
        return checksum(json.dumps(identity).encode())
