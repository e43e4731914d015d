"""A build's inputs, among which tables in memory become files for as long as the build runs."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from gramshard.pipelines.engine.work_folder import work_folder_of
from gramshard.pipelines.planning.sources import StagedFile
from gramshard.readers.files.partitions import labelled_path
from gramshard.readers.memory.staging import calling_files, stage
from gramshard.readers.memory.tables import MemoryTable, naming_columns, open_inputs
from gramshard.runtime.errors import StorageError
from gramshard.storage.paths import AnyPath, remove_tree


class BuildInputs:
    """The files of each split, with the label that each one's name gives, if any."""

    def __init__(self, given: Mapping[str, Any], output: AnyPath, work_parent: AnyPath) -> None:
        # It is named as a work folder, so the next build removes it if this one is killed.
        self._folder = work_folder_of(output.resolve(), work_parent.resolve(), secrets.token_hex(8))
        self._tables: dict[AnyPath, MemoryTable] = {}
        self._names: dict[AnyPath, str] = {}
        self.files: dict[str, list[AnyPath]] = {split: [] for split in given}
        self.labels: dict[str, list[str | None]] = {split: [] for split in given}
        for split, inputs in ((split, open_inputs(x, split)) for split, x in given.items()):
            for at, each in enumerate(inputs, 1):
                if isinstance(each, MemoryTable):
                    label, path = None, self._folder / f"{split}-{at}{each.SUFFIX}"
                    name = f"<{split} table {at}>" if len(inputs) > 1 else f"<{split} table>"
                    self._tables[path], self._names[path] = each, name
                else:
                    label, path = labelled_path(each)
                self.files[split].append(path)
                self.labels[split].append(label)

    def naming_columns(self, keywords: dict[str, Any]) -> dict[str, Any]:
        for table in self._tables.values():
            keywords = naming_columns(keywords, table)
        return keywords

    @contextmanager
    def staged(self) -> Iterator[dict[AnyPath, StagedFile]]:
        """Write the tables, and remove them afterwards. Errors call them by their names."""
        try:
            with calling_files(self._names):
                tables = self._tables.items()
                yield {x: StagedFile(self._names[x], *stage(table, x)) for x, table in tables}
        finally:
            with suppress(OSError, StorageError):
                if self._tables:
                    remove_tree(self._folder)
