"""A run's metrics, as JSON Lines and as TensorBoard events."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from gramshard.schemas.files import StoredFile, store

_LINES_FILE = "metrics.jsonl"
_EVENTS_FILE = "events.out.tfevents.gramshard"
_FILES = (_LINES_FILE, _EVENTS_FILE)


class MetricsLog:
    """Continues the log of an interrupted run, less what that logged after its checkpoint."""

    def __init__(self, folder: Path, step: int, epochs_done: int) -> None:
        self._folder = folder
        earlier = [
            entry
            for entry in self._read()
            if entry["step"] <= step
            and ("valid_loss" not in entry or entry["epoch"] <= epochs_done)
        ]
        for name in _FILES:
            store(folder, name, b"")
        self._append_event(file_version="brain.Event:2")
        for entry in earlier:
            self._append(entry)

    def add(self, step: int, epoch: int, **values: float) -> None:
        self._append({"step": step, "epoch": epoch, "time": time.time(), **values})

    def finish(self) -> list[StoredFile]:
        return [store(self._folder, name, (self._folder / name).read_bytes()) for name in _FILES]

    def discard(self) -> None:
        for name in _FILES:
            (self._folder / name).unlink()

    def _read(self) -> list[dict[str, Any]]:
        entries = []
        with suppress(FileNotFoundError, ValueError):  # a kill can cut the last line short
            for line in (self._folder / _LINES_FILE).read_bytes().splitlines():
                entries.append(json.loads(line))
        return entries

    def _append(self, entry: dict[str, Any]) -> None:
        with (self._folder / _LINES_FILE).open("a") as lines:
            print(json.dumps(entry), file=lines)
        scalars = [
            {"tag": tag, "simple_value": value}
            for tag, value in entry.items()
            if tag not in ("step", "time")
        ]
        self._append_event(wall_time=entry["time"], step=entry["step"], summary={"value": scalars})

    def _append_event(self, **fields: Any) -> None:
        # torch's SummaryWriter would start a file, named for the host and the time, on each resume.
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        with (self._folder / _EVENTS_FILE).open("ab") as events:
            RecordWriter(events).write(Event(**fields).SerializeToString())
