"""What every rank of a training run is given."""

import json
from dataclasses import asdict
from pathlib import Path

from gramshard.schemas.files import Record, checksum
from gramshard.schemas.output import data_folder
from gramshard.schemas.settings import TrainSettings


class TrainJob(Record):
    dataset: Path
    fingerprint: str
    output: Path
    settings: TrainSettings  # with its defaults filled in
    device: str
    checkpoint_seconds: float
    progress: bool

    @property
    def key(self) -> str:
        """Leaves out the ranks and the device: any of them continues the same run."""
        return checksum(json.dumps([self.fingerprint, asdict(self.settings)]).encode())

    @property
    def data(self) -> Path:
        return data_folder(self.output, self.key)
