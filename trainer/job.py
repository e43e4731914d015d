"""What every rank of a training run is given."""

import json

from gramshard.schemas.files import Record, checksum
from gramshard.schemas.output import data_folder
from gramshard.schemas.paths import AnyPath, PathField
from gramshard.schemas.settings import TrainSettings, identity_of


class TrainJob(Record):
    dataset: PathField
    cache_dir: PathField | None
    fingerprint: str
    output: PathField
    settings: TrainSettings  # with its defaults filled in
    sources: list[str]  # stand for the files that the settings name
    device: str
    checkpoint_seconds: float
    progress: bool

    @property
    def key(self) -> str:
        """Leaves out the ranks and the device: any of them continues the same run."""
        return checksum(
            json.dumps([self.fingerprint, identity_of(self.settings), *self.sources]).encode()
        )

    @property
    def data(self) -> AnyPath:
        return data_folder(self.output, self.key)
