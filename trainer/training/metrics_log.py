"""A run's metrics, as JSON Lines and as TensorBoard events."""

import io
import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from gramshard.storage.files import StoredFile, store
from gramshard.storage.paths import AnyPath

LINES_FILE = "metrics.jsonl"
_EVENTS_FILE = "events.out.tfevents.gramshard"


class MetricsLog:
    """Logs metrics. A resumed run keeps the entries that were logged up to its checkpoint.

    A local file is appended to with each entry. Object storage cannot append, so there the log is
    only as recent as the last `publish`.
    """

    def __init__(self, folder: AnyPath, step: int, epochs_done: int) -> None:
        self._folder = folder
        first_event = _event(file_version="brain.Event:2")
        self._contents = {LINES_FILE: bytearray(), _EVENTS_FILE: bytearray(first_event)}
        for entry in self._read():
            is_score = "valid_loss" in entry
            if entry["step"] <= step and not (is_score and entry["epoch"] > epochs_done):
                self._buffer(entry)
        self.finish()

    def add(self, step: int, epoch: int, **values: float) -> None:
        added = self._buffer({"step": step, "epoch": epoch, "time": time.time(), **values})
        if isinstance(self._folder, Path):
            for name, data in added.items():
                with (self._folder / name).open("ab") as sink:
                    sink.write(data)

    def publish(self) -> None:
        """Upload the log, if the folder is in object storage."""
        if not isinstance(self._folder, Path):
            self.finish()

    def finish(self) -> list[StoredFile]:
        """Write both files in full, and return their entries for the model's manifest."""
        return [store(self._folder, name, bytes(data)) for name, data in self._contents.items()]

    def discard(self) -> None:
        for name in self._contents:
            (self._folder / name).unlink(missing_ok=True)

    def _read(self) -> list[dict[str, Any]]:
        entries = []
        with suppress(FileNotFoundError, ValueError):  # a kill can cut the last line short
            for line in (self._folder / LINES_FILE).read_bytes().splitlines():
                entries.append(json.loads(line))
        return entries

    def _buffer(self, entry: dict[str, Any]) -> dict[str, bytes]:
        """Add an entry to both files' contents in memory, and return the bytes added to each."""
        tags = [tag for tag in entry if tag not in ("step", "time")]
        scalars = [{"tag": tag, "simple_value": entry[tag]} for tag in tags]
        event = _event(wall_time=entry["time"], step=entry["step"], summary={"value": scalars})
        added = {LINES_FILE: json.dumps(entry).encode() + b"\n", _EVENTS_FILE: event}
        for name, data in added.items():
            self._contents[name] += data
        return added


def _event(**fields: Any) -> bytes:
    """Return one TensorBoard record.

    torch's SummaryWriter would start a new file, named for the host and the time, on each resume.
    """
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    record = io.BytesIO()
    RecordWriter(record).write(Event(**fields).SerializeToString())
    return record.getvalue()
